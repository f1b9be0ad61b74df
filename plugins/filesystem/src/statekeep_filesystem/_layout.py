"""Which folder a key's file is in. Folders are kept small, so that a scan reads little.

A file starts out in its space's folder, the top. When a folder is full, new keys go into groups:
folders that are named for the next characters of their keys, and that can have groups in turn. A
file stays where it was made, except that an upgrade moves it from the top into a group.

So a key may be in any group whose path spells the start of its name, and to say that a key is
missing, a process must know all those groups. It remembers the ones that it has listed, and
relies on these rules:

- A group is announced, by changing the size of the stamp file, before anything is put in it.
- A group's name ends in random digits, so a group that was removed never comes back.
"""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from io import FileIO
from itertools import accumulate, islice
from typing import NamedTuple

from statekeep_core import key_to_path
from statekeep_filesystem._listing import FILE, FOLDER, GROUP, GROUPS, WIDTH, label, names
from statekeep_filesystem._locks import holding
from statekeep_filesystem._modes import Modes

#: With this many entries, a folder is full.
CAPACITY = 128
# A process counts a folder's entries again after it has added this many.
_ROOM = 32
# Enough for each hex digit to get a group, beside a few names that are unlike the rest.
_BRANCHES = 18
# About the most memory for what a process remembers of groups, and again for their room.
_REMEMBERED_BYTES = 4_000_000
_LARGEST_STAMP = 1 << 16

# For each length of label, shortest first, the names of a folder's groups by label.
_Groups = list[tuple[int, dict[str, str]]]
# The stamp file's size, time and inode. An odd size means that an upgrade is moving files.
_Stamp = tuple[int, ...]


class _View(NamedTuple):
    """The groups of some folders, as they were listed while the stamp was this one, or later."""

    stamp: _Stamp | None
    groups: dict[str, _Groups]


