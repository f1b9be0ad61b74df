"""How memories are stored, so that a program without the search plugin can copy and erase them.

A memory is a row. An index of the rows is derived data, and the plugin's to build. Whoever
writes rows leaves a note of their names, from which an index learns what to read again.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, Final, NamedTuple

from statekeep._codec import PLAIN
from statekeep._errors import BackendError, CorruptDataError, ErasedError, StaleError
from statekeep._limits import utf8
from statekeep._runtime import clock
from statekeep._storage.checksum import seal, seed_of, unseal
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import DECLARATION, MEMORIES, MEMORY_INDEX, Declared
from statekeep_core import ANY, ConflictError, Expected, Item, Retry, in_parallel, scan_all

# An erase takes declared spaces in order of name, so the rows go before what was built from them.
SPACES: Final = (Declared(MEMORIES, ()), Declared(MEMORY_INDEX, ("derived",)))

# In the space of the index, a name starts with one of these and a digest.
_COLLECTION, _LINK = "c", "d"
# After a collection's digest comes one of these.
_HEAD, _PART, _NOTE = "00", "01", "02"
# After a thread's digest comes a link's, or this and a collection's.
_CURSOR = "00"
# A note's name ends in one of these.
_BEGUN, _ADDED, _REMOVED = "00", "01", "02"
_ABANDONED_AFTER = 60_000_000
# With this, a name is cut to its longest, and sorts after all that start as it does.
_LAST = "\U0010ffff" * 100


class Head(NamedTuple):
    """Which index has taken in the notes that are gone."""

    #: How the index was built. One of another kind is of no use.
    kind: str
    #: Changes whenever notes may have been discarded.
    stamp: str
    #: The names of the parts that it is saved in, or None if it has to be built from the rows.
    parts: list[str] | None


class Derived:
    """Checksummed bytes in the space of the index, under names that start with `start`."""

    def __init__(self, namespace: Namespace, start: str) -> None:
        self._namespace = namespace
        self._root = namespace.prefix(MEMORY_INDEX) + start

    def names(self, start: str = "") -> list[str]:
        keys = scan_all(self._namespace.engine.store, self._root + start)
        return [key[len(self._root) :] for key in keys]

    def read(self, names: Sequence[str]) -> list[Item | None]:
        keys = [self._root + name for name in names]
        items = self._namespace.engine.store.get_many(keys) if keys else []
        return [
            item and Item(bytes(unseal(seed_of(key), item.data)), item.version)
            for key, item in zip(keys, items, strict=True)
        ]

    def write(self, name: str, data: bytes, if_version: Expected = ANY) -> str:
        key = self._root + name
        return self._namespace.put(key, seal(seed_of(key), data), if_version)

    def discard(self, names: Iterable[str]) -> None:
        if keys := [self._root + name for name in names]:
            self._namespace.engine.store.discard(keys)

    def delete(self, name: str) -> None:
        self._namespace.engine.store.delete(self._root + name, ANY)


class IndexRows(Derived):
    """One collection's head, the parts of its saved index, and its notes."""

    @classmethod
    def of(cls, namespace: Namespace, collection: str) -> "IndexRows":
        return cls(namespace, _COLLECTION + digest(collection)[1:])

    def head(self) -> tuple[Head | None, Expected]:
        """The head, unless it is missing or damaged, and the condition for replacing it."""
        try:
            [item] = self.read([_HEAD])
        except CorruptDataError:
            return None, ANY
        return (Head(*PLAIN.decode(item.data)), item.version) if item else (None, None)

    def set_head(self, head: Head, if_version: Expected) -> str:
        return self.write(_HEAD, PLAIN.encode(list(head)), if_version)

    def parts(self) -> list[str]:
        return self.names(_PART)

    def add_part(self, data: bytes) -> str:
        self.write(name := _PART + os.urandom(8).hex(), data)
        return name

    def notes(self) -> dict[str, bool]:
        """Each note, and whether its write is over, so that its rows need be read only once."""
        cutoff = f"{_NOTE}{clock.now() - _ABANDONED_AFTER:014x}"
        return {name: not name.endswith(_BEGUN) or name < cutoff for name in self.names(_NOTE)}

    def noted(self, notes: Sequence[str]) -> list[list[str] | None]:
        """The row names of each note, or None if it has gone."""
        return [item and PLAIN.decode(item.data) for item in self.read(notes)]

    def change(self, names: list[str], write: Callable[[], bool | None], removes: bool) -> None:
        """Call `write` between two notes. The first is for a crash, and the second for readers.

        If `write` returns True, the index has these rows already.
        """
        stem, data = f"{_NOTE}{clock.now():014x}{os.urandom(6).hex()}", PLAIN.encode(names)
        self.write(stem + _BEGUN, data)
        is_indexed = write()
        try:
            if not is_indexed:
                self.write(stem + (_REMOVED if removes else _ADDED), data)
        except BackendError as error:
            error.outcome_unknown = True
            raise
        with suppress(BackendError):
            self.discard([stem + _BEGUN])

    def drop_saved(self) -> None:
        """Remove the saved index, which holds words and vectors, and stop any save under way."""
        parts = self.parts()
        for _ in Retry():
            head, version = self.head()
            try:
                if head:
                    self.set_head(head._replace(parts=None if head.parts else head.parts), version)
                    parts += head.parts or ()
                break
            except ErasedError:
                raise
            except ConflictError:
                continue
        self.discard(set(parts))


