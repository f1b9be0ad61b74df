"""What a collection records of itself: its language, and the model that made its vectors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest

from statekeep import ConfigError
from statekeep.adapter import Retry
from statekeep_search._words import DEFAULT_LANGUAGE

if TYPE_CHECKING:
    from statekeep._api.memories import Shelf

# One model gives nearly the same vector on other hardware, and two models give unrelated ones.
_SAME_MODEL = 0.95


class Model(NamedTuple):
    dims: int
    name: str | None
    #: If it has no name, its vector for a fixed sentence.
    probe: bytes

    @property
    def tag(self) -> str:
        """What a memory says of its vectors. The probe's signs are steadier than its digits."""
        signs = np.frombuffer(self.probe, "<f4")[:64] > 0
        return xxh3_64_hexdigest(ascii((self.dims, self.name, signs.tolist())).encode())

    def __str__(self) -> str:
        name = f"the model {self.name!r}" if self.name else "a model without a name"
        return f"{name}, with {self.dims} dimensions"

    def is_same(self, other: Model) -> bool:
        if (self.dims, self.name) != (other.dims, other.name):
            return False
        if len(self.probe) != len(other.probe) or self.probe == other.probe:
            return True
        ours, theirs = np.frombuffer(self.probe, "<f4"), np.frombuffer(other.probe, "<f4")
        return bool(ours @ theirs >= _SAME_MODEL)


class Settings(NamedTuple):
    language: str = DEFAULT_LANGUAGE
    model: Model | None = None
    #: Whether a `reembed` has begun and not ended.
    is_reembedding: bool = False

    @property
    def tag(self) -> str:
        return self.model.tag if self.model else ""

    def with_model(self, model: Model, collection: str) -> Settings:
        if self.model is None:
            return self._replace(model=model)
        if self.model.is_same(model):
            return self
        given = "another model of that size" if str(model) == str(self.model) else model
        raise ConfigError(
            f"The memories in {collection!r} were embedded by {self.model}, but this embedder is "
            f"{given}. Use the first, or call reembed() to embed everything again."
        )


def update(shelf: Shelf, collection: str, change: Callable[[Settings], Settings]) -> Settings:
    """Read the settings, and store what `change` makes of them if that differs."""
    name, retry = f"{collection}:settings", Retry()
    while True:
        old = Settings()
        if row := shelf.read([name]).get(name):
            model = row.record["model"] and Model(*row.record["model"])
            old = Settings(row.record["language"], model, row.record["is_reembedding"])
        if (new := change(old)) == old:
            return new
        shelf.check(writing=True)
        if shelf.replace(name, new._asdict() | {"model": new.model and list(new.model)}, row):
            return new
        retry.after_conflict()
