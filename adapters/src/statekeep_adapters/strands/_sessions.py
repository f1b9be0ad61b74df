"""What each agent last loaded, so that its saves hide no turn and undo no erasure.

Strands gives its storage only keys and bytes, and loads a session in a context that it then throws
away. So a call is traced to its session manager on the stack.
"""

import json
import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from strands.hooks import BeforeInvocationEvent, BeforeMultiAgentInvocationEvent
from strands.session import SessionManager

from statekeep import ANY, ConflictError, ErasedError, Keep, LockedError, SavedState
from statekeep.adapter import ErasureGuard, Report, Retry, reporting
from statekeep_adapters._callers import callers
from statekeep_adapters._recent import Recent
from statekeep_adapters._runs import Runs
from statekeep_adapters.strands._keys import Place

# An agent archives tool results as it goes along, and not through its session manager.
_invoked: ContextVar["_Session | None"] = ContextVar("strands_session", default=None)
_ORCHESTRATORS: dict[str, Report] = {
    "completed": "finished",
    "interrupted": "waiting",
    "failed": "failed",
}


class _Session:
    """One agent's view of its latest snapshot, which is at `place`."""

    def __init__(self, keep: Keep, place: Place) -> None:
        self.keep = keep
        self.place = place
        self._lock = threading.Lock()
        self.begin(ErasureGuard(), ANY)

    def begin(self, guard: ErasureGuard, latest: Any, data: bytes | None = None) -> None:
        """Build on `latest`: a checkpoint id, None or `ANY`. `data` is its content, if known."""
        self._guard, self._latest, self._data = guard, latest, data
        #: Whether the agent has deleted something that it archived, which may empty the thread.
        self.has_deleted = False
        #: What a write that failed may have stored all the same.
        self._sent: bytes | None = None
        #: The immutable snapshot before the one that was written last.
        self._immutable: bytes | None = None

    def enter(self, _: object = None) -> None:
        """Make the caller's later writes, and so those of the agent's tools, part of this run."""
        _invoked.set(self)
        self._guard.enter()

    def write(self, place: Place, data: bytes) -> None:
        """Save the latest snapshot, an immutable one or an archived result."""
        with self._lock:
            try:
                self._guard.call(self._save, place, data)
                return
            except ConflictError as error:
                is_namespace_gone = isinstance(error, ErasedError) and not self._guard.is_erased
                if is_namespace_gone or isinstance(error, LockedError):
                    raise
            # The guard cannot tell an erasure from another agent's overwrite, but a new read can.
            for _ in Retry():
                guard = ErasureGuard()
                try:
                    self._guard.call(guard.call, self._check_and_save, place, data)
                    return
                except ErasedError:
                    if not guard.is_erased:
                        raise

    def _check_and_save(self, place: Place, data: bytes) -> None:
        checkpointer, (thread_id, track, _) = self.keep.checkpointer, self.place
        saved = checkpointer.load_checkpoint(thread_id, track=track)
        if saved is None and (
            isinstance(self._latest, str)
            or not (self.has_deleted or checkpointer.tracks(thread_id))
        ):
            raise ErasedError(
                f"The session {thread_id!r} was deleted, erased or expired after this agent "
                "loaded it, so nothing was written. A new agent may use the id afresh."
            )
        if saved and saved.state == self._sent:
            self._latest, self._data = saved.checkpoint.id, saved.state
        if saved and self._latest not in (ANY, saved.checkpoint.id):
            raise ConflictError(
                f"Another agent has saved the session {thread_id!r} since this one loaded it, so "
                "nothing was written. Make a new agent, or call its session manager's "
                "restore_snapshot, and run the turn again. keep.lock makes runs wait instead."
            )
        self._save(place, data)

    def _save(self, place: Place, data: bytes) -> None:
        checkpointer, (thread_id, track, name) = self.keep.checkpointer, place
        if place != self.place:
            if name:
                self._immutable = checkpointer.load_state(thread_id, track=track)
            _overwrite(self.keep, place, data)
            return
        # A delta leaves the old snapshot stored, which is right only if its content stays anyway.
        old = None if self._latest is ANY else self._data
        new = _parsed(data)
        stays = old is not None and (old == self._immutable or _only_adds(_parsed(old), new))
        sent, self._sent = self._sent, data
        try:
            with reporting(_status(new)):
                saved = checkpointer.save_state(
                    thread_id, data, track=track, if_latest=self._latest, keep_history=stays
                )
        except ConflictError:
            self._sent = sent
            raise
        self._latest, self._data = saved.id, data
        self._sent = self._immutable = None


