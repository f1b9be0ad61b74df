"""A thread's checkpoints and their attachments, on all its tracks, as one log."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from ormsgpack import packb

from statekeep._codec import PLAIN
from statekeep._errors import CorruptDataError
from statekeep._states.batching import Rider
from statekeep._states.delta_chains import Images
from statekeep._states.index import ATTACH, FIRST, REPEATED, REPLACE, SAVE, Step, StepIndex, current
from statekeep._states.series import Payloads
from statekeep._storage.cached_log import View
from statekeep._storage.journal import Body, Journal

# A subgraph's result repeats the whole state, so large attachments are deltas too.
_DIFF_ATTACHMENTS_FROM = 4096
_BATCH_BYTES = 8_000_000

Name = tuple[str, str]
_Record = tuple[Step, bytes]


class Content(NamedTuple):
    """A checkpoint with its state and attachments, still encoded."""

    step: Step
    state: bytes
    attachments: dict[str, bytes]


class StateLog(View):
    def reset(self) -> None:
        journal = self.journal
        self.index = StepIndex(journal)
        self._payloads = Payloads(journal)
        self._images = Images(
            journal, self._payloads, lambda at: Step.parse(at, journal.body(at).header).link
        )

    def weight(self) -> int:
        held = self._payloads.weight() + self._images.weight()
        return self.journal.weight + self.index.weight + held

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
        self,
        step: Step,
        data: bytes,
        items: Mapping[str, bytes],
        *,
        is_new: bool = False,
        riders: Iterable[Rider] = (),
    ) -> Step:
        """Add or replace a checkpoint, with `items` and `riders` attached in the same write."""
        index = self.index
        records = self._attach_to([], riders)
        earlier = [] if is_new else index.mentions(step.track, step.id)
        replaced = current(earlier)
        parent = index.find(step.track, step.parent_id) if step.parent_id else None
        # A new track often starts as a copy of the one that called it.
        base = replaced or parent or index.newest()
        position = self.journal.length + len(records)
        plan = self._images.plan(data, position, base.position if base else None)
        step = step._replace(
            kind=REPLACE if replaced else SAVE,
            novelty=REPEATED if earlier else self._novelty(step.track, step.id, records),
            link=plan.link,
            position=position,
        )
        records.append((step, plan.content))
        self._append(self._attach_to(records, [Rider(step.track, step.id, items)] if items else ()))
        self._images.hold(position, plan.image)
        return step

    def attach(self, riders: Iterable[Rider]) -> None:
        if records := self._attach_to([], riders):
            self._append(records)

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
                draft.attach([Rider(*name, self.attachments(*name))])
        return draft.bodies()

    def values(self) -> Iterator[bytes]:
        for step in self.index.everything():
            if step.kind == ATTACH:
                yield from self._items(step).values()
            else:
                yield self.state(step)
            if step.metadata:
                yield step.metadata

    def _attach_to(self, records: list[_Record], riders: Iterable[Rider]) -> list[_Record]:
        """Extend `records`, which are about to be appended, by one for each rider with news."""
        for rider in riders:
            name = rider.track, rider.id
            earlier = self.index.mentions(*name)
            ahead = (step for step, _ in records if (step.track, step.id) == name)
            taken = {key for step in chain(earlier, ahead) for key in step.keys} & {*rider.keep}
            if items := {key: data for key, data in rider.items.items() if key not in taken}:
                data = packb(list(items.values()))
                base = self.index.newest() if len(data) >= _DIFF_ATTACHMENTS_FROM else None
                at = self.journal.length + len(records)
                plan = self._images.plan(data, at, base.position if base else None, is_leaf=True)
                novelty = REPEATED if earlier else self._novelty(*name, records)
                step = Step(ATTACH, novelty, *name, keys=tuple(items), link=plan.link, position=at)
                records.append((step, plan.content))
        return records

    def _novelty(self, track: str, checkpoint_id: str, ahead: list[_Record]) -> int:
        """Of an id that the log lacks, given the records that will be appended before it."""
        not_lower = {(step.track, step.id) for step, _ in ahead if step.id >= checkpoint_id}
        if (track, checkpoint_id) in not_lower:
            return REPEATED
        return FIRST if not_lower else self.index.novelty(checkpoint_id)

    def _items(self, step: Step) -> dict[str, bytes]:
        values = PLAIN.decode(self._images.load(step.position, hold=False), None, True)
        if type(values) is not list or list(map(type, values)) != [bytes] * len(step.keys):
            raise CorruptDataError("a checkpoint's attachments are malformed")
        return dict(zip(step.keys, values, strict=True))

    def _append(self, records: list[_Record]) -> None:
        steps, contents = zip(*records, strict=True)
        payloads, series = self._payloads.pack(contents)
        self.journal.append(list(map(Body, map(Step.header, steps), payloads)))
        self._payloads.series = series
        for step in steps:
            self.index.appended(step)
