"""What the names in a store's folders mean, and listing its keys in order."""

import heapq
import os
import re
from collections.abc import Callable, Iterator
from itertools import chain, groupby, islice

#: The most characters of a key that one file or folder has in its name.
WIDTH = 200
#: The groups of the space `keys` are in `keys.groups`.
GROUPS = ".groups"

_SPACE = re.compile(r"([0-9a-z]+)(?:\.groups)?")
FILE = re.compile(r"([0-9a-z]{1,200})\.(?:value|log)")
GROUP = re.compile(r"([0-9a-z]{1,200})-[0-9a-f]{6}")
# Format 1 cuts a long name into folders of 200 characters.
FOLDER = re.compile(rf"{GROUP.pattern}|[0-9a-z]{{200}}")

_Read = Callable[[str], list[str]]


def names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def label(name: str) -> str:
    """The part of a key that a file or folder has in its name."""
    return name.partition(".")[0].partition("-")[0]


def spaces(root: str) -> list[str]:
    return sorted({found[1] for found in map(_SPACE.fullmatch, names(root)) if found})


def scan(
    root: str, suffix: str, prefix: str, after: str, limit: int | None, read: _Read = names
) -> list[str]:
    def keys_of(space: str) -> Iterator[str]:
        # An upgrade moves files from the first to the second, so one may be seen twice.
        folders = [f"{root}/{space}", f"{root}/{space}{GROUPS}"]
        return (key for key, _ in groupby(walk(folders, f"{space}/", suffix, prefix, after, read)))

    space, slash, _ = prefix.partition("/")
    every = [space] if slash else spaces(root)
    wanted = (each for each in every if _may_hold(f"{each}/", prefix, after))
    return list(islice(chain.from_iterable(map(keys_of, wanted)), limit))


def scan_twice(root: str, suffix: str, prefix: str, after: str, limit: int | None) -> list[str]:
    """`scan`, and if a folder changed meanwhile, also the keys of a second one.

    An index entry may be put in a folder that was read already, and the entry that it replaces
    removed from one that was not. The first scan then has neither, and the second has the new one.
    """
    listed: dict[str, list[str]] = {}
    keys = scan(root, suffix, prefix, after, limit, lambda at: listed.setdefault(at, names(at)))
    if all(names(folder) == found for folder, found in listed.items()):
        return keys
    return sorted({*keys, *scan(root, suffix, prefix, after, limit)})[:limit]


def walk(
    folders: list[str],
    start: str,
    suffix: str,
    prefix: str = "",
    after: str = "",
    read: _Read = names,
) -> Iterator[str]:
    """The keys below `folders` in order. A folder is read only once its keys could come next."""
    # A key and "", or what a folder's keys start with and that folder.
    waiting = [(start, folder) for folder in sorted(folders)]
    while waiting:
        start, folder = heapq.heappop(waiting)
        if not folder:
            yield start
            continue
        for name in read(folder):
            if name.endswith(suffix):
                key = start + name[: -len(suffix)]
                if key.startswith(prefix) and key > after and FILE.fullmatch(name):
                    heapq.heappush(waiting, (key, ""))
            elif FOLDER.fullmatch(name) and _may_hold(below := start + label(name), prefix, after):
                heapq.heappush(waiting, (below, f"{folder}/{name}"))


def _may_hold(start: str, prefix: str, after: str) -> bool:
    return start >= after[: len(start)] and start.startswith(prefix[: len(start)])
