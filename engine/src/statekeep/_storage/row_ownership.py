"""Which thread or message a plugin's row or log belongs to, and how a thread finds its rows.

A thread's own rows and logs have names that start with its digest. A row with any other name has a
link under that digest. Each also carries its thread's *life*: a random token that is deleted with
the thread. So what a late writer or a crash leaves behind is known to be dead, even if the thread's
id is used again.
"""

import os
import struct
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from statekeep._codec import PLAIN
from statekeep._errors import CorruptDataError, suppress_lost_race
from statekeep._storage.checksum import seal, seed_of, unseal
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import FIRST_PLUGIN_SPACE, INDEXES, LIVES, Declared
from statekeep._storage.thread_records import digest
from statekeep_core import ANY, Expected, Item, in_parallel, scan_all

#: The life of what was copied from another store, or stored by an earlier release.
ANY_LIFE = bytes(8)
# No MessagePack starts with this. A life and the length of the owner's other fields follow.
_MAGIC = b"\xc1own"
_FRONT = struct.Struct("<4s8sI")


class Owner(NamedTuple):
    """A thread, or one of its messages, as it was at one moment. Get one from `Host.owner`."""

    thread_id: str
    message_id: str | None = None
    #: A hash of the message's content.
    content: bytes = b""
    life: bytes = ANY_LIFE


class RawRows:
    """Checksummed bytes in one of the engine's derived spaces, under hex names."""

    def __init__(self, namespace: Namespace, space: Declared, start: str = "") -> None:
        self._namespace = namespace
        self._space = space
        self._root = namespace.prefix(space.name) + start

    def names(self, start: str = "") -> list[str]:
        """List the names that begin with `start`."""
        keys = scan_all(self._namespace.engine.store, self._root + start)
        return [key[len(self._root) :] for key in keys]

    def read(self, names: Sequence[str]) -> list[Item | None]:
        """Return each one's bytes and version, or None if it has gone."""
        keys = [self._root + name for name in names]
        items = self._namespace.engine.store.get_many(keys) if keys else []
        return [
            item and Item(bytes(unseal(seed_of(key), item.data)), item.version)
            for key, item in zip(keys, items, strict=True)
        ]

    def write(self, name: str, data: bytes, if_version: Expected = ANY) -> str:
        """Store bytes, and return their version."""
        self._namespace.engine.declare(self._space)
        key = self._root + name
        return self._namespace.put(key, seal(seed_of(key), data), if_version)

    def discard(self, names: Iterable[str]) -> None:
        """Remove names that will not be used again."""
        if keys := [self._root + name for name in names]:
            self._namespace.engine.store.discard(keys)

    def _delete(self, name: str) -> None:
        self._namespace.engine.store.delete(self._root + name, ANY)


def thread_prefix(thread_id: str) -> str:
    """Return what the names of a thread's own rows and logs start with."""
    return f"\0{digest(thread_id)}"


def wrap(owner: Owner, data: bytes) -> bytes:
    fields = PLAIN.encode(list(owner[:3]))
    return _FRONT.pack(_MAGIC, owner.life, len(fields)) + fields + data


def unwrap(space: str, data: bytes) -> tuple[Owner | None, bytes]:
    if data.startswith(_MAGIC):
        _, life, size = _FRONT.unpack_from(data)
        end = _FRONT.size + size
        owner = Owner._make([*PLAIN.decode(data[_FRONT.size : end]), life])
        return owner if owner.thread_id else None, data[end:]
    # The second release named the thread in the value itself.
    record: Any = PLAIN.decode(data, None, True) if space == FIRST_PLUGIN_SPACE else None
    thread_id = record.get("thread_id") if type(record) is dict else None
    return Owner(thread_id) if type(thread_id) is str else None, data


def portable(data: bytes) -> bytes:
    """Return a row or a record's header without its life, which holds in one store only."""
    return _MAGIC + ANY_LIFE + data[12:] if data.startswith(_MAGIC) else data


