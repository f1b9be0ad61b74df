"""Encoded states as chains of deltas: what to store for one, and how to get it back.

Most states are a delta on their parent. Every 64th is an anchor: a delta on the anchor
before it, which keeps chains short without storing the whole again. A whole snapshot is
written once a chain outweighs its state, which a state that only grows never comes to.
"""

from collections.abc import Callable
from typing import NamedTuple

from statekeep._errors import CorruptDataError
from statekeep._states.delta import apply, diff
from statekeep._states.series import SeriesPacker
from statekeep._storage.journal import Journal

_STRIDE = 64
_RECORD_COST = 128
# A delta may spell out this much of the state's end, which compression then finds again.
_MOSTLY_REPEATED = 2048
_CHAIN_FACTOR = 3
# A load may read the log from the snapshot on, other tracks and attachments included.
_SPAN_FACTOR = 4
_SPAN_SLACK = 256_000
_RECENT = 3


class DeltaRef(NamedTuple):
    """How a record's payload becomes its content. Distances count back from the record."""

    size: int
    # 0 if the payload is the whole content.
    base: int = 0
    root: int = 0
    is_anchor: bool = True


class _Chain(NamedTuple):
    root: int
    root_offset: int
    weight: int
    anchor: int
    depth: int = 0

    def then(self, position: int, ref: DeltaRef, delta: bytes) -> "_Chain":
        anchor, depth = (position, 0) if ref.is_anchor else (self.anchor, self.depth + 1)
        weight = self.weight + _RECORD_COST + max(0, len(delta) - _MOSTLY_REPEATED)
        return _Chain(self.root, self.root_offset, weight, anchor, depth)


class _Built(NamedTuple):
    data: bytes
    chain: _Chain


class Prepared(NamedTuple):
    ref: DeltaRef
    content: bytes
    built: _Built


class DeltaChains:
    def __init__(
        self, journal: Journal, packer: SeriesPacker, ref_at: Callable[[int], DeltaRef]
    ) -> None:
        self._packer = packer
        self._journal = journal
        self._ref_at = ref_at
        # By position, the most recently used last.
        self._cached: dict[int, _Built] = {}

    def weight(self) -> int:
        return sum([len(built.data) + 400 for built in self._cached.values()])

    def free_memory(self, limit: int) -> None:
        self._trim(1)
        if self.weight() > limit:
            self._cached = dict(list(self._cached.items())[-1:])

    def load(self, position: int, *, remember: bool = True) -> bytes:
        built = self._build(position)
        if remember:
            self.remember(position, built)
        return built.data

    def prepare(
        self, data: bytes, position: int, base: int | None, *, is_leaf: bool = False
    ) -> Prepared:
        """Return what to store at `position`. A leaf is never a base, so its chain may be long."""
        size = len(data)
        if base is not None:
            built = self._build(base)
            self.remember(base, built)
            is_anchor = built.chain.depth >= _STRIDE and not is_leaf
            if is_anchor:
                base = built.chain.anchor
                built = self._build(base)
            span = self._journal.size - built.chain.root_offset
            if is_leaf or span <= _SPAN_FACTOR * size + _SPAN_SLACK:
                delta = diff(built.data, data)
                ref = DeltaRef(size, position - base, position - built.chain.root, is_anchor)
                chain = built.chain.then(position, ref, delta)
                if len(delta) < 0.9 * size and (is_leaf or chain.weight <= _CHAIN_FACTOR * size):
                    return Prepared(ref, delta, _Built(data, chain))
        chain = _Chain(position, self._journal.size, size, position)
        return Prepared(DeltaRef(size), data, _Built(data, chain))

    def remember(self, position: int, built: _Built) -> None:
        is_new = self._cached.pop(position, None) is None
        self._cached[position] = built
        if is_new and len(self._cached) > _RECENT:
            self._trim(_RECENT)

    def _trim(self, count: int) -> None:
        recent = dict(list(self._cached.items())[-count:])
        anchors = {built.chain.anchor for built in recent.values()} - recent.keys()
        self._cached = {at: self._cached[at] for at in anchors if at in self._cached} | recent

    def _build(self, position: int) -> _Built:
        if built := self._cached.get(position):
            return built
        journal = self._journal
        wanted = ref = self._ref_at(position)
        refs = []
        window = 2 * _STRIDE
        while ref.base > 0 and position not in self._cached:
            refs.append((position, ref))
            root = max(0, position - ref.root)
            position -= ref.base
            if position in self._cached:
                break
            if not journal.has(position):
                # Deltas lie close together, back to an anchor. Only anchors come before that.
                count, gap = (1, ref.base) if ref.is_anchor else (window, position - root)
                start = position + 1 - count if journal.is_worth_skipping(gap) else root
                journal.fetch(max(root, start), position + 1)
                window *= 2
            ref = self._ref_at(position)
        if position in self._cached:
            data, chain = self._cached[position]
        else:
            if not (data := self._packer.unpack(position)):
                raise CorruptDataError("a record depends on one that was lost")
            chain = _Chain(position, journal.offset(position), len(data), position)
        if steps := [(at, ref, self._packer.unpack(at)) for at, ref in reversed(refs)]:
            data = apply(data, [delta for _, _, delta in steps])
            for step in steps:
                chain = chain.then(*step)
        if len(data) != wanted.size:
            raise CorruptDataError("a checkpoint does not have its stated size")
        return _Built(data, chain)
