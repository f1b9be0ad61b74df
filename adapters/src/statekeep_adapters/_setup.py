"""What every adapter does first: import its framework, and find its Keep."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import statekeep

Where: TypeAlias = statekeep.Keep | str | os.PathLike[str] | None


def keep_at(where: Where) -> statekeep.Keep:
    return where if isinstance(where, statekeep.Keep) else statekeep.open(where)


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"This adapter needs statekeep[{extra}]: in statekeep's checkout, "
            f'run pip install ".[{extra}]". ({error})'
        ) from error