class Sessions:
    """The sessions that a storage and its views have loaded."""

    def __init__(self) -> None:
        self._managed: WeakKeyDictionary[SessionManager[Any], dict[Place, _Session]]
        self._managed = WeakKeyDictionary()
        #: Those that the program loaded by calling the storage itself.
        self._direct = Recent[_Session]()

    async def read(
        self, keep: Keep, runs: Runs, place: Place, call: Callable[..., Awaitable[Any]]
    ) -> bytes | None:
        """Read a key, by way of `call`. To read a snapshot is to begin a run."""
        thread_id, track, name = place
        load = partial(
            keep.checkpointer.load_checkpoint, thread_id, track=track, checkpoint_id=name
        )
        saved: SavedState[bytes] | None
        if place.is_archived:
            saved = await call(load)
            return saved.state if saved else None
        frame = _manager_frame()
        saved, guard = await call(runs.load, thread_id, load)
        data = saved.state if saved else None
        if name is None:
            # A search reads every key, and must not hold on to them all.
            latest, known = saved.checkpoint.id if saved else None, data if frame else None
            (session := self._session(keep, place, frame)).begin(guard, latest, known)
            if frame:
                session.enter()  # an orchestrator loads within its first invocation
        elif saved:
            # To restore an immutable snapshot is to replace the latest on purpose.
            self._session(keep, place.latest, frame).begin(guard, ANY)
        return data

    def writer(self, keep: Keep, place: Place, data: bytes) -> Callable[[], None]:
        """Return the call that writes a key, as part of the caller's run."""
        if place.is_archived:
            session = _invoked.get()
        elif frame := _manager_frame():
            session = self._session(keep, place.latest, frame)
        else:
            session = self._direct.get(place.latest)
        if session and session.keep is keep and session.place.thread_id == place.thread_id:
            return partial(session.write, place, data)
        return partial(_overwrite, keep, place, data)

    def listing(self) -> None:
        """A manager that deletes its own session, which begins with a listing, may save afresh."""
        if (frame := _manager_frame()) and frame.f_code.co_name == "delete_session":
            for session in self._managed.get(frame.f_locals["self"], {}).values():
                session.begin(ErasureGuard(), ANY)

    def deleted(self, place: Place) -> None:
        """So may a program that deletes what it had loaded."""
        self._direct.pop(place.latest, None)
        if place.is_archived and (session := _invoked.get()):
            session.has_deleted = True

    def _session(self, keep: Keep, place: Place, frame: FrameType | None) -> _Session:
        if frame is None:
            self._direct.renew(place, direct := _Session(keep, place))
            return direct
        sessions = self._managed.setdefault(frame.f_locals["self"], {})
        if (session := sessions.get(place)) is None or session.keep is not keep:
            session = sessions[place] = _Session(keep, place)
            if agent := frame.f_locals.get("agent"):
                agent.hooks.add_callback(BeforeInvocationEvent, session.enter)
            elif orchestrator := frame.f_locals.get("orchestrator"):
                orchestrator.hooks.add_callback(BeforeMultiAgentInvocationEvent, session.enter)
        return session


def _manager_frame() -> FrameType | None:
    frames = callers("strands.session.")
    return next((f for f in frames if isinstance(f.f_locals.get("self"), SessionManager)), None)


def _overwrite(keep: Keep, place: Place, data: bytes) -> None:
    thread_id, track, name = place
    save = keep.checkpointer.save_state
    save(thread_id, data, track=track, checkpoint_id=name, keep_history=name is not None)


def _parsed(snapshot: bytes) -> Any:
    try:
        return json.loads(snapshot)
    except (ValueError, RecursionError):
        return None


def _status(snapshot: Any) -> Report:
    """What an agent's or an orchestrator's snapshot shows of its run."""
    match snapshot:
        case {"data": {"interrupt_state": {"activated": True}}}:
            return "waiting"
        case {"data": {"messages": [*_, {"role": "assistant", "content": list(parts)}]}}:
            is_calling = any(isinstance(part, dict) and "toolUse" in part for part in parts)
            return "working" if is_calling else "finished"
        case {"data": {"state": {"status": str(status)}}} if snapshot.get("scope") != "agent":
            return _ORCHESTRATORS.get(status, "working")
    return "working"


def _only_adds(old: Any, new: Any) -> bool:
    """Whether the snapshot `new` holds all that `old` does, apart from the time of saving."""
    try:
        return _holds(new, old | {"created_at": None})
    except (TypeError, RecursionError):
        return False


def _holds(new: Any, old: Any) -> bool:
    if old is None or new == old:
        return True
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and _holds(new[key], value) for key, value in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) <= len(new) and all(map(_holds, new, old))
    return False
