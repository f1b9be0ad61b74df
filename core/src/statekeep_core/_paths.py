"""Keys as paths, for filesystems and object stores that take 255 bytes between slashes."""

import re

_WIDTH = 200
_KEY = re.compile(r"[0-9a-z]+/[0-9a-z]+")


def key_to_path(key: str) -> str:
    """Cut a key, or the start of one, into short segments.

    Add a suffix that starts with "." to a whole key. Paths then sort as their keys do, and
    no leaf has the name of a folder.
    """
    space, slash, name = key.partition("/")
    if len(name) <= _WIDTH:
        return key
    return space + slash + "/".join(name[at : at + _WIDTH] for at in range(0, len(name), _WIDTH))


def path_to_key(path: str, suffix: str) -> str | None:
    """The key of a path, or None if the path is something else's."""
    space, slash, rest = path.removesuffix(suffix).partition("/")
    key = space + slash + rest.replace("/", "")
    return key if _KEY.fullmatch(key) and key_to_path(key) + suffix == path else None
