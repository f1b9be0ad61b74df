"""Which documents of a large collection are worth scoring by their words.

Scoring one takes a read of its row, but the index alone can tell which have a mix of terms.
The fewer documents that have a mix, the higher they score.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import prod

#: A document matches if it has every term of one of these.
Mixes = Sequence[tuple[str, ...]]

# Each one doubles the mixes that are weighed.
_MOST_MIXED = 8


def rarest_mixes(
    having: Mapping[str, float], size: float, budgets: Sequence[int]
) -> Iterator[Mixes]:
    """For each budget, the rarest mixes that about so many documents match in all.

    `having` says how many of the `size` documents have each term. Terms are taken to be
    independent. The budgets rise, and what one result matches, the next does too.
    """
    terms, spent = sorted(having, key=having.__getitem__), 0.0
    chosen: list[tuple[str, ...]] = []
    while terms and spent + having[terms[0]] <= budgets[0] / 2:
        spent += having[terms[0]]
        chosen.append((terms.pop(0),))
    shares = {term: min(having[term] / size, 0.99) for term in terms[:_MOST_MIXED]}
    # Each mix, with the share of documents that have it, and that have no other of these terms.
    mixes: list[tuple[float, float, tuple[str, ...]]]
    mixes = [(1, prod(1 - share for share in shares.values()), ())]
    for term, share in shares.items():
        odds = share / (1 - share)
        mixes += [(some * share, only * odds, (*mix, term)) for some, only, mix in mixes]
    mixes = sorted(mixes[1:], reverse=True)
    taken: set[tuple[str, ...]] = set()
    for budget in budgets:
        while mixes and spent + size * mixes[-1][1] <= budget:
            _, only, mix = mixes.pop()
            spent += size * only
            taken.add(mix)
        yield chosen + sorted(mix for mix in taken if taken.isdisjoint(_less_one(mix)))


def _less_one(mix: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    return (mix[:at] + mix[at + 1 :] for at in range(len(mix)))
