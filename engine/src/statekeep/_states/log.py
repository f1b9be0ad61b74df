"""A thread's checkpoints and their attachments, on all its tracks, as one log."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import dropwhile, islice, takewhile
from typing import NamedTuple

from ormsgpack import packb

from statekeep._codec import PLAIN
from statekeep._errors import ConflictError, NewerDataError, NotFoundError, StaleError
from statekeep._runtime import clock
from statekeep._states.batching import Attachment, Batch
from statekeep._states.delta_chains import DeltaChains
from statekeep._states.index import (
    ATTACH,
    FIRST,
    REPEATED,
    REPLACE,
    SAVE,
    Mentions,
    Step,
    StepIndex,
    track_hash,
)
from statekeep._states.series import Series, SeriesPacker
from statekeep._storage.catalog import NO_TIMES
from statekeep._storage.journal import Body, Journal
from statekeep._storage.key_index import IndexedLog, key_hash
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import check_condition
from statekeep._storage.spaces import STATES
from statekeep._storage.statuses import current_report
from statekeep_core import ANY, Expected

# A subgraph's result repeats the whole state, so large attachments are deltas too.
_DIFF_ATTACHMENTS_FROM = 4096
_BATCH_BYTES = 8_000_000

#: A track and a checkpoint id.
Name = tuple[str, str]
_Record = tuple[Step, bytes]


class Content(NamedTuple):
    """A checkpoint with its state and attachments, still encoded."""

    step: Step
    state: bytes
    attachments: dict[str, bytes]


class Save(NamedTuple):
    """A checkpoint to store, and the arguments of `save_state` that say where it goes."""

    step: Step
    state: bytes
    attachments: Mapping[str, bytes]
    #: Its id was just made, so the log need not be searched for it.
    is_new: bool = False
    if_latest: Expected = ANY
    #: Otherwise its parent is the latest checkpoint, or that of the one that it replaces.
    has_parent: bool = True
    latest_if_newer: bool = False


class StateLog(IndexedLog):
    space = STATES
    hash_of = staticmethod(track_hash)

    def __init__(self, journal: Journal, namespace: Namespace | None = None, name: str = ""):
        super().__init__(journal, namespace, name)
        self.batch = Batch()

    def reset(self) -> None:
        super().reset()
        journal, keys, home = self.journal, self.keys, self._home

        # Not a method: a log that the cache lets go is freed at once only if it is in no cycle.
        def may_have(track: str) -> bool:
            return home is None or keys.newest(key_hash(track)) is not None

        self.index = StepIndex(journal, may_have)
        self._packer = SeriesPacker(journal)
        self._chains = DeltaChains(
            journal, self._packer, lambda at: Step.parse(at, journal.body(at).header).delta_ref
        )

    def weight(self) -> int:
        held = self._packer.weight() + self._chains.weight() + self.keys.weight
        return self.journal.weight + self.index.weight + held

    def free_memory(self, limit: int) -> None:
        super().free_memory(limit)
        self._chains.free_memory(limit - self.index.weight)

    # Reading.

    def state(self, step: Step) -> bytes:
        return self._chains.load(step.position)

    def load_state(self, track: str, checkpoint_id: str | None) -> bytes | None:
        step = self.index.find(track, checkpoint_id)
        return self.state(step) if step else None

    def load(self, track: str, checkpoint_ids: Iterable[str | None]) -> list[Content]:
        """The first of these that exists, and as many of the rest as are worth holding at once."""
        return self._contents(filter(None, (self.index.find(track, i) for i in checkpoint_ids)))

    def load_lineage(self, track: str, checkpoint_id: str | None) -> list[Content]:
        """A checkpoint, and as many of the ancestors that it needs as are worth holding at once."""
        tip = self.index.find(track, checkpoint_id)
        return self._contents(self.ancestry(tip, only_needed=True))

    def attachments(self, track: str, checkpoint_id: str) -> dict[str, bytes]:
        items: dict[str, bytes] = {}
        for step in self.index.mentions(track, checkpoint_id).steps:
            if step.kind == ATTACH:
                # In the order of their last writes, which says what happened to a task last.
                for key, data in self._items(step).items():
                    items.pop(key, None)
                    items[key] = data
        return items

    def history(self, track: str, before: str | None, limit: int | None) -> list[Step]:
        steps = self.index.newest_first(track, 2 * limit if limit else self.journal.length)
        if before is not None:
            self._require(track, before)
            steps = islice(dropwhile(lambda step: step.id != before, steps), 1, None)
        return list(islice(steps, limit))

    def tracks(self) -> list[str]:
        return self.index.tracks()

    def ancestry(self, step: Step | None, *, only_needed: bool = False) -> Iterator[Step]:
        seen = set()
        while step and step.id not in seen:
            seen.add(step.id)
            yield step
            follow = step.parent_id and (step.needs_parent or not only_needed)
            step = self.index.find(step.track, step.parent_id) if follow else None

    def branch(self, track: str, checkpoint_id: str | None) -> tuple[Step, list[Body]]:
        """A checkpoint, and a log of only it and its ancestors."""
        tip = self._require(track, checkpoint_id)
        return tip, self.selection([(track, step.id) for step in self.ancestry(tip)][::-1])

    def names(self) -> list[Name]:
        """Every checkpoint in the order of saving, then those that so far have only attachments."""
        steps = self.index.everything()
        saved = [(step.track, step.id) for step in steps if step.kind == SAVE]
        return list(dict.fromkeys([*saved, *((step.track, step.id) for step in steps)]))

    def selection(self, names: Iterable[Name]) -> list[Body]:
        """A log of only these checkpoints and their attachments, in this order."""
        draft = StateLog.draft()
        self._copy(names, draft)
        return draft.bodies()

    def time_of(self, position: int, body: Body) -> int:
        step = Step.parse(position, body.header)
        return 0 if step.kind == ATTACH else step.created

    def newest_id(self) -> Name | None:
        newest = self.index.newest()
        return newest and (newest.track, newest.id)

    def has_id(self, last_seen_id: Name) -> bool:
        return self.index.find(*last_seen_id) is not None

    def values(self) -> Iterator[bytes]:
        for step in self.index.everything():
            if step.kind == ATTACH:
                yield from self._items(step).values()
            else:
                yield self.state(step)
            if step.metadata:
                yield step.metadata

    # Writing.

    def save(self, save: Save) -> Step:
        """Add or replace a checkpoint. The attachments that are waiting go in the same write."""
        if self.wants_rewrite:
            self.rewrite(self.bodies(), NO_TIMES)
            self._follow_journal()
        step, index = save.step, self.index
        earlier = Mentions() if save.is_new else index.mentions(step.track, step.id)
        replaced = earlier.current
        if save.if_latest is not ANY or not save.has_parent or save.latest_if_newer:
            latest = index.find(step.track, None)
            latest_id = latest.id if latest else None
            check_condition(self.subject, latest_id, save.if_latest)
            if not save.has_parent:
                step = step._replace(parent_id=replaced.parent_id if replaced else latest_id)
            is_late = latest_id is not None and step.parent_id != latest_id > step.id
            if save.latest_if_newer and is_late and not replaced:
                return self._insert(Save(step, save.state, save.attachments))
        batch = self._take_batch()
        records = self._with_attachments([], batch)
        parent = index.find(step.track, step.parent_id) if step.parent_id else None
        # A new track often starts as a copy of the one that called it.
        base = replaced or parent or index.newest()
        position = self.journal.length + len(records)
        prepared = self._chains.prepare(save.state, position, base.position if base else None)
        step = step._replace(
            kind=REPLACE if replaced else SAVE,
            id_order=REPEATED if earlier.steps else self._id_order(step.track, step.id, records),
            delta_ref=prepared.ref,
            position=position,
        )
        records.append((step, prepared.content))
        if save.attachments:
            self._with_attachments(records, [Attachment(step.track, step.id, save.attachments)])
        bodies, series = self._pack(records)
        self.append(bodies)
        self._appended(records, series, batch)
        self._chains.remember(position, prepared.built)
        return step

    def overwrite(self, save: Save) -> Step:
        """Make a checkpoint the only one of its track."""
        track = save.step.track
        if (latest := self.index.find(track, None)) is None:
            return self.save(save)
        check_condition(self.subject, latest.id, save.if_latest)
        draft = StateLog.draft()
        self._copy((name for name in self.names() if name[0] != track), draft)
        saved = draft.save(Save(save.step, save.state, save.attachments))
        self.rewrite(draft.bodies())
        return saved

    def attach(self, attachment: Attachment) -> None:
        """Store `attachment`, in another call's write if one takes it. This takes the lock."""
        fairness, key = self.namespace.engine.fairness, self.journal.key
        try:
            if not current_report.get():  # another call's write would not carry the status
                self.batch.join(attachment)
            with suppress(StaleError):
                self._try_attach(attachment, fresh=False)
            if not attachment.is_done:
                fairness.contend(key, lambda: self._try_attach(attachment, fresh=True))
        finally:
            attachment.is_done = True
        fairness.wrote(key)

    def create(self, bodies: Sequence[Body]) -> None:
        if self.journal.length:
            raise ConflictError(f"{self.subject} already exists.")
        self.rewrite(bodies)

    def put_back(self, bodies: Sequence[Body]) -> None:
        draft = StateLog.draft(bodies)
        self._copy(self.names(), draft)
        self.rewrite(draft.bodies(), NO_TIMES)

    def _fence_record(self) -> Body:
        """No items, attached to the newest checkpoint."""
        at = self.journal.length
        prepared = self._chains.prepare(packb([]), at, None, is_leaf=True)
        step = Step(
            ATTACH,
            REPEATED,
            *(self.newest_id() or ("", "-")),
            delta_ref=prepared.ref,
            position=at,
        )
        return self._pack([(step, prepared.content)])[0][0]

    def _may_be_fence(self, body: Body) -> bool:
        step = Step.parse(0, body.header)
        return step.kind == ATTACH and not step.keys

    def _try_attach(self, attachment: Attachment, *, fresh: bool) -> None:
        with self._lock:
            if not attachment.is_done:
                # Set while the lock is held, so that one that has failed is not sent later.
                try:
                    self._attempt(self._attach_with_batch, (attachment,), fresh, 0)
                except StaleError:
                    raise
                except BaseException:
                    attachment.is_done = True
                    raise
                attachment.is_done = True

    def _attach_with_batch(self, attachment: Attachment) -> None:
        if not self._meets_condition(attachment):
            raise ConflictError(f"{self.subject} has a newer checkpoint than was expected.")
        batch = list(dict.fromkeys([*self._take_batch(), attachment]))
        if records := self._with_attachments([], batch):
            bodies, series = self._pack(records)
            self.append(bodies)
            self._appended(records, series, batch)

    def _take_batch(self) -> list[Attachment]:
        return list(filter(self._meets_condition, self.batch.take(self.guards)))

    def _meets_condition(self, attachment: Attachment) -> bool:
        if attachment.if_latest_in is None:
            return True
        latest = self.index.find(attachment.track, None)
        return latest is None or latest.id in attachment.if_latest_in

    def _insert(self, late: Save) -> Step:
        """Store a checkpoint behind the newer ones of its track. Only a rewrite can do that."""
        own, names = late.step, self.names()
        history = self.index.newest_first(own.track)
        *_, oldest_newer = takewhile(lambda step: own.parent_id != step.id > own.id, history)
        place = names.index((own.track, oldest_newer.id))
        draft = StateLog.draft()
        self._copy(names[:place], draft)
        items = {**self.attachments(own.track, own.id), **late.attachments}
        saved = draft.save(late._replace(attachments=items))
        self._copy((name for name in names[place:] if name != (own.track, own.id)), draft)
        self.rewrite(draft.bodies())
        return saved

    def _copy(self, names: Iterable[Name], draft: "StateLog") -> None:
        for name in names:
            if step := self.index.find(*name):
                draft.save(Save(step, self.state(step), self.attachments(*name)))
            else:
                since = self.index.mentions(*name).steps[-1].created or clock.now()
                draft._attach_with_batch(Attachment(*name, self.attachments(*name), (), since))

    def _require(self, track: str, checkpoint_id: str | None) -> Step:
        if step := self.index.find(track, checkpoint_id):
            return step
        problem = "is empty" if checkpoint_id is None else f"has no checkpoint {checkpoint_id!r}"
        raise NotFoundError(f"{self.subject} {problem}.")

    def _contents(self, steps: Iterable[Step]) -> list[Content]:
        taken, room = [], _BATCH_BYTES
        for step in steps:
            taken.append(step)
            room -= step.delta_ref.size + 1000
            if room < 0:
                break
        # Oldest first, so that each is one delta away from a state just built.
        in_order = sorted(taken, key=lambda step: step.position)
        states = {step.position: self.state(step) for step in in_order}
        return [Content(s, states[s.position], self.attachments(s.track, s.id)) for s in taken]

    def _items(self, step: Step) -> dict[str, bytes]:
        values = PLAIN.decode(self._chains.load(step.position, remember=False), None, True)
        if type(values) is not list or list(map(type, values)) != [bytes] * len(step.keys):
            raise NewerDataError("a checkpoint's attachments have an unknown form")
        return dict(zip(step.keys, values, strict=True))

    def _with_attachments(
        self, records: list[_Record], attachments: Iterable[Attachment]
    ) -> list[_Record]:
        """Extend `records`, which are about to be appended, by one for each that has news."""
        for attachment in attachments:
            name = attachment.track, attachment.id
            earlier = self.index.mentions(*name)
            ahead = (step for step, _ in records if (step.track, step.id) == name)
            coming = {key for step in ahead for key in step.keys}
            taken = {key for key in attachment.if_absent if key in earlier.keys or key in coming}
            if items := {key: data for key, data in attachment.items.items() if key not in taken}:
                data = packb(list(items.values()))
                base = self.index.newest() if len(data) >= _DIFF_ATTACHMENTS_FROM else None
                at = self.journal.length + len(records)
                prepared = self._chains.prepare(
                    data, at, base.position if base else None, is_leaf=True
                )
                id_order = REPEATED if earlier.steps else self._id_order(*name, records)
                since, keys = attachment.waiting_since, tuple(items)
                step = Step(
                    ATTACH, id_order, *name, None, since, b"", False, keys, prepared.ref, at
                )
                records.append((step, prepared.content))
        return records

    def _id_order(self, track: str, checkpoint_id: str, ahead: list[_Record]) -> int:
        """Of an id that the log lacks, given the records that will be appended before it."""
        not_lower = {(step.track, step.id) for step, _ in ahead if step.id >= checkpoint_id}
        if (track, checkpoint_id) in not_lower:
            return REPEATED
        return FIRST if not_lower else self.index.id_order(checkpoint_id)

    def _pack(self, records: list[_Record]) -> tuple[list[Body], Series]:
        steps, contents = zip(*records, strict=True)
        payloads, series = self._packer.pack(contents)
        return list(map(Body, map(Step.header, steps), payloads)), series

    def _appended(self, records: list[_Record], series: Series, batch: list[Attachment]) -> None:
        for attachment in batch:
            attachment.is_done = True
        self._packer.series = series
        for step, _ in records:
            self.index.appended(step)
