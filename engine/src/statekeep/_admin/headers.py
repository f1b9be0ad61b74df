"""Answers for a page of threads from the headers of their records, in one round trip."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from statekeep._errors import StatekeepError
from statekeep._messages.log import MessageLog
from statekeep._states.log import StateLog
from statekeep._storage.bulk import HeaderJournal, NotInHeadersError, excerpts
from statekeep._storage.cached_log import CachedLog
from statekeep._storage.namespace import Namespace
from statekeep._storage.spaces import STATES

T = TypeVar("T")

# Enough for a header with the metadata that LangGraph usually gives a checkpoint.
_HEADER_BYTES = 1024


class _ReadOnly(CachedLog):
    def append(self, *_: object, **__: object) -> NoReturn:
        raise NotInHeadersError

    rewrite = append


class _States(_ReadOnly, StateLog):
    pass


class _Messages(_ReadOnly, MessageLog):
    pass


def from_headers(
    operation: Callable[[Any], T],
    namespace: Namespace,
    space: str,
    names: Sequence[str],
    start: int,
    width: int = _HEADER_BYTES,
) -> dict[str, T]:
    """`operation(log)` by name, on the first `width` bytes of each record from `start` on.

    A log is left out if that is too little, if the operation would write, or if it fails.
    """
    results, kind = {}, _States if space == STATES else _Messages
    for name, found in excerpts(namespace, space, names, start, width).items():
        with suppress(NotInHeadersError, StatekeepError):
            journal = HeaderJournal(namespace.key(space, name), found)
            results[name] = operation(kind(journal, namespace, name))
    return results
