"""One order from the two scores, the same wherever the index is."""

from collections.abc import Sequence

from statekeep.backend import Candidate, Document, Query
from statekeep_search._local import LocalIndex
from statekeep_search._words import DEFAULT_LANGUAGE, check_language, count_terms, query_terms

# A reply often leaves out the words of what it answers. So a message gains this share of the
# score of the one before it, and this of the one after.
_FROM_PREVIOUS, _FROM_NEXT = 0.5, 0.25


def fused(candidates: Sequence[Candidate]) -> list[tuple[str, float]]:
    """Each name with a score from 0 to 1, best first. Words and meaning count alike."""
    most = max((c.words for c in candidates), default=0)
    similarities = [c.meaning for c in candidates if c.meaning is not None]
    low, high = min(similarities, default=0), max(similarities, default=0)

    def score(candidate: Candidate) -> float:
        words = candidate.words / most if most else 0
        if candidate.meaning is None:
            return words
        return words + ((candidate.meaning - low) / (high - low) if high > low else 1)

    own = {candidate.name: score(candidate) for candidate in candidates}
    after: dict[str, float] = {}
    for name, _, _, previous in candidates:
        after[previous] = max(after.get(previous, 0), own[name])
    total = {
        name: own[name] + _FROM_PREVIOUS * own.get(previous, 0) + _FROM_NEXT * after.get(name, 0)
        for name, _, _, previous in candidates
    }
    top = max(total.values(), default=0) or 1
    return sorted(((name, value / top) for name, value in total.items()), key=_best_first)


def rank(
    query: str, texts: Sequence[str | Sequence[str]], *, language: str = DEFAULT_LANGUAGE
) -> list[float]:
    """The BM25 score of each text, or 0 if it shares no word with `query`. Nothing is stored."""
    check_language(language)
    documents = [
        Document(str(place), "", count_terms([text] if isinstance(text, str) else text, language))
        for place, text in enumerate(texts)
    ]
    scores = [0.0] * len(documents)
    wanted = Query(query_terms(query, language), limit=len(documents))
    for candidate in LocalIndex.built([documents], 0).search(wanted):
        scores[int(candidate.name)] = candidate.words
    return scores


def _best_first(scored: tuple[str, float]) -> tuple[float, str]:
    return -scored[1], scored[0]
