"""Checkpoints of an agent's state."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, TypeVar, overload

from statekeep._api.threads import Threads
from statekeep._codec.lenient import Lenient
from statekeep._codec.shapes import M, new_model
from statekeep._errors import CorruptDataError, EncodingError, NewerDataError, NotFoundError
from statekeep._limits import check_counts, check_id, check_many, check_mapping
from statekeep._records import Checkpoint, SavedState
from statekeep._runtime import clock
from statekeep._runtime.error_context import Naming
from statekeep._runtime.ids import expand_id, new_id
from statekeep._runtime.twins import Twins, stream_twin
from statekeep._states.batching import Attachment
from statekeep._states.index import SAVE, Step
from statekeep._states.log import Content, Save, StateLog
from statekeep._storage.bulk import slices
from statekeep._storage.catalog import Times
from statekeep._storage.removal import remove_parts
from statekeep._storage.spaces import STATES
from statekeep_core import ANY, Expected

T = TypeVar("T")
_queued = Twins(lambda _, thread_id: (STATES, thread_id), batch=8)


class Checkpointer(Threads):
    """The states of threads, with their history. Get one from `Keep.checkpointer`.

    A thread has named tracks, each with its own history. The default track is "".
    """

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
        latest_if_newer: bool = False,
        keep_history: bool = True,
    ) -> Checkpoint:
        """Save `state` as the track's latest checkpoint.

        `if_latest` is the id that the caller built on, or None for "there is none yet".
        A `checkpoint_id` that exists is replaced where it stands in the history. The parent
        is the latest checkpoint unless `parent_id` names another, or is None.
        With `needs_parent`, pruning keeps the parent for as long as it keeps this one.

        With `latest_if_newer`, it becomes the latest only if it is a child of the latest or has
        a higher id. Otherwise it goes into the history behind the newer checkpoints, so that
        a write that arrives late hides nothing. That case rewrites the thread's log.

        Without `keep_history`, the track's other checkpoints go in the same write, which is also
        a rewrite. The new one is then the latest, whatever its id.

        Raises:
            ConflictError: `if_latest` is not the latest checkpoint's id.
            EncodingError: The state is None, or cannot be stored exactly.
            LimitError: A name or a value is too large.
        """
        if (state.value if isinstance(state, Lenient) else state) is None:
            raise EncodingError("A state cannot be None, which load_state gives for no state.")
        log = self._log(thread_id)
        name = expand_id(new_id()) if checkpoint_id is None else checkpoint_id
        step = Step(
            SAVE,
            0,
            _track(track),
            check_id(name, "checkpoint id"),
            None if parent_id is ANY or parent_id is None else check_id(parent_id, "parent id"),
            clock.from_datetime(created_at, "created_at") if created_at else clock.now(),
            self._codec.encode_metadata(metadata),
            bool(needs_parent),
        )
        data = self._codec.encode(state, "state", is_state=True)
        # Decoded now, so that nothing can fail once the write has landed.
        notes = self._codec.decode_metadata(step.metadata, False)
        items = {} if attachments is None else self._encode_items(attachments)
        is_new, has_parent = checkpoint_id is None, parent_id is not ANY
        save = Save(step, data, items, is_new, if_latest, has_parent, latest_if_newer)
        return _checkpoint(log.write(log.save if keep_history else log.overwrite, save), notes)

    @overload
    def load_state(
        self, thread_id: str, *, checkpoint_id: str | None = None, as_type: type[T], track: str = ""
    ) -> T | None: ...
    @overload
    def load_state(
        self,
        thread_id: str,
        *,
        checkpoint_id: str | None = None,
        as_type: Any = None,
        track: str = "",
        raw: bool = False,
    ) -> Any: ...
    def load_state(
        self,
        thread_id: str,
        *,
        checkpoint_id: str | None = None,
        as_type: Any = None,
        track: str = "",
        raw: bool = False,
    ) -> Any:
        """The latest state, or the one with `checkpoint_id`. None if there is no such state.

        Raises:
            EncodingError: A stored class is missing or has changed, or `as_type` does not fit.
        """
        log = self._log(thread_id)
        data = log.read(log.load_state, _track(track), _id_or_none(checkpoint_id))
        with Naming(log.subject):
            return None if data is None else self._codec.decode(data, as_type, raw)

    @overload
    def load_checkpoint(
        self, thread_id: str, *, checkpoint_id: str | None = None, as_type: type[T], track: str = ""
    ) -> SavedState[T] | None: ...
    @overload
    def load_checkpoint(
        self,
        thread_id: str,
        *,
        checkpoint_id: str | None = None,
        as_type: Any = None,
        track: str = "",
        raw: bool = False,
    ) -> SavedState | None: ...
    def load_checkpoint(
        self,
        thread_id: str,
        *,
        checkpoint_id: str | None = None,
        as_type: Any = None,
        track: str = "",
        raw: bool = False,
    ) -> SavedState | None:
        """As `load_state`, with the checkpoint and its attachments from the same read.

        Raises:
            EncodingError: A stored class is missing or has changed, or `as_type` does not fit.
        """
        log = self._log(thread_id)
        found = log.read(log.load, _track(track), [_id_or_none(checkpoint_id)])
        return self._open(log, found[0], as_type, raw) if found else None

    @overload
    def load_checkpoints(
        self, thread_id: str, checkpoint_ids: Iterable[str], *, as_type: type[T], track: str = ""
    ) -> Iterator[SavedState[T]]: ...
    @overload
    def load_checkpoints(
        self,
        thread_id: str,
        checkpoint_ids: Iterable[str],
        *,
        as_type: Any = None,
        track: str = "",
        raw: bool = False,
    ) -> Iterator[SavedState]: ...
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
        wanted = list(dict.fromkeys(map(_id_or_none, check_many(checkpoint_ids, "checkpoint_ids"))))
        log = self._log(thread_id)
        while wanted and (found := log.read(log.load, _track(track), wanted)):
            del wanted[: wanted.index(found[-1].step.id) + 1]
            for content in found:
                yield self._open(log, content, as_type, raw)

    @overload
    def lineage(
        self, thread_id: str, *, checkpoint_id: str | None = None, as_type: type[T], track: str = ""
    ) -> Iterator[SavedState[T]]: ...
    @overload
    def lineage(
        self,
        thread_id: str,
        *,
        checkpoint_id: str | None = None,
        as_type: Any = None,
        track: str = "",
        raw: bool = False,
    ) -> Iterator[SavedState]: ...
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
        log = self._log(thread_id)
        while found := log.read(log.load_lineage, _track(track), _id_or_none(checkpoint_id)):
            for content in found:
                if content.step.id in seen:
                    return
                seen.add(content.step.id)
                yield self._open(log, content, as_type, raw)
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
        if_latest_in: Container[str] | None = None,
    ) -> None:
        """Attach `items` to a checkpoint, which need not be saved yet.

        An item replaces one with the same key, unless that key is listed in `if_absent`.

        Raises:
            ConflictError: The track has a latest checkpoint, whose id is not in `if_latest_in`.
            EncodingError: A value cannot be stored exactly.
            LimitError: A name or a value is too large.
        """
        name = _track(track), check_id(checkpoint_id, "checkpoint id")
        encoded, absent = self._encode_items(items), set(check_many(if_absent, "if_absent"))
        log = self._log(thread_id)
        if encoded:
            log.attach(Attachment(*name, encoded, absent, 0, log.guards(), if_latest_in))

    def history(
        self,
        thread_id: str,
        *,
        limit: int | None = None,
        before: str | Checkpoint | None = None,
        track: str = "",
        raw: bool = False,
    ) -> list[Checkpoint]:
        """A track's checkpoints, newest first, starting after the checkpoint `before`.

        Raises:
            NotFoundError: The track has no checkpoint `before`.
        """
        check_counts(limit=limit)
        log = self._log(thread_id)
        cursor = _id_or_none(before.id if isinstance(before, Checkpoint) else before)
        steps = log.read(log.history, _track(track), cursor, limit)
        return self._describe_all(log, steps, raw)

    def histories(
        self,
        *,
        track: str | None = None,
        raw: bool = False,
        on_error: Callable[[Exception], object] | None = None,
    ) -> Iterator[tuple[str, list[Checkpoint]]]:
        """A thread's id and a `history`, for each track of every thread, lazily and in few reads.

        They come in order of thread and track. `track` chooses one track in each thread.
        With `on_error`, a thread or track that is damaged, newer or cannot be decoded is left
        out, and its error is passed to that function.
        """
        only = None if track is None else _track(track)

        def tolerating(read: Callable[..., list[T]], *arguments: object) -> list[T]:
            try:
                return read(*arguments)
            except (CorruptDataError, EncodingError, NewerDataError) as error:
                if on_error is None:
                    raise
                on_error(error)
                return []

        def steps_of(log: StateLog) -> list[list[Step]]:
            return [log.history(name, None, None) for name in log.tracks() if only in (None, name)]

        for thread_id, found in slices(self._namespace, STATES, self._namespace.names(STATES)):
            log = self._log(thread_id)
            for steps in tolerating(log.read_from, found, steps_of, log):
                if history := tolerating(self._describe_all, log, steps, raw):
                    yield thread_id, history

    def tracks(self, thread_id: str) -> list[str]:
        """The names of the thread's tracks that have a checkpoint, sorted."""
        log = self._log(thread_id)
        return log.read(log.tracks)

    def fork(
        self,
        thread_id: str,
        new_thread_id: str,
        *,
        checkpoint_id: str | None = None,
        track: str = "",
    ) -> Checkpoint:
        """Start a new thread from a checkpoint, copying it and its ancestors with their ids.

        Raises:
            NotFoundError: There is no such checkpoint.
            ConflictError: The new thread has checkpoints already.
        """
        log, target = self._log(thread_id), self._log(new_thread_id)
        tip, bodies = log.read(log.branch, _track(track), _id_or_none(checkpoint_id))
        with Naming(log.subject):
            checkpoint = self._describe(tip)
        target.write(target.create, bodies)
        return checkpoint

    def copy_state(self, thread_id: str, new_thread_id: str) -> None:
        """Copy all of a thread's checkpoints, on every track, to a thread that has none.

        Raises:
            NotFoundError: The thread has no checkpoints.
            ConflictError: The new thread has checkpoints already.
        """
        log, target = self._log(thread_id), self._log(new_thread_id)
        if not (bodies := log.read(lambda: log.bodies() if log.newest_id() else [])):
            raise NotFoundError(f"{log.subject} is empty, so there is nothing to copy.")
        target.write(target.create, bodies)

    def prune(
        self,
        thread_id: str,
        *,
        keep_last: int | None = None,
        older_than: float | timedelta | datetime | None = None,
        finished_tracks: bool = False,
        dry_run: bool = False,
    ) -> int:
        """Remove old checkpoints from each track, and return how many.

        The latest always stays, as do those that a kept one needs. Given both rules,
        a checkpoint stays if either would keep it. `finished_tracks` also removes the whole
        track of each subgraph call that has finished, unless a rule keeps the checkpoint that
        made the call. A checkpoint with `"statekeep/keep_branch": True` in its metadata stays
        until another has it as its parent.
        """
        from statekeep._states import retention  # noqa: PLC0415 (many programs never prune)

        rules = retention.Rules.of(keep_last, older_than, finished_tracks)
        log = self._log(thread_id)
        return log.write(retention.prune, log, rules, dry_run, fresh=True).checkpoints

    def delete_checkpoints(
        self, thread_id: str, checkpoint_ids: Iterable[str], *, track: str = ""
    ) -> int:
        """Remove single checkpoints with their attachments, and return how many there were.

        Raises:
            ConflictError: A checkpoint that would stay needs one of them.
        """
        from statekeep._states import retention  # noqa: PLC0415 (as in `prune`)

        ids = set(check_many(checkpoint_ids, "checkpoint_ids"))
        log = self._log(thread_id)
        return log.write(retention.delete, log, track, ids, fresh=True)

    def clear_state(self, thread_id: str) -> None:
        """Remove all of a thread's checkpoints. Its messages and its info stay."""
        remove_parts(self._namespace, thread_id, [STATES], Times.now())

    asave_state = _queued.twin(save_state)
    aload_state = _queued.twin(load_state)
    aload_checkpoint = _queued.twin(load_checkpoint)
    aload_checkpoints = _queued.stream_twin(load_checkpoints)
    alineage = _queued.stream_twin(lineage)
    aattach = _queued.twin(attach)
    ahistory = _queued.twin(history)
    ahistories = stream_twin(histories)
    atracks = _queued.twin(tracks)
    afork = _queued.twin(fork)
    acopy_state = _queued.twin(copy_state)
    aprune = _queued.twin(prune)
    adelete_checkpoints = _queued.twin(delete_checkpoints)
    aclear_state = _queued.twin(clear_state)

    def __repr__(self) -> str:
        return f"Checkpointer({self._namespace})"

    def _log(self, thread_id: str) -> StateLog:
        return StateLog.of(self._namespace, thread_id)

    def _describe(self, step: Step, raw: bool = False) -> Checkpoint:
        return _checkpoint(step, self._codec.decode_metadata(step.metadata, raw))

    def _describe_all(self, log: StateLog, steps: list[Step], raw: bool) -> list[Checkpoint]:
        with Naming(log.subject):
            return [self._describe(step, raw) for step in steps]

    def _open(self, log: StateLog, content: Content, as_type: Any, raw: bool) -> SavedState:
        decode = self._codec.decode
        step, state, items = content
        with Naming(log.subject):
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


def _checkpoint(step: Step, metadata: dict[str, Any]) -> Checkpoint:
    return _record(
        Checkpoint,
        id=step.id,
        parent_id=step.parent_id,
        created_at=clock.to_datetime(step.created),
        metadata=metadata,
        track=step.track,
        needs_parent=step.needs_parent,
        size=step.delta_ref.size,
    )


def _record(cls: type[M], **fields: Any) -> M:
    return new_model(cls, fields, set(fields))


def _track(track: str) -> str:
    return check_id(track, "track", empty=True)


def _id_or_none(checkpoint_id: str | None) -> str | None:
    return None if checkpoint_id is None else check_id(checkpoint_id, "checkpoint id")
