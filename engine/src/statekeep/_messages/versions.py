"""Which conversations have changed, and what one of them has gained."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from statekeep._errors import CorruptDataError
from statekeep._messages.log import MessageLog
from statekeep._runtime.error_context import Naming
from statekeep._storage.bulk import excerpts, pages
from statekeep._storage.compression import decompress
from statekeep._storage.namespace import Namespace
from statekeep._storage.spaces import MESSAGES
from statekeep_core import in_parallel

# In seconds. A local read takes less than handing it to another OS thread would.
_LOCAL_READ = 0.0005


class Changes(NamedTuple):
    """A conversation at one moment, for whoever keeps a summary of it."""

    #: As `Conversation.version` gives it.
    version: str
    #: As plain data: those that were added, or all if anything else has changed.
    messages: list[Any]
    is_whole: bool
    #: For the next call. It can be stored.
    since: Any
    #: When the last message was added, in microseconds since 1970.
    time: int


def changes(namespace: Namespace, thread_id: str, since: Any) -> Changes | None:
    log = MessageLog.of(namespace, thread_id)

    def read() -> Changes | None:
        if not (log.count() and (version := log.public_version())):
            return None
        lines, is_whole, position = log.lines_since(since)
        payloads = [line.payload for line in lines]
        return Changes(version, payloads, is_whole, position, (lines or log.lines(-1))[-1].created)

    if not (found := log.read(read, tail=8)):
        return None
    with Naming(namespace.subject(MESSAGES, thread_id)):
        values = namespace.codec.decode_each(map(decompress, found.messages), None, True)
    return found._replace(messages=list(values))


def versions(namespace: Namespace, thread_ids: Iterable[str]) -> Iterator[tuple[str, str | None]]:
    def read_alone(name: str) -> str | None:
        with suppress(CorruptDataError):
            found = namespace.engine.logs.read(namespace.key(MESSAGES, name), 0, 0)
            return found.version if found else None
        return ""

    for page in pages(thread_ids):
        batch = excerpts(namespace, MESSAGES, page, -1, 1)
        yield from ((name, log.version) for name, log in batch.items())
        rest = deque(name for name in page if name not in batch)
        # Read one by one while the reads are as quick as local ones, and the rest in parallel.
        due = time.monotonic() + _LOCAL_READ
        while rest and time.monotonic() < (due := due + _LOCAL_READ):
            yield (name := rest.popleft()), read_alone(name)
        yield from zip(rest, in_parallel(read_alone, rest), strict=True)
