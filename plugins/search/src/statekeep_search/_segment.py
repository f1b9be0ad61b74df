"""Some documents as arrays that never change, in a form that loads without being parsed."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any

import numpy as np
import ormsgpack
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from statekeep.backend import Document
from statekeep_search._fields import Fields

Array = NDArray[Any]

# Vectors are widened to floats this many numbers at a time, which stays in the CPU's cache.
_BLOCK = 100_000


def hashes(texts: Sequence[str]) -> Array:
    return np.fromiter((xxh3_64_intdigest(text.encode()) for text in texts), "<u8", len(texts))


@dataclass(frozen=True)
class Segment:
    # For each document, in order of name.
    names: list[str]
    previous: list[str]
    #: Packed, since only a query with a filter reads them.
    packed_fields: list[bytes]
    name_hashes: Array
    previous_hashes: Array
    lengths: Array
    expires: Array
    # For each term of each document, in order of the term's hash.
    terms: Array
    term_owners: Array
    counts: Array
    # For each vector, in order of its document. A byte for each number, times the vector's scale.
    vectors: Array
    scales: Array
    vector_owners: Array

    @classmethod
    def of(cls, documents: Sequence[Document], dims: int) -> "Segment":
        documents = sorted(documents, key=lambda document: document.name)
        places = np.arange(len(documents), dtype="<i4")
        names, previous = [d.name for d in documents], [d.previous for d in documents]
        terms = hashes(list(chain.from_iterable(d.terms for d in documents)))
        counts = np.fromiter(chain.from_iterable(d.terms.values() for d in documents), "<i8")
        order = np.argsort(terms, kind="stable")
        data = b"".join(v for d in documents for v in d.vectors)
        floats = np.frombuffer(data, "<f4").reshape(-1, dims or 1)
        scales = np.maximum(np.abs(floats).max(axis=1), 1e-9) / 127
        return cls(
            names,
            previous,
            [ormsgpack.packb(d.fields) for d in documents],
            hashes(names),
            hashes(previous),
            np.array([sum(d.terms.values()) for d in documents], "<f4"),
            np.array([d.expires for d in documents], "<i8"),
            terms[order],
            places.repeat([len(d.terms) for d in documents])[order],
            np.minimum(counts, 255).astype("u1")[order],
            np.rint(floats / scales[:, None]).astype("i1"),
            scales.astype("<f4"),
            places.repeat([len(d.vectors) for d in documents]),
        )

    @classmethod
    def merged(cls, parts: Sequence[tuple["Segment", Array]]) -> "Segment":
        """The documents that each segment's mask keeps. No two of them have one name."""

        def joined(field: str) -> Array:
            return np.concatenate([getattr(segment, field) for segment, _ in parts])

        def listed(field: str) -> list[Any]:
            return list(chain.from_iterable(getattr(segment, field) for segment, _ in parts))

        def owners(field: str) -> Array:
            starts = np.cumsum([0, *(len(segment.names) for segment, _ in parts)])
            old = [getattr(s, field) + start for (s, _), start in zip(parts, starts, strict=False)]
            moved: Array = new_places[np.concatenate(old)]
            return moved

        def in_order(owners: Array, by: Array) -> Array:
            kept = np.flatnonzero(owners >= 0)
            return kept[np.argsort(by[kept], kind="stable")]

        names = listed("names")
        alive = np.flatnonzero(np.concatenate([mask for _, mask in parts])).tolist()
        order = sorted(alive, key=names.__getitem__)
        new_places = np.full(len(names), -1, "<i4")
        new_places[order] = np.arange(len(order))
        terms, term_owners = joined("terms"), owners("term_owners")
        vector_owners = owners("vector_owners")
        by_term, by_owner = in_order(term_owners, terms), in_order(vector_owners, vector_owners)
        return cls(
            list(map(names.__getitem__, order)),
            list(map(listed("previous").__getitem__, order)),
            list(map(listed("packed_fields").__getitem__, order)),
            joined("name_hashes")[order],
            joined("previous_hashes")[order],
            joined("lengths")[order],
            joined("expires")[order],
            terms[by_term],
            term_owners[by_term],
            joined("counts")[by_term],
            joined("vectors")[by_owner],
            joined("scales")[by_owner],
            vector_owners[by_owner],
        )

    @classmethod
    def loads(cls, data: bytes) -> "Segment":
        def value(packed: Any) -> Any:
            if isinstance(packed, list):
                return packed
            return np.frombuffer(packed["data"], packed["type"]).reshape(packed["shape"])

        return cls(*map(value, ormsgpack.unpackb(data)))

    def dumps(self) -> bytes:
        def packed(value: Any) -> Any:
            if isinstance(value, list):
                return value
            return {"type": value.dtype.str, "shape": value.shape, "data": value.tobytes()}

        return ormsgpack.packb([packed(getattr(self, field.name)) for field in fields(self)])

    @property
    def weight(self) -> int:
        """About how many bytes of memory it takes."""
        values = (getattr(self, field.name) for field in fields(self))
        arrays = sum(value.nbytes for value in values if isinstance(value, np.ndarray))
        return arrays + 400 * len(self.names)

    def fields_at(self, place: int) -> Fields | None:
        found: Fields | None = ormsgpack.unpackb(self.packed_fields[place])
        return found

    def postings(self, term: Any) -> tuple[Array, Array]:
        """The documents that have the term with this hash, and how often each has it."""
        start, stop = self.terms.searchsorted(term), self.terms.searchsorted(term, "right")
        return self.term_owners[start:stop], self.counts[start:stop]

    def similarities(self, vector: Array, wanted: Array) -> Array:
        """For each document, its best inner product with `vector`, or -inf if it is not wanted."""
        best = np.full(len(self.names), -np.inf, np.float32)
        rows = np.flatnonzero(wanted[self.vector_owners])
        vectors = self.vectors if len(rows) == len(self.vectors) else self.vectors[rows]
        products, step = np.empty(len(rows), np.float32), max(1, _BLOCK // len(vector))
        for start in range(0, len(rows), step):
            block = vectors[start : start + step].astype(np.float32)
            np.matmul(block, vector, out=products[start : start + step])
        np.maximum.at(best, self.vector_owners[rows], products * self.scales[rows])
        return best
