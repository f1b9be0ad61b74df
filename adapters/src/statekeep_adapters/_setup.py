"""What every adapter does first: import its framework, and find its Keep."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import statekeep

Where: TypeAlias = statekeep.Keep | str | os.PathLike[str] | None


def keep_at(where: Where) -> statekeep.Keep:
    return where if isinstance(where, statekeep.Keep) else statekeep.open(where)


@contextmanager
def needs_extra(extra: str, *, python: tuple[int, int] = (3, 11)) -> Iterator[None]:
    """`python` is the oldest that the framework runs on. Before it, the extra is empty."""
    try:
        yield
    except ImportError as error:
        newer = f"Python {python[0]}.{python[1]} or later and " if sys.version_info < python else ""
        raise ImportError(
            f"This adapter needs {newer}statekeep[{extra}]: in statekeep's checkout, "
            f'run pip install ".[{extra}]". ({error})'
        ) from error
