"""The difference between two byte strings, and the way back.

A delta is `[steps, literals]`. Each three numbers of `steps` say: take this many literal
bytes, then copy from this offset of the base, this many bytes.
"""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import Literal

from ormsgpack import packb, unpackb

from statekeep._errors import NewerDataError
from statekeep._limits import MAX_VALUE_BYTES

_NEEDLE = 20
# No search starts this near either end, where counters and times tend to be: compressing
# against recent records is quicker there.
_HEAD, _TAIL = 128, 2048
_AHEAD = 8192
_BEHIND = 1024
_MOST_PIECES = 2048
# The step in which a run ends is compared about twice.
_SHORTEST_STEP, _LONGEST_STEP = 512, 131_072


def diff(base: bytes, target: bytes) -> bytes:
    matcher = _Matcher(base, target)
    steps: list[int] = []
    literals = []
    view = memoryview(target)
    done = 0
    while match := matcher.next_match(done):
        start, source, length = match
        steps += (start - done, source, length)
        literals.append(view[done:start])
        done = start + length
    steps += (len(target) - done, 0, 0)
    literals.append(view[done:])
    return packb([steps, b"".join(literals)])


class _Matcher:
    """Finds runs of the target in the base, looking near the last run first.

    Searching the whole base is what costs, so that is only done once enough bytes have
    gone unmatched, and each time that it finds nothing the next waits twice as long.
    """

    def __init__(self, base: bytes, target: bytes) -> None:
        self._base = base
        self._target = target
        self._view = memoryview(target)
        self._cursor = 0
        self._unmatched = 0
        self._tolerated = max(64, len(base) // 512)

    def next_match(self, done: int) -> tuple[int, int, int] | None:
        """The next run at or after `done`: its start, its start in the base, its length."""
        last = len(self._target) - _TAIL
        gap = _HEAD if done == 0 and last >= _HEAD else 0
        while done + gap <= last:
            at = done + gap
            source = self._locate(self._target[at : at + _NEEDLE], gap)
            if source >= 0:
                return self._widen(at, source, gap)
            stride = max(8, gap // 4)
            gap += stride
            self._unmatched += stride
        return None

    def _locate(self, needle: bytes, gap: int) -> int:
        base, cursor = self._base, self._cursor
        if base.startswith(needle, cursor + gap):
            return cursor + gap
        found = base.find(needle, cursor, cursor + 2 * gap + _AHEAD)
        if found < 0:
            found = base.rfind(needle, max(0, cursor - 2 * gap - _BEHIND), cursor + _NEEDLE)
        if found < 0 and self._unmatched >= self._tolerated:
            self._unmatched = 0
            found = base.find(needle)
            if found < 0:
                self._tolerated *= 2
        return found

    def _widen(self, at: int, source: int, gap: int) -> tuple[int, int, int]:
        base, view = self._base, self._view
        back = min(gap, source)
        before = _same_ends(base[source - back : source], view[at - back : at], "big")
        after, limit = 0, min(len(view) - at, len(base) - source)
        # Long steps while the two agree. Within the step that differs, ever shorter ones.
        step, may_grow = _SHORTEST_STEP, True
        while size := min(step, limit - after):
            part = view[at + after : at + after + size]
            if base.startswith(part, source + after):
                after += size
                step = min(step * 8, _LONGEST_STEP) if may_grow else step
            elif size > _SHORTEST_STEP:
                step, may_grow = max(size // 8, _SHORTEST_STEP), False
            else:
                after += _same_ends(base[source + after : source + after + size], part, "little")
                break
        self._cursor = source + after
        self._unmatched += 8
        return at - before, source - before, before + after


def _same_ends(one: bytes, other: memoryview, order: Literal["little", "big"]) -> int:
    """Count the equal bytes of two parts of one size: from the start if "little", else the end."""
    differences = int.from_bytes(one, order) ^ int.from_bytes(other, order)
    return ((differences & -differences).bit_length() - 1) // 8 if differences else len(one)


def apply(base: bytes, deltas: Iterable[bytes]) -> bytes:
    """Apply deltas in turn to views of the base, so that its bytes are copied once."""
    pieces = [memoryview(base)]
    for delta in deltas:
        try:
            pieces = _rearrange(pieces, *unpackb(delta))
        except (ValueError, TypeError, IndexError) as error:
            raise NewerDataError("a delta has an unknown form") from error
        if len(pieces) > _MOST_PIECES:
            pieces = [memoryview(b"".join(pieces))]
    return b"".join(pieces)


def _rearrange(pieces: list[memoryview], steps: list[int], literals: bytes) -> list[memoryview]:
    counts, sources, lengths = steps[0::3], steps[1::3], steps[2::3]
    if min(steps) < 0 or sum(counts) != len(literals) or sum(lengths) > MAX_VALUE_BYTES:
        raise ValueError
    starts = [0, *accumulate(map(len, pieces))]
    fresh = memoryview(literals)
    result = []
    taken = 0
    for count, source, length in zip(counts, sources, lengths, strict=True):
        if count:
            result.append(fresh[taken : taken + count])
            taken += count
        if length:
            end = source + length
            first, last = bisect_right(starts, source) - 1, bisect_right(starts, end - 1) - 1
            run = pieces[first:last]
            run.append(pieces[last][: end - starts[last]])
            run[0] = run[0][source - starts[first] :]
            result += run
    return result
