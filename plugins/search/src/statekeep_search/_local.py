"""The index in this process's memory. It answers a `Query` as a server would, but exactly."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from statekeep.backend import Bound, Candidate, Document, Query
from statekeep_search._fields import passes
from statekeep_search._segment import Array, Segment, hashes

_K1, _B = 1.2, 0.5


class LocalIndex(NamedTuple):
    """It never changes, so threads share it without a lock and no interrupt can spoil it."""

    #: As it was last saved.
    saved: Segment
    #: Which of those have not changed since.
    is_current: Array
    recent: Segment

    @classmethod
    def of(cls, saved: Segment) -> "LocalIndex":
        return cls(saved, _all(saved), Segment.of([], saved.vectors.shape[1]))

    @classmethod
    def built(cls, pages: Iterable[Sequence[Document]], dims: int) -> "LocalIndex":
        segments = [Segment.of([], dims), *(Segment.of(page, dims) for page in pages)]
        return cls.of(Segment.merged([(segment, _all(segment)) for segment in segments]))

    def changed(self, names: Sequence[str], pages: Iterable[Sequence[Document]]) -> "LocalIndex":
        """With these documents in place of those that had these names."""
        gone = hashes(names)
        new = [Segment.of(page, self.saved.vectors.shape[1]) for page in pages]
        kept = self.recent, ~np.isin(self.recent.name_hashes, gone)
        recent = Segment.merged([kept, *((segment, _all(segment)) for segment in new)])
        is_current = self.is_current & ~np.isin(self.saved.name_hashes, gone)
        return LocalIndex(self.saved, is_current, recent)

    def compacted(self, now: int) -> "LocalIndex":
        return LocalIndex.of(Segment.merged(self._live(now)))

    def search(self, query: Query) -> list[Candidate]:
        parts = self._live(query.now)
        masks = [_wanted(segment, live, query.prefix, query.bounds) for segment, live in parts]
        wanted = np.concatenate(masks)
        words = _bm25(parts, query.terms) * wanted
        meaning = np.full(len(wanted), -np.inf, np.float32)
        if query.vector is not None:
            vector = np.frombuffer(query.vector, "<f4")
            pairs = zip(parts, masks, strict=True)
            meaning = np.concatenate([s.similarities(vector, mask) for (s, _), mask in pairs])
        best = np.union1d(_best(words, 0, query.limit), _best(meaning, -np.inf, query.limit))

        own = np.concatenate([segment.name_hashes for segment, _ in parts])
        before = np.concatenate([segment.previous_hashes for segment, _ in parts])
        if (before != hashes([""])).any():
            beside = _among(own, before[best]) | _among(before, own[best])
            best = np.union1d(best, np.flatnonzero(beside & wanted))

        found, split = [], len(self.saved.names)
        scores = zip(best.tolist(), words[best].tolist(), meaning[best].tolist(), strict=True)
        for place, by_words, by_meaning in scores:
            segment, at = (self.saved, place) if place < split else (self.recent, place - split)
            similarity = None if by_meaning == -np.inf else by_meaning
            found.append(Candidate(segment.names[at], by_words, similarity, segment.previous[at]))
        return found

    def _live(self, now: int) -> list[tuple[Segment, Array]]:
        parts = (self.saved, self.is_current), (self.recent, _all(self.recent))
        return [(s, mask & ((s.expires == 0) | (s.expires > now))) for s, mask in parts]


def _all(segment: Segment) -> Array:
    return np.ones(len(segment.names), bool)


def _among(values: Array, few: Array) -> Array:
    """`np.isin`, which would sort all the values."""
    few = np.sort(few)
    found: Array = (
        few.take(few.searchsorted(values), mode="clip") == values if len(few) else values != values
    )
    return found


def _wanted(segment: Segment, live: Array, prefix: str, bounds: Sequence[Bound]) -> Array:
    wanted = live.copy()
    wanted[: bisect_left(segment.names, prefix)] = False
    wanted[bisect_left(segment.names, prefix + "~") :] = False
    if bounds:
        for place in np.flatnonzero(wanted).tolist():
            fields = segment.fields_at(place)
            for bound in bounds:
                if not passes(fields, bound):
                    wanted[place] = False
                    break
    return wanted


def _bm25(parts: Sequence[tuple[Segment, Array]], terms: Sequence[str]) -> Array:
    scores = [np.zeros(len(live), np.float32) for _, live in parts]
    total = sum(int(live.sum()) for _, live in parts)
    average = sum(float(segment.lengths[live].sum()) for segment, live in parts) / max(total, 1)
    for term in hashes(terms) if average else ():
        postings = [segment.postings(term) for segment, _ in parts]
        having = sum(
            int(p[1][owners].sum()) for p, (owners, _) in zip(parts, postings, strict=True)
        )
        rarity = np.log1p((total - having + 0.5) / (having + 0.5))
        for (segment, _), (owners, counts), score in zip(parts, postings, scores, strict=True):
            damping = _K1 * (1 - _B + _B * segment.lengths[owners] / average)
            score[owners] += rarity * (_K1 + 1) * counts / (counts + damping)
    return np.concatenate(scores)


def _best(scores: Array, floor: float, limit: int) -> Array:
    places = np.flatnonzero(scores > floor)
    if len(places) > limit:
        places = places[np.argpartition(-scores[places], limit)[:limit]]
    return places
