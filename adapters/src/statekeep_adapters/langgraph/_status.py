"""The status that a graph's run gives its thread.

Only the outermost graph counts: what a subgraph raises is written again by the node that called
it, unless that node catches it. Most outcomes show in a write, and go into the same commit. A
breakpoint, the recursion limit and a cancellation write nothing, so the run's end is watched too.
"""

import threading
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import Any

from langgraph.constants import START
from langgraph.errors import GraphInterrupt

from statekeep import ConflictError, Keep, StatekeepError
from statekeep.adapter import Report, report_status
from statekeep_adapters._callers import callers

# Of several at one checkpoint, the later here holds.
_ORDER: list[Report] = ["working", "finished", "waiting", "failed"]
# By the status of LangGraph's loop. With any other, it has stopped at an interrupt.
_ENDS: dict[str, Report] = {"done": "finished", "out_of_steps": "failed"}
# The path of a `@task`, whose caller may catch its error.
_CALL = "~__pregel_push, ~"


class RunStatus:
    """What one run's writes have shown so far. They arrive in any order."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._newest = "", 0
        self._reported: Report = None
        self._is_watched = False
        #: Whether the graph's loop has ended.
        self.is_over = False

    def note(self, checkpoint_id: str, status: Report) -> Callable[[], Report]:
        """Take in what a write shows, and return what gives the status when that is sent."""
        with self._lock:
            self._newest = max(self._newest, (checkpoint_id, _ORDER.index(status)))
        return self._report

    def watch_end(self, keep: Keep, thread_id: str, own_ids: Container[str]) -> None:
        """Check the status after the run's last write, if the caller is the loop that begins it."""
        frame = None if self._is_watched else next(callers("langgraph.pregel._loop"), None)
        if frame is None or frame.f_code.co_name not in ("__enter__", "__aenter__"):
            return
        loop, self._is_watched = frame.f_locals.get("self"), True

        def correct(status: Report) -> None:
            # A failure here must not hide the run's own result.
            with suppress(StatekeepError):
                latest = keep.checkpointer.history(thread_id, limit=1, raw=True)
                if latest and latest[0].id in own_ids:
                    report_status(keep, thread_id, status)

        def end(_: object, error: BaseException | None, __: object) -> None:
            if status := self._correction(loop, error):
                correct(status)

        async def aend(_: object, error: BaseException | None, __: object) -> None:
            if status := self._correction(loop, error):
                with suppress(StatekeepError):
                    await keep.arun(correct, status)

        # The loop adds its background writer to this later, and so waits for that first.
        stack = getattr(loop, "stack", None)
        if isinstance(stack, AsyncExitStack):
            stack.push_async_exit(aend)
        elif isinstance(stack, ExitStack):
            stack.push(end)

    def _report(self) -> Report:
        self._reported = _ORDER[self._newest[1]]
        return self._reported

    def _correction(self, loop: Any, error: BaseException | None) -> Report:
        """Mark the run as over. Return how it ended, or None if there is no more to store."""
        self.is_over = True
        if error is None or isinstance(error, GraphInterrupt):
            status = _ENDS.get(loop.status, "waiting")
            return None if status == self._reported else status
        if isinstance(error, Exception):
            return None if isinstance(error, ConflictError) else "failed"
        # A caller may stop reading a stream once it has seen an interrupt, or the last message.
        if loop.status in ("interrupt_before", "interrupt_after"):
            return "waiting"
        return "cancelled" if self._reported in (None, "working") else None


def has_nodes_due(checkpoint: Mapping[str, Any]) -> bool:
    for channel, value in checkpoint["channel_values"].items():
        if channel == START or channel.startswith("branch:"):
            return True
        is_queue = channel == "__pregel_tasks" or channel.startswith("join:")
        # A deferred node's channel pairs its value with a flag.
        if is_queue and (value[0] if type(value) is tuple and value else value):
            return True
    return False


def shown_by(writes: Sequence[tuple[str, Any]], task_path: str) -> Report:
    """Return the status that a task's writes show, or None if they show none."""
    values = dict(writes)
    if "__error__" in values:
        is_handled = "__error_source_node__" in values or task_path.startswith(_CALL)
        # A task is cancelled with its run, or because another has failed.
        return "failed" if isinstance(values["__error__"], Exception) and not is_handled else None
    if values.get("__interrupt__"):
        return "waiting"
    return "working" if values.keys() == {"__resume__"} else None
