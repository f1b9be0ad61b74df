"""Exporting an archive. The readers plugin writes it, and this reads plugins' spaces for it."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import reduce
from typing import IO, TYPE_CHECKING, Any

from statekeep._admin import dump
from statekeep._admin.inventory import Meter, Part, Progress, all_threads, each_result, tolerant
from statekeep._admin.plugin_data import thread_of
from statekeep._messages.readers import readers
from statekeep._records import Damage, Transfer
from statekeep._runtime import clock
from statekeep._runtime.error_context import Naming
from statekeep._storage.compression import decompress
from statekeep._storage.lost_and_found import LOST_AND_FOUND
from statekeep._storage.namespace import Namespace
from statekeep._storage.row_ownership import thread_prefix, unwrap
from statekeep._storage.spaces import Declared

if TYPE_CHECKING:
    from statekeep._keep import Keep


def write(
    keep: "Keep",
    top: Namespace,
    file: IO[bytes],
    recursive: bool,
    check: Callable[[list[Damage]], None],
    progress: Progress | None,
) -> Transfer:
    """`check` is given the damage before the archive gets the end that makes it whole."""
    meter = Meter(progress, all_threads(top) if recursive else top.thread_ids())
    spaces = [space for space in top.engine.declared() if not space.is_derived]
    with closing(readers.Archive(file)) as archive:
        for namespace in top.walk() if recursive else [top]:
            path = namespace.path[len(top.path) :]
            if LOST_AND_FOUND in path:
                continue  # a log that a repair set aside still has its deleted messages
            here = reduce(lambda above, name: above.namespace(name), path, keep)
            rows = {space.name: _rows(namespace, path, space) for space in spaces}
            archive.add(here, path, meter.count(namespace.thread_ids()), rows)
        check(archive.damaged)
        archive.finish()
    left_out = dict(+archive.left_out)
    return Transfer(written=archive.written, damaged=archive.damaged, left_out=left_out)


def _rows(
    namespace: Namespace, path: tuple[str, ...], space: Declared
) -> Iterator[dict[str, Any] | Damage]:
    names = namespace.names(space.name)
    parts = (Part(namespace, path, space.name, name, declared=space) for name in names)
    return (row for _, row in each_result(tolerant(_row), parts) if row)


def _row(part: Part) -> dict[str, Any] | None:
    """Return a row or a log as plain data, or None if it has expired or its owner has gone."""
    if (content := dump.fetch(part)[0]) is None:
        return None
    namespace, about = part.namespace, dict[str, Any]()
    with Naming(namespace.subject(part.kind, part.name)):
        if isinstance(content, dump.Value):
            owner, data = unwrap(part.kind, content.data)
            thread_id, about["message_id"] = owner[:2] if owner else (None, None)
            about["expires_at"] = clock.to_datetime(content.expires) if content.expires else None
            about["value"] = namespace.codec.decode(data, None, True)
        else:
            is_owned = part.name.startswith("\0")
            thread_id = thread_of(namespace, part.kind, part.name) if is_owned else None
            payloads = (decompress(body.payload) for body in content)
            about["values"] = list(namespace.codec.decode_each(payloads, None, True))
    name = part.name.removeprefix(thread_prefix(thread_id)) if thread_id else part.name
    return {"name": name, "thread_id": thread_id, **about}
