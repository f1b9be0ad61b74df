"""Which conversations have changed, without reading their messages."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from statekeep._errors import CorruptDataError
from statekeep._storage.bulk import excerpts, pages
from statekeep._storage.namespace import Namespace
from statekeep._storage.spaces import MESSAGES
from statekeep_core import in_parallel

_GROUP = 32


def versions(namespace: Namespace, thread_ids: Iterable[str]) -> Iterator[tuple[str, str | None]]:
    def read_alone(name: str) -> str | None:
        with suppress(CorruptDataError):
            found = namespace.engine.logs.read(namespace.key(MESSAGES, name), 0, 0)
            return found.version if found else None
        return ""

    for page in pages(thread_ids):
        batch = excerpts(namespace, MESSAGES, page, -1, 1)
        yield from ((name, log.version) for name, log in batch.items())
        rest = [name for name in page if name not in batch]
        # In groups, since a local read takes less time than handing it to another OS thread.
        groups = (rest[start : start + _GROUP] for start in range(0, len(rest), _GROUP))
        for found in in_parallel(lambda group: [(n, read_alone(n)) for n in group], groups):
            yield from found
