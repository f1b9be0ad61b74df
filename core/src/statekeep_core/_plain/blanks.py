"""Blanks, which are stored values that read as absent, and the notes that say where they may be.

A blank gives an absent key a version. Before one is written its key gets a note, so that scans
and sweeps find every blank without reading the other values.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from statekeep_core._contracts import ANY, StoreBackend, scan_all
from statekeep_core._errors import CorruptDataError
from statekeep_core._resend import Resender

BLANK = b"\xf5parts\x00\x9e\x01\x02"
#: A note's name is this, its key's `digest`, the end of its guard and an id. Its data is the key.
NOTES = "parts/z"
_KEY_END = len(NOTES) + 16 + 32
_GUARD_MICROSECONDS = Resender.RECEIPT_SECONDS * 1_000_000


class Notes:
    def __init__(self, store: StoreBackend) -> None:
        self._store = store

    def add(self, key: str, *, guards: bool) -> str:
        """Store a note, and return its name. One that `guards` keeps its key from being removed."""
        end = time.time_ns() // 1000 + _GUARD_MICROSECONDS if guards else 0
        name = f"{NOTES}{digest(key)}{end:014x}{os.urandom(4).hex()}"
        self._store.put(name, key.encode(), ANY)
        return name

    def of(self, keys: Sequence[str]) -> dict[str, list[str]]:
        """Return the names of each key's notes, in one scan. Keys with none are left out."""
        spaces = {key.partition("/")[0] + "/" for key in keys}
        place = keys[0] if len(keys) == 1 else spaces.pop() if len(spaces) == 1 else ""
        found = self._listed(place) if keys else {}
        return {key: names for key in keys if found and (names := found.get(digest(key)))}

    def within(self, place: str) -> dict[str, list[str]]:
        """As `of`, for a key, for a space with its slash, or for the whole store if it is empty."""
        found = {}
        for names in self._listed(place).values():
            with suppress(CorruptDataError):
                if note := next(filter(None, map(self._store.get, names)), None):
                    found[note.data.decode("latin-1")] = names
        return found

    def _listed(self, place: str) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in scan_all(self._store, NOTES + (place and digest(place))):
            found[name[len(NOTES) : _KEY_END]].append(name)
        return found


def is_guarded(notes: Iterable[str], margin: int = 0) -> bool:
    """Whether one of these notes guards its key, or did until `margin` seconds ago."""
    now = f"{time.time_ns() // 1000 - margin * 1_000_000:014x}"
    return any(name[_KEY_END:] > now for name in notes)


def digest(place: str) -> str:
    """Hashes of a key's space and of the key. A space with its slash gives only the first."""
    space, _, name = place.partition("/")
    return xxh3_64_hexdigest(space.encode()) + (name and xxh3_128_hexdigest(place.encode()))
