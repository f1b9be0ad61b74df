"""Finding out which of a framework's functions is calling its store.

Some storage interfaces do not say which run a call is for, or whether a read begins a run. A wrong
guess would hide a turn or bring back an erased user, and only the call stack has the answer.
"""

import inspect
from collections.abc import Iterator
from types import FrameType


def callers(*modules: str) -> Iterator[FrameType]:
    """Yield the calling frames whose module's name starts with one of these, nearest first.

    Call it before handing the work to a worker, which has a stack of its own.
    """
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith(modules):
            yield frame
        frame = frame.f_back
