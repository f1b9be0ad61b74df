"""Where a plugin saves an index of its rows, and learns which rows have changed since.

A folder is the rows whose names agree up to their first slash. Each has an index of its own.
Whoever changes rows leaves a note of their names. The engine does so for a copy, a repair or a
removal, and then drops the saved parts, which may hold what has gone.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import NamedTuple

from statekeep._codec import PLAIN
from statekeep._errors import BackendError, CorruptDataError, suppress_lost_race
from statekeep._runtime import clock
from statekeep._storage.namespace import Namespace
from statekeep._storage.row_ownership import RawRows
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import FIRST_PLUGIN_SPACE, INDEXES, Declared
from statekeep._storage.thread_records import digest
from statekeep_core import ANY, Expected, Retry

# A name is "c", a folder's digest, and one of these.
_HEAD, _PART, _NOTE = "00", "01", "02"
# A note's name ends in one of these.
_BEGUN, _ADDED, _REMOVED = "00", "01", "02"
_ABANDONED_AFTER = 60_000_000


class Head(NamedTuple):
    """Where the current index is. It includes every change whose note has been discarded."""

    #: How the index was built. One of another kind is of no use.
    kind: str
    #: Changes whenever notes may have been discarded.
    stamp: str
    #: The names of the parts that it is saved in, none if a server keeps it, or None if it has
    #: to be built from the rows.
    parts: list[str] | None


class SavedIndex(RawRows):
    """The head, the saved parts and the notes of one folder's index. Get one from `Rows.index`."""

    def head(self) -> tuple[Head | None, Expected]:
        """The head, unless it is missing or damaged, and the condition for replacing it."""
        try:
            [item] = self.read([_HEAD])
        except CorruptDataError:
            return None, ANY
        return (Head(*PLAIN.decode(item.data)), item.version) if item else (None, None)

    def set_head(self, head: Head, if_version: Expected) -> str:
        """Replace the head, and return its version."""
        return self.write(_HEAD, PLAIN.encode(list(head)), if_version)

    def parts(self) -> list[str]:
        """List the stored parts, whether or not the head names them."""
        return self.names(_PART)

    def add_part(self, data: bytes) -> str:
        """Store a part, and return its name for `read` and `discard`."""
        self.write(name := _PART + os.urandom(8).hex(), data)
        return name

    def notes(self) -> dict[str, bool]:
        """Each note, and whether its write is over, so that its rows need be read only once."""
        cutoff = f"{_NOTE}{clock.now() - _ABANDONED_AFTER:014x}"
        return {name: not name.endswith(_BEGUN) or name < cutoff for name in self.names(_NOTE)}

    def noted(self, notes: Sequence[str]) -> list[list[str] | None]:
        """The row names of each note, or None if it has gone."""
        return [item and PLAIN.decode(item.data) for item in self.read(notes)]

    def change(self, names: list[str], write: Callable[[], object], removes: bool) -> None:
        """Call `write` between two notes. The first is for a crash, and the second for readers.

        If `write` returns True, the index has these rows already.
        """
        stem, data = _new_note(), PLAIN.encode(names)
        self.write(stem + _BEGUN, data)
        is_indexed = write() is True
        try:
            if not is_indexed:
                self.write(stem + (_REMOVED if removes else _ADDED), data)
        except BackendError as error:
            error.outcome_unknown = True
            raise
        with suppress(BackendError):
            self.discard([stem + _BEGUN])

    def _drop_parts(self, *, in_memory_too: bool = False) -> None:
        """Remove the saved parts, and stop any save that is under way."""
        parts = self.parts()
        for _ in Retry():
            head, version = self.head()
            parts += (head and head.parts) or ()
            if head and head.parts == []:
                new: Head | None = head  # a server's entries go with their rows
            elif in_memory_too:
                new = Head(head.kind if head else "", os.urandom(8).hex(), None)
            else:
                new = head and head._replace(parts=None)
            with suppress_lost_race():
                if new:
                    self.set_head(new, version)
                break
        self.discard(set(parts))

    def _sweep(self, rows: Sequence[Rows]) -> None:
        """Remove the parts and the notes that may hold anything of a row that has gone."""
        notes, head = self.notes(), self.head()[0]
        if any(not note.endswith(_ADDED) for note in notes):
            over, kept = [note for note in notes if notes[note]], set[str]()
            with suppress(CorruptDataError):  # whoever meets a damaged note builds the index again
                names = sorted({name for each in self.noted(over) for name in each or ()})
                for space in rows:
                    kept.update(name for name, _ in space.each_or_error(names))
                if kept:
                    self.write(_new_note() + _ADDED, PLAIN.encode(sorted(kept)))
            self._drop_parts(in_memory_too=True)
            self.discard(over)
        elif set(self.parts()) - set((head and head.parts) or ()):
            self._drop_parts()


def index_of(namespace: Namespace, space: str, folder: str) -> SavedIndex:
    name = folder if space == FIRST_PLUGIN_SPACE else f"{space}/{folder}"
    return SavedIndex(namespace, INDEXES, "c" + digest(name)[1:])


def change(
    namespace: Namespace, space: Declared, names: Iterable[str], write: Callable[[list[str]], None]
) -> None:
    """Call `write` with each folder's share of these names, and tell that folder's index."""
    for folder, members in groupby(sorted(names), lambda name: name[: name.find("/") + 1]):
        group = list(members)
        if space.is_indexed and folder:
            index = index_of(namespace, space.name, folder[:-1])
            index.change(group, partial(write, group), removes=True)
            index._drop_parts()
        else:
            write(group)


def sweep(namespace: Namespace, spaces: Sequence[Declared]) -> None:
    if rows := [Rows(namespace, space.name) for space in spaces if space.is_indexed]:
        for start in {name[:31] for name in RawRows(namespace, INDEXES, "c").names()}:
            SavedIndex(namespace, INDEXES, "c" + start)._sweep(rows)


def _new_note() -> str:
    return f"{_NOTE}{clock.now():014x}{os.urandom(6).hex()}"
