"""Checkpoints of an agent's state."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from itertools import dropwhile, islice
from typing import Any

from statekeep._api.threads import Threads
from statekeep._codec.lenient import Lenient
from statekeep._codec.shapes import M, new_model
from statekeep._errors import ConfigError, ConflictError, EncodingError, NotFoundError
from statekeep._limits import check_counts, check_id, check_many, check_mapping
from statekeep._records import Checkpoint, SavedState
from statekeep._runtime import clock
from statekeep._runtime.twins import stream_twin, twin
from statekeep._states import retention
from statekeep._states.batching import Rider, Riders
from statekeep._states.index import SAVE, Step
from statekeep._states.log import Content, StateLog
from statekeep._storage.journal import Body
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import check_condition
from statekeep._storage.thread_log import ThreadLog
from statekeep.backend import ANY, Expected

_Log = ThreadLog[StateLog]


class Checkpointer(Threads):
    """The states of threads, with their history. Get one from `Keep.checkpointer`.

    A thread has named tracks, each with its own history. The default track is "".
    """

    def __init__(self, namespace: Namespace) -> None:
        super().__init__(namespace)
        self._riders = Riders()

    def save_state(
        self,
        thread_id: str,
        state: Any,
        *,
        metadata: Mapping[str, Any] | Lenient | None = None,
        if_latest: Expected = ANY,
        track: str = "",
        checkpoint_id: str | None = None,
        parent_id: Expected = ANY,
        needs_parent: bool = False,
        attachments: Mapping[str, Any] | None = None,
        created_at: datetime | None = None,
    ) -> Checkpoint:
        """Save `state` as the track's latest checkpoint.

        `if_latest` is the id that the caller built on, or None for "there is none yet".
        A `checkpoint_id` that exists is replaced where it stands in the history. The parent
        is the latest checkpoint unless `parent_id` names another, or is None.
        With `needs_parent`, pruning keeps the parent for as long as it keeps this one.
        """
        if (state.value if isinstance(state, Lenient) else state) is None:
            raise EncodingError("A state cannot be None, which load_state gives for no state.")
        thread, is_new = self._log(thread_id), checkpoint_id is None
        name = clock.expand_id(clock.new_id()) if checkpoint_id is None else checkpoint_id
        step = Step(
            SAVE,
            0,
            check_id(track, "track", empty=True),
            check_id(name, "checkpoint id"),
            None if parent_id is ANY or parent_id is None else check_id(parent_id, "parent id"),
            clock.from_datetime(created_at, "created_at") if created_at else clock.now(),
            self._codec.encode_metadata(metadata),
            bool(needs_parent),
        )
        data = self._codec.encode(state, "state", runs=True)
        # Decoded now, so that nothing can fail once the write has landed.
        notes = self._codec.decode_metadata(step.metadata, False)
        items = {} if attachments is None else self._encode_items(attachments)

        def save(riders: Sequence[Rider], log: StateLog) -> Step:
            if if_latest is ANY and parent_id is not ANY:
                return log.save(step, data, items, is_new=is_new, riders=riders)
            latest = log.index.find(step.track, None)
            parent = latest.id if latest else None
            check_condition(thread.subject, parent, if_latest)
            if parent_id is not ANY:
                parent = step.parent_id
            elif not is_new and (replaced := log.index.find(step.track, step.id)):
                parent = replaced.parent_id
            child = step._replace(parent_id=parent)
            return log.save(child, data, items, is_new=is_new, riders=riders)

        saved = self._riders.carry(thread.key, lambda riders: thread.write(partial(save, riders)))
        return _checkpoint(saved, notes)

    def load_state(
        self,
        thread_id: str,
        *,
        checkpoint_id: str | None = None,
        as_type: Any = None,
        track: str = "",
        raw: bool = False,
    ) -> Any:
        """The latest state, or the one with `checkpoint_id`. None if there is no such state."""

        def load(log: StateLog) -> bytes | None:
            step = _find(log, track, checkpoint_id)
            return log.state(step) if step else None

        thread = self._log(thread_id)
        data = thread.read(load)
        with thread:
            return None if data is None else self._codec.decode(data, as_type, raw)

    def load_checkpoint(
        self,
        thread_id: str,
        *,
        checkpoint_id: str | None = None,
        as_type: Any = None,
        track: str = "",
        raw: bool = False,
    ) -> SavedState | None:
        """As `load_state`, with the checkpoint and its attachments from the same read."""

        def load(log: StateLog) -> list[Content]:
            step = _find(log, track, checkpoint_id)
            return log.contents([step] if step else [])

        thread = self._log(thread_id)
        found = thread.read(load)
        return self._open(thread, found[0], as_type, raw) if found else None

    def load_checkpoints(
        self,
        thread_id: str,
        checkpoint_ids: Iterable[str],
        *,
        as_type: Any = None,
        track: str = "",
        raw: bool = False,
    ) -> Iterator[SavedState]:
        """Those of the checkpoints that exist, in the order given, lazily and in few reads."""
        wanted = list(dict.fromkeys(check_many(checkpoint_ids, "checkpoint_ids")))

        def load(log: StateLog) -> list[Content]:
            return log.contents(filter(None, (_find(log, track, name) for name in wanted)))

        thread = self._log(thread_id)
        while wanted and (found := thread.read(load)):
            del wanted[: wanted.index(found[-1].step.id) + 1]
            for content in found:
                yield self._open(thread, content, as_type, raw)

    def lineage(
        self,
        thread_id: str,
        *,
        checkpoint_id: str | None = None,
        as_type: Any = None,
        track: str = "",
        raw: bool = False,
    ) -> Iterator[SavedState]:
        """A checkpoint, then its parent and so on, lazily, for as far as they exist.

        Those that are linked by `needs_parent` come in few reads.
        """
        seen: set[str] = set()

        def load(log: StateLog) -> list[Content]:
            return log.contents(log.ancestry(_find(log, track, checkpoint_id), only_needed=True))

        thread = self._log(thread_id)
        while found := thread.read(load):
            for content in found:
                if content.step.id in seen:
                    return
                seen.add(content.step.id)
                yield self._open(thread, content, as_type, raw)
            if (checkpoint_id := found[-1].step.parent_id) is None:
                return

    def attach(
        self,
        thread_id: str,
        checkpoint_id: str,
        items: Mapping[str, Any],
        *,
        track: str = "",
        if_absent: Iterable[str] = (),
    ) -> None:
        """Attach `items` to a checkpoint, which need not be saved yet.

        An item replaces one with the same key, unless that key is listed in `if_absent`.
        """
        name = check_id(track, "track", empty=True), check_id(checkpoint_id, "checkpoint id")
        encoded, keep = self._encode_items(items), set(check_many(if_absent, "if_absent"))
        thread = self._log(thread_id)

        def write(riders: Sequence[Rider]) -> None:
            thread.write(lambda log: log.attach(riders))

        if encoded:
            self._riders.send(thread.key, Rider(*name, encoded, keep), write)

    def history(
        self,
        thread_id: str,
        *,
        limit: int | None = None,
        before: str | Checkpoint | None = None,
        track: str = "",
        raw: bool = False,
    ) -> list[Checkpoint]:
        """A track's checkpoints, newest first, starting after the checkpoint `before`."""
        check_counts(limit=limit)
        check_id(track, "track", empty=True)
        thread = self._log(thread_id)
        cursor = before.id if isinstance(before, Checkpoint) else before

        def read(log: StateLog) -> list[Step]:
            steps = log.index.newest_first(track, 2 * limit if limit else log.journal.length)
            if cursor is not None:
                _require(log, thread, track, cursor)
                steps = islice(dropwhile(lambda step: step.id != cursor, steps), 1, None)
            return list(islice(steps, limit))

        steps = thread.read(read)
        with thread:
            return [self._describe(step, raw) for step in steps]

    def tracks(self, thread_id: str) -> list[str]:
        """The names of the thread's tracks that have a checkpoint, sorted."""
        return self._log(thread_id).read(lambda log: log.index.tracks())

    def fork(
        self,
        thread_id: str,
        new_thread_id: str,
        *,
        checkpoint_id: str | None = None,
        track: str = "",
    ) -> Checkpoint:
        """Start a new thread from a checkpoint, copying it and its ancestors with their ids."""
        thread, target = self._log(thread_id), self._log(new_thread_id)

        def read(log: StateLog) -> tuple[Step, list[Body]]:
            tip = _require(log, thread, track, checkpoint_id)
            return tip, log.selection([(track, step.id) for step in log.ancestry(tip)][::-1])

        tip, bodies = thread.read(read)
        with thread:
            checkpoint = self._describe(tip)
        _create(target, bodies)
        return checkpoint

    def copy_state(self, thread_id: str, new_thread_id: str) -> None:
        """Copy all of a thread's checkpoints, on every track, to a thread that has none."""
        _create(self._log(new_thread_id), self._log(thread_id).read(StateLog.bodies))

    def prune(
        self,
        thread_id: str,
        *,
        keep_last: int | None = None,
        older_than: float | timedelta | datetime | None = None,
        dry_run: bool = False,
    ) -> int:
        """Remove old checkpoints from each track, and return how many.

        The latest always stays, as do those that a kept one needs. Given both rules,
        a checkpoint stays if either would keep it.
        """
        check_counts(keep_last=keep_last)
        if keep_last is None and older_than is None:
            raise ConfigError("prune needs keep_last or older_than.")
        cutoff = None
        if isinstance(older_than, datetime):
            cutoff = clock.from_datetime(older_than, "older_than") - 1
        elif older_than is not None:
            cutoff = clock.now() - clock.duration(older_than, "older_than")
        return self._log(thread_id).read(
            lambda log: retention.prune(log, keep_last, cutoff, dry_run=dry_run)
        )

    def delete_checkpoints(
        self, thread_id: str, checkpoint_ids: Iterable[str], *, track: str = ""
    ) -> int:
        """Remove single checkpoints with their attachments, and return how many there were.

        It raises `ConflictError` if a checkpoint that would stay needs one of them.
        """
        ids = set(check_many(checkpoint_ids, "checkpoint_ids"))
        return self._log(thread_id).read(lambda log: retention.delete(log, track, ids))

    def clear_state(self, thread_id: str) -> None:
        """Remove all of a thread's checkpoints. Its messages and its record stay."""
        self._log(thread_id).delete()

    asave_state = twin(save_state)
    aload_state = twin(load_state)
    aload_checkpoint = twin(load_checkpoint)
    aload_checkpoints = stream_twin(load_checkpoints, batch=8)
    alineage = stream_twin(lineage, batch=8)
    aattach = twin(attach)
    ahistory = twin(history)
    atracks = twin(tracks)
    afork = twin(fork)
    acopy_state = twin(copy_state)
    aprune = twin(prune)
    adelete_checkpoints = twin(delete_checkpoints)
    aclear_state = twin(clear_state)

    def __repr__(self) -> str:
        return f"Checkpointer({self._namespace})"

    def _log(self, thread_id: str) -> _Log:
        return ThreadLog(self._namespace, StateLog, thread_id)

    def _describe(self, step: Step, raw: bool = False) -> Checkpoint:
        return _checkpoint(step, self._codec.decode_metadata(step.metadata, raw))

    def _open(self, thread: _Log, content: Content, as_type: Any, raw: bool) -> SavedState:
        decode = self._codec.decode
        step, state, items = content
        with thread:
            return _record(
                SavedState,
                checkpoint=self._describe(step, raw),
                state=decode(state, as_type, raw),
                attachments={key: decode(item, None, raw) for key, item in items.items()},
            )

    def _encode_items(self, items: Mapping[str, Any]) -> dict[str, bytes]:
        return {
            check_id(key, "attachment key"): self._codec.encode(value, f"attachments[{key!r}]")
            for key, value in check_mapping(items, "attachments").items()
        }


def _require(log: StateLog, thread: _Log, track: str, wanted: str | None) -> Step:
    if step := _find(log, track, wanted):
        return step
    problem = "is empty" if wanted is None else f"has no checkpoint {wanted!r}"
    raise NotFoundError(f"{thread.subject} {problem}.")


def _create(thread: _Log, bodies: list[Body]) -> None:
    def create(log: StateLog) -> None:
        if log.journal.length:
            raise ConflictError(f"{thread.subject} already exists.")
        log.journal.rewrite(bodies)

    if bodies:
        thread.write(create)


def _checkpoint(step: Step, metadata: dict[str, Any]) -> Checkpoint:
    return _record(
        Checkpoint,
        id=step.id,
        parent_id=step.parent_id,
        created_at=clock.to_datetime(step.created),
        metadata=metadata,
        track=step.track,
        needs_parent=step.needs_parent,
        size=step.link.size,
    )


def _record(cls: type[M], **fields: Any) -> M:
    return new_model(cls, fields, set(fields))


def _find(log: StateLog, track: str, checkpoint_id: str | None) -> Step | None:
    check_id(track, "track", empty=True)
    wanted = None if checkpoint_id is None else check_id(checkpoint_id, "checkpoint id")
    return log.index.find(track, wanted)
