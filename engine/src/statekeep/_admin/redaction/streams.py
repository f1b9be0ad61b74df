"""Redacting a text that a stream has split across several of a log's values.

The strings that lie at the same path in each value are read as one. Streams that share a log and
a path are told apart by the ids in their values.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from statekeep._admin.redaction.texts import Texts
from statekeep._admin.redaction.values import Path, Redactor


@dataclass
class Piece:
    path: Path
    text: str


class _Strings(Redactor):
    """Puts each string of a value through a function, and changes nothing else."""

    def __init__(self, texts: Texts, visit: Callable[[str, Path], str]) -> None:
        super().__init__(texts, set())
        self._visit = visit

    def _may_change(self, packed: bytes) -> bool:
        return True

    def _leaf(self, string: str, path: Path) -> str:
        return self._visit(string, path)

    def _replaced(self, string: str, *, is_key: bool = False) -> str:
        return string


def redact_stream(redactor: Redactor, values: Sequence[bytes]) -> list[bytes]:
    """The replacement goes where the text began, and the later pieces lose their share of it."""
    texts = redactor.texts
    pieces = [pieces_of(texts, value) for value in values]
    if joined := sum(join(texts, stream) for stream in streams_in(pieces, tuple)):
        redactor.count += joined
        values = [with_pieces(texts, value, own) for value, own in zip(values, pieces, strict=True)]
    return list(map(redactor.value, values))


def streams_in(
    pieces: Iterable[Sequence[Piece]], place: Callable[[Path], Path | None]
) -> Iterable[list[Piece]]:
    """Group the pieces of several values by the `place` of their paths, if that is not None."""
    streams = defaultdict[Hashable, list[Piece]](list)
    for own in pieces:
        ids = tuple(p.text for p in own if p.path and str(p.path[-1]).lower().endswith("id"))
        for piece in own:
            if (path := place(piece.path)) is not None:
                streams[path, None].append(piece)
                if ids:
                    streams[path, ids].append(piece)
    return streams.values()


def pieces_of(texts: Texts, value: bytes) -> list[Piece]:
    found = []

    def note(string: str, path: Path) -> str:
        found.append(Piece(path, string))
        return string

    _Strings(texts, note).value(value)
    return found


def with_pieces(texts: Texts, value: bytes, pieces: Sequence[Piece]) -> bytes:
    new = iter(pieces)
    return _Strings(texts, lambda *_: next(new).text).value(value)


def join(texts: Texts, stream: Sequence[Piece]) -> int:
    """Replace the occurrences that span pieces, and return how many there were."""
    starts, total = [0, *accumulate(len(piece.text) for piece in stream)], 0
    # From the end, so that the positions of the others stay right.
    for start, end, new in reversed(list(texts.find("".join(piece.text for piece in stream)))):
        first, last = bisect_right(starts, start) - 1, bisect_right(starts, end - 1) - 1
        if first < last:
            total += 1
            stream[last].text = stream[last].text[end - starts[last] :]
            for piece in stream[first + 1 : last]:
                piece.text = ""
            stream[first].text = stream[first].text[: start - starts[first]] + new
    return total