class Cursor:
    """How far a collection has taken in a thread. It is among the thread's links, and goes too."""

    def __init__(self, namespace: Namespace, collection: str, thread_id: str) -> None:
        self._links = _links_of(namespace, thread_id)
        self._name = _CURSOR + digest(collection)
        self._thread_id = thread_id
        self._version: Expected = None

    def read(self) -> Any:
        """What was written, or None if it is missing or damaged."""
        try:
            [item] = self._links.read([self._name])
        except CorruptDataError:
            self._version = ANY
            return None
        self._version = item.version if item else None
        return PLAIN.decode(item.data)[2] if item else None

    def write(self, value: Any) -> None:
        """Replace what `read` gave. If another writer got in between, drop both."""
        try:
            self._links.write(self._name, PLAIN.encode([self._thread_id, [], value]), self._version)
        except ErasedError:
            raise
        except ConflictError:
            self.drop()

    def drop(self) -> None:
        self._links.delete(self._name)


def digest(text: str) -> str:
    return hashlib.blake2b(utf8(text, "name"), digest_size=16).hexdigest()


def declare(namespace: Namespace) -> None:
    for space in SPACES:
        namespace.engine.declare(space)


def are_declared(namespace: Namespace) -> bool:
    """As of the last time that the marker was read."""
    engine = namespace.engine
    if is_declared := DECLARATION + MEMORIES in engine.marker.details:
        engine.spaces.setdefault(MEMORIES, SPACES[0].space)
    return is_declared


def write_linked(
    namespace: Namespace, threads: Mapping[str, str | None], write: Callable[[], object]
) -> None:
    """Call `write`, and link each thread to the names of its rows, so that an erase finds them."""
    owned = sorted((thread, name) for name, thread in threads.items() if thread is not None)
    links = {}
    for thread, pairs in groupby(owned, lambda pair: pair[0]):
        data = PLAIN.encode([thread, [name for _, name in pairs]])
        links[digest(thread)[1:] + digest(data.hex())] = data
    for name, data in links.items():
        Derived(namespace, _LINK).write(name, data)
    write()
    # An erase in between would have found no rows, and taken the links.
    for name, data in links.items():
        Derived(namespace, _LINK).write(name, data)


def write_copy(namespace: Namespace, name: str, data: bytes, write: Callable[[], object]) -> None:
    """Call `write`, which stores a row that comes from a copy or a backup."""
    declare(namespace)
    threads = {name: (thread_id := _thread_of(data))}
    _change(namespace, [name], lambda: write_linked(namespace, threads, write), removes=True)
    if thread_id is not None:
        Cursor(namespace, re.split("[/:]", name)[0], thread_id).drop()


def linked(namespace: Namespace, thread_id: str) -> dict[str, list[str]]:
    """Each of a thread's links that is not damaged, with the names of its rows."""
    links = _links_of(namespace, thread_id)

    def names_in(link: str) -> list[str]:
        with suppress(CorruptDataError):
            return [n for item in links.read([link]) if item for n in PLAIN.decode(item.data)[1]]
        return []

    found = links.names()
    return dict(zip(found, in_parallel(names_in, found), strict=True))


