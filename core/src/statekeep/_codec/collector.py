"""Keeping the garbage collector out of a large decode.

Everything that a decode makes is alive, so collecting during it frees nothing. Worse, it ages
the new objects, and so brings on collections of the whole heap, which cost more than the decode.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pausing: set[object] = set()


@contextmanager
def paused() -> Iterator[None]:
    # If it is off already, whoever turned it off turns it on.
    if not gc.isenabled():
        yield
        return
    token = object()
    try:
        _pausing.add(token)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pausing.discard(token)


def _resume_in_child() -> None:
    """The thread that paused it does not survive a fork."""
    if _pausing:
        _pausing.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
