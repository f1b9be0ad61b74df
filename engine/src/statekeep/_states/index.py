"""The records of a thread's state, and an index of them that is built from the end."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from sys import getsizeof
from typing import NamedTuple

from statekeep._errors import NewerDataError
from statekeep._runtime.ids import expand_id, shrink_id
from statekeep._states.delta_chains import DeltaRef
from statekeep._storage.headers import pack_header, parse_header
from statekeep._storage.journal import Journal
from statekeep._storage.key_index import key_hash

SAVE, REPLACE, ATTACH = range(3)
# What a record says about earlier ones, so that a search for an id can stop at it:
# nothing; that none has its id; that all their ids sort before its id.
REPEATED, FIRST, HIGHEST = range(3)

# Further behind than this, it is cheaper to start again from the end.
_MOST_TO_CATCH_UP = 256

_ID = (str, bytes)
_HEADER = (int, int, str, _ID, (*_ID, type(None)), int, bytes, bool, list, int, int, int, bool)


class Step(NamedTuple):
    """A record's header: a checkpoint, or some items attached to one."""

    kind: int
    id_order: int
    track: str
    id: str
    parent_id: str | None = None
    created: int = 0
    metadata: bytes = b""
    needs_parent: bool = False
    keys: tuple[str, ...] = ()
    delta_ref: DeltaRef = DeltaRef(0)
    position: int = -1

    def header(self) -> bytes:
        ids = shrink_id(self.id), self.parent_id and shrink_id(self.parent_id)
        return pack_header([*self[:3], *ids, *self[5:8], list(self.keys), *self.delta_ref])

    @staticmethod
    def parse(position: int, header: bytes) -> "Step":
        fields = parse_header(header, _HEADER)
        is_known = SAVE <= fields[0] <= ATTACH and REPEATED <= fields[1] <= HIGHEST
        if not is_known or not all(type(key) is str for key in fields[8]):
            raise NewerDataError("a record is of an unknown kind")
        fields[3:5] = expand_id(fields[3]), fields[4] and expand_id(fields[4])
        return Step._make((*fields[:8], tuple(fields[8]), DeltaRef._make(fields[9:]), position))


def track_hash(header: bytes) -> int | None:
    """The key index lists the tracks that have a checkpoint."""
    kind, _, track, *_ = parse_header(header, _HEADER)
    return key_hash(track) if kind == SAVE else None


class Mentions:
    """The records of one checkpoint."""

    __slots__ = ("current", "keys", "steps")

    def __init__(self) -> None:
        #: Oldest first.
        self.steps: list[Step] = []
        #: The one that holds its state.
        self.current: Step | None = None
        #: Those of its attachments.
        self.keys: set[str] = set()


class StepIndex:
    """Covers the newest records, and reaches further back only when a question needs it.

    `may_have` says, without reading the log, whether a track can be in it.
    """

    def __init__(self, journal: Journal, may_have: Callable[[str], bool]) -> None:
        self._journal = journal
        self._may_have = may_have
        self._start_at_end()

    def _start_at_end(self) -> None:
        self._low = self._high = self._journal.length
        self._mentions: dict[tuple[str, str], Mentions] = {}
        self._order: defaultdict[str, deque[str]] = defaultdict(deque)
        self._newest: Step | None = None
        self._highest = ""
        # No record before those in the index has an id above this.
        self._ceiling: str | None = None
        self.weight = 0

    def mentions(self, track: str, checkpoint_id: str) -> Mentions:
        key = track, checkpoint_id

        def complete() -> bool:
            if (found := self._mentions.get(key)) and found.steps[0].id_order:
                return True
            return self._ceiling is not None and self._ceiling < checkpoint_id

        self._reach(complete)
        return self._mentions.get(key) or Mentions()

    def find(self, track: str, checkpoint_id: str | None) -> Step | None:
        """A checkpoint by id, or the latest."""
        if checkpoint_id is None:
            if self._high == self._journal.length and (order := self._order.get(track)):
                return self._mentions[track, order[-1]].current
            return next(self.newest_first(track), None)
        return self.mentions(track, checkpoint_id).current

    def newest_first(self, track: str, expected: int = 16) -> Iterator[Step]:
        self._catch_up()
        if self._low and track not in self._order and not self._may_have(track):
            return
        taken = 0
        while True:
            self._reach(lambda: len(self._order.get(track, ())) > taken, expected)  # noqa: B023
            order = self._order.get(track, ())
            if len(order) == taken:
                return
            taken += 1
            expected = max(expected, 2 * taken)
            if step := self._mentions[track, order[-taken]].current:
                yield step

    def newest(self) -> Step | None:
        """The checkpoint saved last, on any track."""
        self._reach(lambda: self._newest is not None)
        return self._newest

    def everything(self) -> list[Step]:
        self._reach(lambda: False, self._low)
        steps = (step for found in self._mentions.values() for step in found.steps)
        return sorted(steps, key=lambda step: step.position)

    def tracks(self) -> list[str]:
        self._reach(lambda: False, self._low)
        return sorted(self._order)

    def id_order(self, checkpoint_id: str) -> int:
        """What can be said of an id that no record has, without reading further."""
        self._reach(lambda: self._low < self._high)
        known = self._ceiling is not None or self._low == 0
        return HIGHEST if known and checkpoint_id > self._highest else FIRST

    def appended(self, step: Step) -> None:
        if step.position == self._high:
            self._note(step, is_newest=True)
            self._high += 1

    def _catch_up(self) -> None:
        journal = self._journal
        if journal.length - self._high > _MOST_TO_CATCH_UP:
            self._start_at_end()
        elif self._high < journal.length:
            for position, body in journal.forward(self._high, journal.length):
                self.appended(Step.parse(position, body.header))

    def _reach(self, enough: Callable[[], bool], expected: int = 64) -> None:
        if self._high < self._journal.length:
            self._catch_up()
        if self._low and not enough():
            for position, body in self._journal.backward(self._low, expected):
                self._note(Step.parse(position, body.header), is_newest=False)
                self._low = position
                if enough():
                    return

    def _note(self, step: Step, *, is_newest: bool) -> None:
        if (found := self._mentions.get((step.track, step.id))) is None:
            found = self._mentions[step.track, step.id] = Mentions()
        found.steps.insert(len(found.steps) if is_newest else 0, step)
        found.keys.update(step.keys)
        if step.kind != ATTACH and (is_newest or found.current is None):
            found.current = step
        if step.kind == SAVE:
            order = self._order[step.track]
            (order.append if is_newest else order.appendleft)(step.id)
        if step.kind != ATTACH and (is_newest or self._newest is None):
            self._newest = step
        self._highest = max(self._highest, step.id)
        if step.id_order == HIGHEST and (self._ceiling is None or not is_newest):
            self._ceiling = step.id
        names = step.track, step.id, step.parent_id, *step.keys
        self.weight += 1000 + len(step.metadata) + sum(map(getsizeof, names)) + 100 * len(step.keys)