class Layout:
    def __init__(self, root: str, locks: str, flush: Callable[[str], object], modes: Modes) -> None:
        self._root = root
        self._lock = f"{locks}/groups"
        self._flush = flush
        self._modes = modes
        self._stamp_file = f"{root}/statekeep.stamp"
        self._view = _View(None, {})
        # By folder: how many more files this process may add before it counts them again.
        self._room: dict[str, int] = {}

    def top_path(self, key: str, suffix: str) -> str:
        return f"{self._root}/{key_to_path(key)}{suffix}"

    def paths(self, key: str, suffix: str) -> Iterator[str]:
        """Where to look for a key's file, likeliest first. If it is at none, the key is missing."""
        view = self._view
        yield from self._in_groups(view, key, suffix)
        yield self.top_path(key, suffix)
        now = self._look()
        if now.stamp != view.stamp or (now.stamp and now.stamp[0] % 2):
            yield from self._in_groups(now, key, suffix)

    def place(self, key: str, suffix: str, *, may_use_top: bool = True) -> str:
        """The path for a new file. Its folder may be removed at any time: then call `forget`."""
        space, _, name = key.partition("/")
        top = f"{self._root}/{space}"
        while True:
            parent, rest = min(
                self._along(self._view, top + GROUPS, name), key=lambda at: len(at[1])
            )
            folder = top if rest == name else parent
            if folder == top:
                has_room = may_use_top and self._take_room(top, parent)
            else:
                has_room = self._take_room(folder)
            if len(rest) == 1 or (has_room and len(rest) <= WIDTH):
                return f"{folder}/{rest}{suffix}"
            start = rest[:WIDTH] if has_room else _new_label(rest, {folder, parent})
            holding(self._lock, partial(self._add_group, parent, rest, start), self._modes)

    def folders(self, place: str) -> list[str]:
        """The folders that a key, or a space with its slash, could use. Parents come first."""
        space, _, name = place.partition("/")
        top = f"{self._root}/{space}"
        if name:
            *cuts, _ = key_to_path(place).split("/")
            groups = self._along(_View(None, {}), top + GROUPS, name)
            return [*accumulate(cuts[1:], "{}/{}".format, initial=top), *(at for at, _ in groups)]
        folders = [top, top + GROUPS]
        for folder in folders:
            folders.extend([f"{folder}/{each}" for each in names(folder) if FOLDER.fullmatch(each)])
        return folders

    def forget(self) -> None:
        self._view = self._view._replace(groups={})

    def set_moving(self, is_moving: bool) -> None:
        """Tell every process whether files are being moved, so that it looks twice for a key."""
        holding(self._lock, partial(self._change_stamp, is_moving), self._modes)
        self._look()

    def _in_groups(self, view: _View, key: str, suffix: str) -> list[str]:
        space, _, name = key.partition("/")
        along = self._along(view, f"{self._root}/{space}{GROUPS}", name)
        return [f"{group}/{rest}{suffix}" for group, rest in along[:0:-1] if len(rest) <= WIDTH]

    def _along(self, view: _View, parent: str, name: str) -> list[tuple[str, str]]:
        """`parent` and each group below it that could hold `name`, with the rest of the name."""
        along = [(parent, name)]
        for folder, rest in along:
            if (groups := view.groups.get(folder)) is None:
                if _is_too_much(len(view.groups), folder):
                    self.forget()
                # What `_announce` has stored meanwhile is newer.
                groups = view.groups.setdefault(folder, _list_groups(folder))
            for length, by_label in groups:
                if (group := by_label.get(rest[:length])) and length < len(rest):
                    along.append((f"{folder}/{group}", rest[length:]))
        return along

    def _take_room(self, folder: str, groups_of_top: str = "") -> bool:
        if (room := self._room.get(folder, 0)) <= 0:
            count = len(_sample(folder)) + (len(_sample(groups_of_top)) if groups_of_top else 0)
            if count >= CAPACITY:
                return False
            if not count and not groups_of_top:
                # An empty group's maker may have died before announcing it.
                holding(self._lock, partial(self._announce, os.path.dirname(folder)), self._modes)
            room = _ROOM
        if _is_too_much(len(self._room), folder):
            self._room.clear()
        self._room[folder] = room - 1
        return True

    def _add_group(self, parent: str, rest: str, start: str) -> None:
        if len(self._along(_View(None, {}), parent, rest)) > 1:
            self.forget()  # another writer was first
            return
        group = f"{parent}/{start}-{os.urandom(3).hex()}"
        if parent.endswith(GROUPS):
            with suppress(FileExistsError):
                os.mkdir(parent, self._modes.folder)
        try:
            os.mkdir(group, self._modes.folder)
        except FileNotFoundError:
            if os.path.islink(parent):
                raise
            self.forget()
            return
        self._announce(parent)
        self._room[group] = _ROOM

    def _announce(self, parent: str) -> None:
        """Make the groups in `parent` durable, and known to all. Call this under the lock."""
        self._flush(parent)
        if parent.endswith(GROUPS):
            self._flush(self._root)
        view = self._look()
        view.groups[parent] = _list_groups(parent)
        self._change_stamp()
        self._view = view._replace(stamp=self._stamp())

    def _change_stamp(self, is_moving: bool | None = None) -> None:
        with FileIO(self._stamp_file, "a", opener=self._modes.opener) as file:
            count, was_moving = divmod(file.tell(), 2)
            odd = was_moving if is_moving is None else is_moving
            file.truncate((2 * count + 2) % _LARGEST_STAMP + odd)

    def _stamp(self) -> _Stamp:
        try:
            found = os.stat(self._stamp_file)
        except FileNotFoundError:
            return ()
        return found.st_size, found.st_mtime_ns, found.st_ino

    def _look(self) -> _View:
        """The view, which starts afresh if the stamp has changed."""
        view, stamp = self._view, self._stamp()
        if stamp != view.stamp:
            view = self._view = _View(stamp, {})
        return view


def _is_too_much(folders: int, typical_path: str) -> bool:
    return folders * (len(typical_path) + 200) > _REMEMBERED_BYTES


def _list_groups(folder: str) -> _Groups:
    by_length: dict[int, dict[str, str]] = {}
    for name in names(folder):
        if "-" in name and (found := GROUP.fullmatch(name)):
            by_length.setdefault(len(found[1]), {})[found[1]] = name
    return sorted(by_length.items())


def _sample(folder: str) -> list[str]:
    """A folder's entries. Until an upgrade is done there may be millions, so this stops early."""
    try:
        with os.scandir(folder) as entries:
            listed = [entry.name for entry in islice(entries, 4 * CAPACITY)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [name for name in listed if FILE.fullmatch(name) or FOLDER.fullmatch(name)]


def _new_label(rest: str, folders: set[str]) -> str:
    """The longest start of `rest` at which the entries of `folders` still have few branches.

    So a prefix that most names share takes one level, however long it is.
    """
    labels = [rest, *(label(name) for folder in folders for name in _sample(folder))]
    lengths = range(1, min(len(rest), WIDTH + 1))
    few = bisect_right(lengths, _BRANCHES, key=lambda n: len({each[:n] for each in labels}))
    return rest[: max(few, 1)]
