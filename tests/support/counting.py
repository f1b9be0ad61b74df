"""Counting what a Keep reads from its logs, and the lines of Python that a piece of work runs."""

import sys
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def log_reads(keep):
    """A list that gets the size in bytes of each read."""
    logs, sizes = keep._engine.logs, []
    read = logs.read

    def counted(*arguments):
        found = read(*arguments)
        sizes.append(sum(map(len, found.records)) if found else 0)
        return found

    with patch.object(logs, "read", counted):
        yield sizes


def lines_run(work):
    """On this thread. Each round of a loop counts again."""
    count, before = 0, sys.gettrace()

    def note(frame, event, argument):
        nonlocal count
        count += event == "line"
        return note

    sys.settrace(note)
    try:
        work()
    finally:
        sys.settrace(before)
    return count
