"""Telling a run that it has been cancelled."""

import asyncio
import threading
import time
import weakref
from contextlib import suppress

from statekeep import ErasedError, StatekeepError
from statekeep.plugin import Host
from statekeep_runs._ledger import Ledger
from statekeep_runs._records import RunCancelledError


class Stop:
    """A run is interrupted at most once, so that it can then save its partial reply in peace."""

    def __init__(self, task: "asyncio.Task[object] | None") -> None:
        #: Whether the run has had an error from this.
        self.was_raised = False
        self.is_closed = False
        self._is_requested = self._has_cancelled_task = self._is_task_told = False
        self._task = task
        self._thread = threading.get_ident()
        self._earlier_cancellations = task.cancelling() if task else 0

    def request(self) -> None:
        """Stop the run. Any OS thread may call this."""
        # First, so that the interrupt comes before an error that one of the run's tasks passes up.
        if self._task:
            with suppress(RuntimeError):  # its loop is closed
                self._task.get_loop().call_soon_threadsafe(self._interrupt, self._task)
        self._is_requested = True

    def check(self) -> None:
        if self._is_requested and not self.is_closed:
            self.was_raised = True
            if self._task and threading.get_ident() == self._thread:
                self._is_task_told |= asyncio.current_task(self._task.get_loop()) is self._task
            raise RunCancelledError

    def close(self) -> bool:
        """End it with the run's block. Return whether only this has cancelled the run's task."""
        self.is_closed = True
        if self._task and self._has_cancelled_task:
            return self._task.uncancel() <= self._earlier_cancellations
        return False

    def watch(self, ledger: Ledger, run_id: str) -> None:
        """Wait until the run is cancelled or has ended. It runs on its own OS thread."""
        while not (self.is_closed or self._is_requested):
            try:
                change = ledger.next_change()
                state = ledger.peek()
                if run_id in state.cancelled:
                    self.request()
                elif run_id in state.ids:
                    change.block()
                else:
                    return
            except ErasedError:
                return
            except StatekeepError:
                time.sleep(1)

    def _interrupt(self, task: "asyncio.Task[object]") -> None:
        self._is_requested = True
        if not (self.is_closed or self._is_task_told):
            self.was_raised = self._is_task_told = self._has_cancelled_task = True
            task.cancel()


class _LocalStops(weakref.WeakValueDictionary[str, Stop]):
    pass


def local_stops(host: Host) -> "weakref.WeakValueDictionary[str, Stop]":
    """Return the stops of this Keep's runs by id, so that it can tell them of a cancel at once."""
    return host.shared(_LocalStops)


def pass_on_cancel(ledger: Ledger, ids: list[str]) -> None:
    """Tell these runs of a cancel that is in the ledger."""
    for stop in filter(None, map(local_stops(ledger.host).get, ids)):
        stop.request()
    ledger.announce()
