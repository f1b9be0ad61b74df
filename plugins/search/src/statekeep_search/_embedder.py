"""The user's embedder: calling it in batches, checking what it gives, and recognising its model."""

import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statekeep import ConfigError
from statekeep_search._loops import Loops, free_caller

Vectors = NDArray[np.float32]

MOST_DIMS = 16_000
PROBE = "Which model turns this sentence into numbers?"
# In bytes of UTF-8. A token has at least one, and OpenAI's models take 8,191 for a text.
_PIECE_BYTES, _BATCH_BYTES = 8000, 64_000

# By the ids of an embedder that is still alive. Many cannot be hashed.
_probes: dict[tuple[int, int], tuple[object, bytes]] = {}


class Embedder:
    def __init__(self, embed: Any, loops: Callable[[], Loops]) -> None:
        self._given = embed
        self._loops = loops
        names = (getattr(embed, attribute, None) for attribute in ("model", "model_name"))
        self.name: str | None = next((name for name in names if type(name) is str), None)
        self._probe: bytes | None = None

    def documents(self, texts: Sequence[str], batch_size: int) -> Vectors:
        """A vector for each text, which must be no longer than those of `pieces`."""
        embed = self._method("embed_documents") or self._given
        batches = _batches(texts, batch_size)
        found = [_checked(self._wait(embed(list(batch))), len(batch)) for batch in batches]
        if len({vectors.shape[1] for vectors in found}) > 1:
            raise ConfigError("The embedder gave vectors of several sizes.")
        return np.concatenate(found)

    def query(self, text: str) -> Vectors:
        """The vector of a query, or of its start if it is long."""
        text = next(_split(text))
        if (embed := self._method("embed_query")) is None:
            return self.documents([text], 1)
        return _checked([self._wait(embed(text))], 1)

    def probe(self) -> bytes:
        """The vector of one fixed sentence, which tells models apart."""
        # A bound method is a new object each time.
        owner = getattr(self._given, "__self__", self._given)
        key = id(owner), id(getattr(self._given, "__func__", None))
        if self._probe is None and (known := _probes.get(key)):
            self._probe = known[1]
        if self._probe is None:
            try:
                self._probe = self.documents([PROBE], 1).tobytes()
            except LookupError:
                self._probe = b""  # a table of vectors that were worked out beforehand
            forget = _probes.pop
            with suppress(TypeError):  # it takes no weak reference
                _probes[key] = weakref.ref(owner, lambda _: forget(key, None)), self._probe
        return self._probe

    def _method(self, name: str) -> Any:
        """An async call takes the async method of a LangChain `Embeddings`, as LangGraph does."""
        twin = getattr(self._given, f"a{name}", None) if free_caller() else None
        return twin or getattr(self._given, name, None)

    def _wait(self, result: Any) -> Any:
        return self._loops().wait(result) if inspect.isawaitable(result) else result


def pieces(texts: Iterable[str]) -> list[str]:
    """The texts, with each long one cut into pieces that a model takes."""
    return [piece for text in texts for piece in _split(text)]


def _split(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        piece = text[start : start + _PIECE_BYTES]
        while (size := _size(piece)) > _PIECE_BYTES:
            piece = piece[: len(piece) * _PIECE_BYTES // size]
        if start + len(piece) < len(text):
            half = len(piece) // 2
            piece = piece[: max(piece.rfind(" ", half), piece.rfind("\n", half)) + 1 or None]
        start += len(piece)
        if piece.strip():
            yield piece


def _batches(texts: Sequence[str], most: int) -> Iterator[list[str]]:
    batch: list[str] = []
    total = 0
    for text in texts:
        if (total := total + _size(text)) > _BATCH_BYTES or len(batch) == most:
            yield batch
            batch, total = [], _size(text)
        batch.append(text)
    yield batch


def _size(text: str) -> int:
    return len(text.encode("utf-8", "surrogatepass"))


def _checked(given: Any, count: int) -> Vectors:
    """Scaled to length 1, so that an inner product is a cosine."""
    try:
        rows = given if hasattr(given, "__len__") else list(given)
        vectors = np.asarray(rows, np.float64)
    except (TypeError, ValueError):
        vectors = np.empty(0)
    if vectors.ndim != 2 or not vectors.shape[1]:
        raise ConfigError(
            "The embedder must give a list of numbers for each text, all of one size."
        )
    if len(vectors) != count:
        raise ConfigError(f"The embedder gave {len(vectors)} vectors for {count} texts.")
    if vectors.shape[1] > MOST_DIMS:
        raise ConfigError(f"A vector may have at most {MOST_DIMS:,} dimensions.")
    if not np.isfinite(vectors).all():
        raise ConfigError("The embedder gave a vector with NaN or infinity in it.")
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    unit: Vectors = (vectors / np.where(lengths, lengths, 1)).astype("<f4")
    return unit
