"""Making a Keep's storage fail."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from itertools import count
from typing import Any, Literal
from unittest.mock import patch

from statekeep import BackendError, ConfigError, Keep
from statekeep._storage.spaces import NAMESPACES
from statekeep_core import Append, Put

_WRITES = ("put", "put_many", "commit", "discard", "delete", "append", "rewrite")
_READS = ("get", "get_many", "peek_many", "scan", "read", "read_many")


@contextmanager
def failing(
    keep: Keep,
    error: BackendError | None = None,
    *,
    when: Literal["before_write", "after_write", "any_request"] = "before_write",
    times: int | None = 1,
) -> Iterator[None]:
    """Make the next `times` writes of your data raise `error`, or with None all in the block.

    "after_write" stores the write first, and sets `outcome_unknown`. "any_request" also fails
    reads, locks and `ping`. It holds for all of the Keep's namespaces and adapters.
    """
    if when not in ("before_write", "after_write", "any_request"):
        raise ConfigError(f"when must be before_write, after_write or any_request, not {when!r}.")
    engine, failures = keep._engine, count()

    def request(name: str, send: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # A call also writes to the thread catalog and so on, which must not use up a failure.
        data = tuple(engine.spaces.keys() - {NAMESPACES})
        keys = _committed(*args, **kwargs) if name == "commit" else args[0]
        is_data = any(key.startswith(data) for key in ([keys] if isinstance(keys, str) else keys))
        result = send(*args, **kwargs) if when == "after_write" else None
        if (is_data or when == "any_request") and (times is None or next(failures) < times):
            failure = copy(error or BackendError("A test made the storage fail."))
            failure.outcome_unknown |= when == "after_write"
            raise failure
        return result if when == "after_write" else send(*args, **kwargs)

    with ExitStack() as patches:
        for backend in (engine.store, engine.logs):
            for name in _WRITES + _READS if when == "any_request" else _WRITES:
                if send := getattr(backend, name, None):
                    patches.enter_context(patch.object(backend, name, partial(request, name, send)))
        yield


def _committed(
    puts: Sequence[Put], discards: Sequence[str], append: Append | None = None
) -> list[str]:
    return [*(put.key for put in puts), *discards, *([append.key] if append else [])]
