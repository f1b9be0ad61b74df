"""What a collection records of itself: its language, and the model that made its vectors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest

from statekeep import ConfigError
from statekeep_search._memory_rows import MemoryRows
from statekeep_search._words import DEFAULT_LANGUAGE

# One model gives nearly the same vector on other hardware, and two models give unrelated ones.
_SAME_MODEL = 0.95


class Model(NamedTuple):
    dims: int
    name: str | None
    #: Its vector for a fixed sentence, or nothing if the program vouched for its name.
    probe: bytes
    #: What a memory says of its vectors.
    tag: str

    @classmethod
    def of(cls, dims: int, name: str | None, probe: bytes, tag: str = "") -> Model:
        # The probe's signs are steadier than its digits.
        signs = np.frombuffer(probe, "<f4")[:64] > 0
        tag = tag or xxh3_64_hexdigest(ascii((dims, name, signs.tolist())).encode())
        return cls(dims, name, probe, tag)

    def __str__(self) -> str:
        name = f"the model {self.name!r}" if self.name else "a model without a name"
        return f"{name}, with {self.dims} dimensions"

    def is_same(self, other: Model) -> bool:
        if (self.dims, self.name) != (other.dims, other.name):
            return False
        return not (self.probe and other.probe) or are_alike(self.probe, other.probe)

    def replacing(self, old: Model | None) -> Model:
        """This model, with a tag that no vector of `old` has."""
        if old is None or old.tag != self.tag:
            return self
        return self._replace(tag=xxh3_64_hexdigest(self.tag.encode() + self.probe))


def are_alike(one: bytes, other: bytes) -> bool:
    """Whether two vectors of one text came from one model."""
    cosine = np.frombuffer(one, "<f4") @ np.frombuffer(other, "<f4")
    return one == other or bool(cosine >= _SAME_MODEL)


class Settings(NamedTuple):
    language: str = DEFAULT_LANGUAGE
    model: Model | None = None
    #: Not 0 while memories may have another model's vectors. Whoever leaves more raises it.
    is_reembedding: int = 0

    @property
    def tag(self) -> str:
        return self.model.tag if self.model else ""

    def with_model(self, model: Model, collection: str) -> Settings:
        if self.model is None:
            return self._replace(model=model)
        if not self.model.is_same(model):
            raise self.refusal(model, collection)
        return self

    def refusal(self, model: Model, collection: str) -> ConfigError:
        given = "one that gives other vectors" if str(model) == str(self.model) else model
        return ConfigError(
            f"The memories in {collection!r} were embedded by {self.model}, but this embedder is "
            f"{given}. Use the first, or call reembed() to embed everything again."
        )


def update(
    rows: MemoryRows, collection: str, change: Callable[[Settings], Settings] = lambda old: old
) -> Settings:
    """Read the settings, and store what `change` makes of them if that differs."""

    def changed(row: dict[str, Any] | None) -> dict[str, Any] | None:
        if (new := change(old := _from_row(row))) == old:
            return row
        return new._asdict() | {"model": new.model and list(new.model)}

    return _from_row(rows.modify(f"{collection}:settings", changed))


def _from_row(row: dict[str, Any] | None) -> Settings:
    if row is None:
        return Settings()
    model = row["model"] and Model.of(*row["model"])
    return Settings(row["language"], model, row["is_reembedding"])