def lives(namespace: Namespace, thread_ids: Sequence[str]) -> list[bytes | None]:
    """Return each thread's life, or None. A damaged one gives `ANY_LIFE`, so no row is lost."""
    try:
        found = RawRows(namespace, LIVES).read(list(map(digest, thread_ids)))
    except CorruptDataError:
        if len(thread_ids) == 1:
            return [ANY_LIFE]
        return [lives(namespace, [thread_id])[0] for thread_id in thread_ids]
    return [item and item.data for item in found]


def begin_life(namespace: Namespace, thread_id: str) -> bytes:
    """Return the thread's life, which starts now if it has none."""
    while (life := lives(namespace, [thread_id])[0]) is None:
        with suppress_lost_race():
            RawRows(namespace, LIVES).write(digest(thread_id), life := os.urandom(8), None)
            break
    return life


def end_life(namespace: Namespace, thread_id: str) -> None:
    RawRows(namespace, LIVES)._delete(digest(thread_id))


class RowLink(NamedTuple):
    name: str
    #: Empty if the link is damaged.
    thread_id: str
    space: str
    #: One name, except in the second release's links.
    rows: list[str]


class RowLinks(RawRows):
    """A namespace's links from threads to the rows that are not named after them."""

    def __init__(self, namespace: Namespace) -> None:
        super().__init__(namespace, INDEXES, "d")

    def add(self, space: str, threads: Mapping[str, str]) -> None:
        """`threads` has each row's thread, by the row's name."""
        if links := self.items(space, threads):
            self._namespace.put_many(links)

    def items(self, space: str, threads: Mapping[str, str]) -> dict[str, bytes]:
        """Return by key what `add` would store."""
        links = {
            self._root + _link_name(thread, space, name): PLAIN.encode([thread, [name], space])
            for name, thread in threads.items()
            if not name.startswith(thread_prefix(thread))
        }
        if links:
            self._namespace.engine.declare(INDEXES)
        return {key: seal(seed_of(key), value) for key, value in links.items()}

    def each(self, thread_id: str | None = None) -> Iterator[RowLink]:
        """Yield one thread's links, or all."""

        def read(name: str) -> list[RowLink]:
            try:
                found = [PLAIN.decode(item.data) for item in self.read([name]) if item]
            except CorruptDataError:
                return [RowLink(name, "", "", [])]
            return [
                RowLink(name, thread, more[0] if rows and more else FIRST_PLUGIN_SPACE, rows)
                for thread, rows, *more in found
            ]

        for links in in_parallel(read, self.names(digest(thread_id)[1:] if thread_id else "")):
            yield from links

    def remove(self, space: str, name: str, owner: Owner) -> None:
        """Remove the link to a row that has been deleted."""
        if owner.life == ANY_LIFE:
            self.tidy(link for link in self.each(owner.thread_id) if name in link.rows)
        elif not name.startswith(thread_prefix(owner.thread_id)):
            link = _link_name(owner.thread_id, space, name)
            self.tidy([RowLink(link, owner.thread_id, space, [name])])

    def tidy(self, links: Iterable[RowLink]) -> None:
        """Take out of these links the rows that have gone, or have passed to another thread."""
        for link in links:
            if link.thread_id and not ((kept := self._owned(link)) and kept == link.rows):
                self.add(link.space, dict.fromkeys(kept, link.thread_id))
                self._delete(link.name)
                # A writer may have just stored one again, and found its link still there.
                self.add(link.space, dict.fromkeys(self._owned(link), link.thread_id))

    def drop(self, links: Collection[RowLink]) -> None:
        list(in_parallel(self._delete, [link.name for link in links]))

    def _owned(self, link: RowLink) -> list[str]:
        rows, owned = Rows(self._namespace, link.space), []
        for name in link.rows:
            owner: Owner | None = Owner(link.thread_id)  # a damaged row keeps its link
            with suppress(CorruptDataError):
                owner = unwrap(link.space, row.data)[0] if (row := rows.stored(name)) else None
            owned += [name] if owner and owner.thread_id == link.thread_id else []
        return owned


def _link_name(thread_id: str, space: str, name: str) -> str:
    return digest(thread_id)[1:] + digest(f"{space}/{name}")
