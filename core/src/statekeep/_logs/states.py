"""A thread's checkpoints and their attachments, on all its tracks, as one log."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from ormsgpack import packb

from statekeep._codec import PLAIN
from statekeep._errors import CorruptDataError
from statekeep._logs.images import Images
from statekeep._logs.journal import Body, Journal
from statekeep._logs.steps import ATTACH, REPEATED, REPLACE, SAVE, Step, StepIndex
from statekeep._logs.view import View

# A subgraph's result repeats the whole state, so large attachments are deltas too.
_DIFF_ATTACHMENTS_FROM = 4096
_BATCH_BYTES = 8_000_000

Name = tuple[str, str]


class Content(NamedTuple):
    """A checkpoint with its state and attachments, still encoded."""

    step: Step
    state: bytes
    attachments: dict[str, bytes]


class StateLog(View):
    def reset(self) -> None:
        journal = self.journal
        self.index = StepIndex(journal)
        self._images = Images(journal, lambda at: Step.parse(at, journal.body(at).header).link)

    def weight(self) -> int:
        return self.journal.weight + self.index.weight + self._images.weight()

    def shed(self, limit: int) -> None:
        super().shed(limit)
        self._images.shed(limit - self.index.weight)

    def state(self, step: Step) -> bytes:
        return self._images.load(step.position)

    def attachments(self, track: str, checkpoint_id: str) -> dict[str, bytes]:
        items: dict[str, bytes] = {}
        for step in self.index.mentions(track, checkpoint_id):
            if step.kind == ATTACH:
                items.update(self._items(step))
        return items

    def contents(self, steps: Iterable[Step]) -> list[Content]:
        """The first of `steps`, and as many of the rest as are worth holding at once."""
        taken, room = [], _BATCH_BYTES
        for step in steps:
            taken.append(step)
            room -= step.link.size + 1000
            if room < 0:
                break
        # Oldest first, so that each is one delta away from a state just built.
        in_order = sorted(taken, key=lambda step: step.position)
        states = {step.position: self.state(step) for step in in_order}
        return [Content(s, states[s.position], self.attachments(s.track, s.id)) for s in taken]

    def save(
        self, step: Step, data: bytes, items: Mapping[str, bytes], *, is_new: bool = False
    ) -> Step:
        """Add or replace a checkpoint, with `items` attached in the same write."""
        index = self.index
        earlier = [] if is_new else index.mentions(step.track, step.id)
        replaced = next((old for old in reversed(earlier) if old.kind != ATTACH), None)
        parent = index.find(step.track, step.parent_id) if step.parent_id else None
        # A new track often starts as a copy of the one that called it.
        base = replaced or parent or index.newest()
        position = self.journal.length
        plan = self._images.plan(data, position, base.position if base else None)
        step = step._replace(
            kind=REPLACE if replaced else SAVE,
            novelty=REPEATED if earlier else index.novelty(step.id),
            link=plan.link,
            position=position,
        )
        records = [(step, plan.payload)]
        if items:
            records.append(self._attachment(step.track, step.id, REPEATED, items, position + 1))
        self._append(records)
        self._images.hold(position, plan.image)
        return step

    def attach(
        self, track: str, checkpoint_id: str, items: Mapping[str, bytes], keep: Collection[str] = ()
    ) -> None:
        """Attach `items`, except that a key in `keep` is left alone if it is there."""
        earlier = self.index.mentions(track, checkpoint_id)
        taken = {key for step in earlier for key in step.keys if key in keep}
        if items := {key: data for key, data in items.items() if key not in taken}:
            novelty = REPEATED if earlier else self.index.novelty(checkpoint_id)
            position = self.journal.length
            self._append([self._attachment(track, checkpoint_id, novelty, items, position)])

    def ancestry(self, step: Step | None, *, only_needed: bool = False) -> Iterator[Step]:
        seen = set()
        while step and step.id not in seen:
            seen.add(step.id)
            yield step
            follow = step.parent_id and (step.needs_parent or not only_needed)
            step = self.index.find(step.track, step.parent_id) if follow else None

    def selection(self, names: Iterable[Name]) -> list[Body]:
        """A log of only these checkpoints and their attachments, in this order."""
        draft = StateLog(Journal(self.journal.key))
        draft.reset()
        for name in names:
            if step := self.index.find(*name):
                draft.save(step, self.state(step), self.attachments(*name))
            else:
                draft.attach(*name, self.attachments(*name))
        return draft.bodies()

    def values(self) -> Iterator[bytes]:
        for step in self.index.everything():
            if step.kind == ATTACH:
                yield from self._items(step).values()
            else:
                yield self.state(step)
            if step.metadata:
                yield step.metadata

    def _attachment(
        self, track: str, name: str, novelty: int, items: Mapping[str, bytes], position: int
    ) -> tuple[Step, bytes]:
        data = packb(list(items.values()))
        base = self.index.newest() if len(data) >= _DIFF_ATTACHMENTS_FROM else None
        plan = self._images.plan(data, position, base.position if base else None, is_leaf=True)
        step = Step(
            ATTACH, novelty, track, name, keys=tuple(items), link=plan.link, position=position
        )
        return step, plan.payload

    def _items(self, step: Step) -> dict[str, bytes]:
        values = PLAIN.decode(self._images.load(step.position, hold=False), None, True)
        if type(values) is not list or list(map(type, values)) != [bytes] * len(step.keys):
            raise CorruptDataError("a checkpoint's attachments are malformed")
        return dict(zip(step.keys, values, strict=True))

    def _append(self, records: list[tuple[Step, bytes]]) -> None:
        self.journal.append([Body(step.header(), payload) for step, payload in records])
        for step, _ in records:
            self.index.appended(step)