def unlink(namespace: Namespace, thread_id: str, gone: set[str]) -> None:
    """Take rows that are gone out of a thread's links, whose own names are hashes of theirs."""
    for link, names in linked(namespace, thread_id).items():
        if not gone.isdisjoint(names):
            write_linked(namespace, dict.fromkeys(set(names) - gone, thread_id), lambda: None)
            _links_of(namespace, thread_id).delete(link)


def remove_thread(namespace: Namespace, thread_id: str) -> None:
    """Delete the memories that came from a thread, and each saved index that has them."""
    if not are_declared(namespace):
        return
    rows, links = Rows(namespace, MEMORIES), _links_of(namespace, thread_id)
    found = links.names()
    try:
        names = {n for item in links.read(found) if item for n in PLAIN.decode(item.data)[1]}
        is_linked = True
    except CorruptDataError:
        names, is_linked = set(namespace.names(MEMORIES)), False

    def remove(name: str) -> None:
        key = namespace.key(MEMORIES, name)
        try:
            if (row := rows.stored(name)) and _thread_of(row.data) == thread_id:
                namespace.engine.store.delete(key, row.version)
        except CorruptDataError:
            if is_linked:
                namespace.engine.store.delete(key, ANY)
        except ConflictError:
            raise StaleError from None

    def remove_all(group: list[str]) -> None:
        list(in_parallel(lambda name: rows.contend(name, lambda: remove(name)), group))

    for collection, members in groupby(sorted(names), _collection_of):
        group = list(members)
        _change(namespace, group, lambda: remove_all(group), removes=True)  # noqa: B023
        if collection:
            IndexRows.of(namespace, collection).drop_saved()
    for link in found:
        links.delete(link)


def remove_damaged(namespace: Namespace, name: str, remove: Callable[[], object]) -> None:
    _change(namespace, [name], remove, removes=True)


def linked_thread(namespace: Namespace, name: str) -> str | None:
    """The thread that a row came from, for when the row itself cannot say."""
    links = Derived(namespace, _LINK)
    for link in links.names():
        with suppress(CorruptDataError):
            for item in filter(None, links.read([link])):
                thread_id, names = PLAIN.decode(item.data)[:2]
                if name in names:
                    return str(thread_id)
    return None


def sweep(namespace: Namespace) -> int:
    """Free expired memories, and each saved index that has words of a memory that is gone."""
    if not are_declared(namespace):
        return 0
    freed = Rows(namespace, MEMORIES).sweep()
    names = Derived(namespace, _COLLECTION).names()
    for start, group in groupby(names, lambda name: name[:31]):
        own = [name[31:] for name in group]
        index = IndexRows(namespace, _COLLECTION + start)
        head = index.head()[0]
        strays = {name for name in own if name.startswith(_PART)} - set((head and head.parts) or ())
        if freed or strays or any(n.startswith(_NOTE) and not n.endswith(_ADDED) for n in own):
            index.drop_saved()
    return freed


def collections(namespace: Namespace) -> Iterator[str]:
    """The collections that have a row, at one request for each."""
    after = None
    while name := next(namespace.names(MEMORIES, after=after, page=1), None):
        if collection := _collection_of(name):
            yield collection
        after = f"{collection}/{_LAST}" if collection else f"{name.partition(':')[0]}:{_LAST}"


def _change(
    namespace: Namespace, names: list[str], write: Callable[[], object], *, removes: bool
) -> None:
    if collection := _collection_of(names[0]):

        def unindexed() -> None:
            write()

        IndexRows.of(namespace, collection).change(names, unindexed, removes)
    else:
        write()


def _links_of(namespace: Namespace, thread_id: str) -> Derived:
    return Derived(namespace, _LINK + digest(thread_id)[1:])


def _collection_of(name: str) -> str:
    """A memory is named `collection/key`. A row that is not to be indexed has no slash."""
    return name.partition("/")[0] if "/" in name else ""


def _thread_of(data: bytes) -> str | None:
    record: Any = PLAIN.decode(data, None, True)
    thread_id = record.get("thread_id") if type(record) is dict else None
    return thread_id if type(thread_id) is str else None
