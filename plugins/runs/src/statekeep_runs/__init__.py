"""Runs that any worker can follow, resume and stop. Install it with the extra `runs`."""

from statekeep_runs._records import RunCancelledError, RunEvent, RunInfo
from statekeep_runs._run import Run
from statekeep_runs._runs import Runs

__all__ = ["Run", "RunCancelledError", "RunEvent", "RunInfo", "Runs"]
