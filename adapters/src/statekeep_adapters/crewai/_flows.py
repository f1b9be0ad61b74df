"""Flows in storage.

A flow is a thread, and each saved state is a checkpoint. A pause for feedback is a checkpoint on a
track of its own, since later saves must leave it as it is. An empty one there ends the pause.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from statekeep.adapter import ErasureGuard, reporting
from statekeep_adapters._reading import or_plain
from statekeep_adapters._setup import optional
from statekeep_adapters._stand_ins import StandIns, as_json_or_text
from statekeep_adapters._values import ModelKeepOwner

FEEDBACK = "feedback"

_storable = StandIns(as_json_or_text)
# Names one kickoff and its resumptions, in their tasks and OS threads.
_execution: Callable[[], str | None] = optional("crewai.execution:get_execution_uuid", lambda: None)
# Marks the guard of a flow's latest run, whichever execution that was.
_LATEST = "latest"


class Flows(ModelKeepOwner):
    """Methods with `options` pass them to `save_state`."""

    def load(self, name: str, track: str = "") -> Any:
        """Return a track's latest state. This begins a run."""

        def read(as_type: Any = None) -> Any:
            return self._data.checkpointer.load_state(name, track=track, as_type=as_type)

        found, guard = self._runs.load(name, partial(or_plain, read, Any))
        self._runs.enter(name, guard)
        self._runs.mark(name, _LATEST, guard)
        if track and found:
            self._runs.mark(name, found["context"].get("execution_uuid"), None)
        if found and (execution := _execution()):
            self._runs.mark(None, execution, guard)
        return found

    def in_run(self, name: str, write: Callable[[], object]) -> None:
        """Make a write as part of its flow's run. For a new flow, the first write begins one."""
        runs, execution = self._runs, _execution()
        if runs.marked(name, [_LATEST]):
            (guard := runs.guard(name, [execution])).call(write)
        elif runs.marked(None, [execution]):
            # A fork holds the state of the flow that it loaded, so it stays within that run.
            (guard := ErasureGuard()).call(write)
        else:
            guard = runs.start(name, write)[1]
        if execution:
            runs.mark(name, execution, guard)
        if not runs.marked(name, [_LATEST]):
            runs.mark(name, _LATEST, guard)

    def save(self, name: str, method: str, state: dict[str, Any], **options: Any) -> None:
        metadata = {"framework": "crewai", "node": str(method)}
        save = self._data.checkpointer.save_state
        save(name, _storable(state, "state"), metadata=metadata, **options)

    def pause(self, name: str, context: Any, state: dict[str, Any], **options: Any) -> None:
        pause = _storable({"state": state, "context": context}, "pause")
        with reporting("waiting"):
            self._data.checkpointer.save_state(name, pause, track=FEEDBACK, **options)

    def end_pause(self, name: str) -> None:
        if self.keep.checkpointer.load_state(name, track=FEEDBACK, raw=True):
            with reporting(None):
                self._data.checkpointer.save_state(name, {}, track=FEEDBACK)
