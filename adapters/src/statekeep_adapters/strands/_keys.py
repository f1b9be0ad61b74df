"""Strands' keys, and where in a thread each is stored."""

import re
from typing import NamedTuple

from strands.types.exceptions import StorageError

# Strands files snapshots under the first, and what it moves out of the context under the second.
_ROOTS = ("session", "context")
_SESSION_KEY = re.compile(
    rf"(?P<outer>.*?/)??(?P<root>(?:{'|'.join(_ROOTS)})/)?(?P<session>[^/]+)/"
    r"(?P<rest>scopes/(?:agent|multiAgent)/.*)",
    re.DOTALL,
)
HISTORY = "/immutable_history/"
_LATEST = "snapshot_latest.json"


class Place(NamedTuple):
    """Where a session's key is. Without a checkpoint id, its value is the track's latest."""

    thread_id: str
    track: str
    checkpoint_id: str | None

    @property
    def is_archived(self) -> bool:
        """Whether it holds something that was moved out of the context, and so is no snapshot."""
        return self.track.startswith("context/")

    @property
    def latest(self) -> "Place":
        """For an immutable snapshot, the place of its agent's latest. Otherwise this place."""
        if self.checkpoint_id is None:
            return self
        return Place(self.thread_id, f"{self.track.removesuffix(HISTORY)}/{_LATEST}", None)


def normalize_prefix(prefix: str) -> str:
    """As Strands' own storages do."""
    *folders, last = prefix.split("/")
    if "\\" in prefix or ".." in (*folders, last):
        raise StorageError(f"A storage key cannot hold a backslash or a '..' segment: {prefix!r}")
    return "/".join([*filter(None, folders), last])


def normalize_key(key: str) -> str:
    if not (normal := normalize_prefix(key).rstrip("/")):
        raise StorageError("A storage key cannot be empty.")
    return normal


def place_of(key: str) -> Place | None:
    if not (match := _SESSION_KEY.fullmatch(key)):
        return None
    outer, root, session, rest = match.groups("")
    folder, history, name = rest.partition(HISTORY)
    return Place(outer + session, root + folder + history, name or None)


def stem_of(thread_id: str, track: str) -> str:
    """The key that `place_of` took apart, without its checkpoint id."""
    outer, slash, session = thread_id.rpartition("/")
    root, scopes, rest = track.partition("scopes/")
    return f"{outer}{slash}{root}{session}/{scopes}{rest}"


def thread_prefixes(prefix: str) -> set[str]:
    """The id of each thread that has a key with this prefix starts with one of these."""
    parts = prefix.split("/")[:-1]
    if parts[-1:] == ["scopes"]:
        parts.pop()
    rootless = (parts[:at] + parts[at + 1 :] for at, part in enumerate(parts) if part in _ROOTS)
    return set(map("/".join, [parts, *rootless]))
