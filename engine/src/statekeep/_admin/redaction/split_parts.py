"""Redacting a text that a stream has split across the `parts` of one message in a thread's states.

The earlier checkpoints end within the text, and an attachment may hold each part on its own.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from statekeep._admin.redaction.streams import Piece, join, pieces_of, streams_in, with_pieces
from statekeep._admin.redaction.texts import Texts
from statekeep._admin.redaction.values import Path

_PARTS = b"\xa5parts"


class _Split(NamedTuple):
    """The texts of a list's parts at its longest, and what they become."""

    old: list[str]
    new: list[str]
    occurrences: int


class SplitParts:
    def __init__(self, texts: Texts, oldest_first: Iterable[bytes]) -> None:
        self._texts = texts
        self._known = defaultdict[Path, list[_Split]](list)
        for state in oldest_first:
            for path, parts in _lists(self._pieces(state)).items():
                old = [part.text for part in parts]
                if old[1:] and not self._new(path, old) and (count := join(texts, parts)):
                    others = [s for s in self._known[path] if s.old != old[: len(s.old)]]
                    self._known[path] = [*others, _Split(old, [p.text for p in parts], count)]
        #: How many occurrences were split.
        self.count = sum(split.occurrences for each in self._known.values() for split in each)

    def state(self, state: bytes) -> bytes:
        pieces = self._pieces(state) if self.count else []
        for path, parts in _lists(pieces).items():
            for part, text in zip(parts, self._new(path, [p.text for p in parts]), strict=False):
                part.text = text
        return with_pieces(self._texts, state, pieces) if pieces else state

    def attachments(self, values: Sequence[bytes]) -> list[bytes]:
        """`values` are all that are attached, oldest first."""
        pieces = [self._pieces(value) if self.count else [] for value in values]
        for stream in streams_in(pieces, _list_of):
            join(self._texts, stream)
        pairs = zip(values, pieces, strict=True)
        return [with_pieces(self._texts, value, own) if own else value for value, own in pairs]

    def _pieces(self, value: bytes) -> list[Piece]:
        return pieces_of(self._texts, value) if _PARTS in value else []

    def _new(self, path: Path, texts: list[str]) -> list[str]:
        known = self._known.get(path, ())
        return next((new for old, new, _ in known if old[: len(texts)] == texts), [])


def _list_of(path: Path) -> Path | None:
    """For the text of a part, the path of the list that has the part."""
    return path[:-2] if path[-3::2] == ("parts", "text") else None


def _lists(pieces: Iterable[Piece]) -> dict[Path, list[Piece]]:
    found = defaultdict[Path, list[Piece]](list)
    for piece in pieces:
        if path := _list_of(piece.path):
            found[path].append(piece)
    return found
