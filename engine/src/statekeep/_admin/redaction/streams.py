"""Redacting a text that a stream has split across several of a log's values.

The strings that lie at the same path in each value are read as one. Streams that share a log and
a path are told apart by the ids in their values.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from statekeep._admin.redaction.texts import Texts
from statekeep._admin.redaction.values import Path, Redactor


@dataclass
class _Piece:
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
    pieces = [_pieces(texts, value) for value in values]
    streams = defaultdict[Hashable, list[_Piece]](list)
    for own in pieces:
        ids = tuple(p.text for p in own if p.path and str(p.path[-1]).lower().endswith("id"))
        for piece in own:
            streams[piece.path, None].append(piece)
            if ids:
                streams[piece.path, ids].append(piece)
    if joined := sum(_join(texts, stream) for stream in streams.values()):
        redactor.count += joined
        values = [_with(texts, value, own) for value, own in zip(values, pieces, strict=True)]
    return list(map(redactor.value, values))


def _pieces(texts: Texts, value: bytes) -> list[_Piece]:
    found = []

    def note(string: str, path: Path) -> str:
        found.append(_Piece(path, string))
        return string

    _Strings(texts, note).value(value)
    return found


def _with(texts: Texts, value: bytes, pieces: Sequence[_Piece]) -> bytes:
    new = iter(pieces)
    return _Strings(texts, lambda *_: next(new).text).value(value)


def _join(texts: Texts, stream: Sequence[_Piece]) -> int:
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
