"""The user's embedder: calling it in batches, checking what it gives, and recognising its model."""

import asyncio
import inspect
import threading
import weakref
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statekeep import ConfigError
from statekeep.backend import PerProcess

Vectors = NDArray[np.float32]

#: The event loop of the async call under way. An async client may work on no other.
callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("loop", default=None)

MOST_DIMS = 16_000
_PROBE = "Which model turns this sentence into numbers?"


class Embedder:
    def __init__(self, embed: Any) -> None:
        self.given = embed
        self._documents: Callable[[list[str]], Any] = getattr(embed, "embed_documents", embed)
        self._query: Callable[[str], Any] | None = getattr(embed, "embed_query", None)
        names = (getattr(embed, attribute, None) for attribute in ("model", "model_name"))
        self.name: str | None = next((name for name in names if type(name) is str), None)
        self._probe: bytes | None = None
        self._loop = PerProcess(_OwnLoop)

    def documents(self, texts: Sequence[str], batch_size: int) -> Vectors:
        batches = [list(texts[i : i + batch_size]) for i in range(0, len(texts), batch_size)]
        found = [_checked(self._wait(self._documents(batch)), len(batch)) for batch in batches]
        if len({vectors.shape[1] for vectors in found}) > 1:
            raise ConfigError("The embedder gave vectors of several sizes.")
        return np.concatenate(found)

    def query(self, text: str) -> Vectors:
        if self._query is None:
            return self.documents([text], 1)
        return _checked([self._wait(self._query(text))], 1)

    def probe(self) -> bytes:
        """The vector of one fixed sentence, which tells models apart if they have no name."""
        if self._probe is None:
            try:
                self._probe = self.documents([_PROBE], 1).tobytes()
            except LookupError:
                self._probe = b""  # a table of vectors that were worked out beforehand
        return self._probe

    def _wait(self, result: Any) -> Any:
        if not inspect.isawaitable(result):
            return result
        loop = callers_loop.get()
        if loop is None or not loop.is_running() or loop is _running_loop():
            loop = self._loop.get().loop
        future = asyncio.run_coroutine_threadsafe(_awaited(result), loop)
        try:
            # The caller's loop may stop with the call unfinished.
            while not future.done():
                if loop.is_closed():
                    raise ConfigError("The event loop was closed while the embedder ran on it.")
                try:
                    future.exception(timeout=1)
                except TimeoutError:
                    continue
            return future.result()
        finally:
            if not loop.is_closed():
                future.cancel()


class _OwnLoop:
    """One loop for all sync calls, since a client keeps its connections from call to call."""

    def __init__(self) -> None:
        self.loop = loop = asyncio.new_event_loop()
        threading.Thread(target=_serve, args=(loop,), name="statekeep", daemon=True).start()
        weakref.finalize(self, loop.call_soon_threadsafe, loop.stop).atexit = False


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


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
