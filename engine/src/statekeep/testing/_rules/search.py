"""The optional contract for search on the server."""

import math
import struct
from typing import Any

import pytest

from statekeep.backend import ANY, Bound, Connection, Document, Query, SearchBackend
from statekeep.testing._rules.base import Rules

OURS, THEIRS = "memories/0a", "memories/0b"


def _vector(degrees: float) -> bytes:
    return struct.pack("<2f", math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))


class _Searched:
    def __init__(self, connection: Connection, search: SearchBackend) -> None:
        self.store, self.search = connection.store, search

    def add(
        self, name: str, terms: dict[str, int], collection: str = OURS, **more: Any
    ) -> Document:
        document = Document(name, self.store.put(collection + name, b"x", ANY), terms, **more)
        self.search.index(collection, [document])
        return document

    def names(self, *terms: str, **more: Any) -> list[str]:
        return sorted(found.name for found in self.search.search(OURS, Query(terms, **more)))


class SearchConformance(Rules):
    """For a backend that implements `statekeep_open_search`. Subclass it as `Conformance`."""

    @pytest.fixture
    def searched(self, opened_backends: Connection) -> _Searched:
        assert opened_backends.search is not None, "The plugin does not open a search."
        assert opened_backends.search.prepare(2)
        return _Searched(opened_backends, opened_backends.search)

    def test_search_scores_by_bm25_and_inner_product(self, searched: _Searched) -> None:
        """Each candidate has its BM25 within its own collection, and its best inner product."""
        searched.add("01", {"cat": 2, "dog": 2}, vectors=[_vector(90), _vector(60)])
        searched.add("02", {"dog": 1, "猫": 1})
        searched.add("03", {"eel": 3}, vectors=[_vector(0)])
        searched.add("01", {"cat": 9}, THEIRS, vectors=[_vector(0)])
        found = {c.name: c for c in searched.search.search(OURS, Query(["cat"], _vector(0)))}
        words = math.log(1 + 2.5 / 1.5) * 2 * 2.2 / (2 + 1.2 * (0.5 + 0.5 * 4 / 3))
        assert found["01"][1:3] == pytest.approx((words, 0.5), abs=0.01)
        assert found["03"][1:3] == pytest.approx((0, 1), abs=0.01)
        assert (sorted(found), searched.names("猫")) == (["01", "03"], ["02"])

    def test_search_filters_before_the_limit(self, searched: _Searched) -> None:
        """The prefix, the bounds and the expiry apply before the limit."""
        for n in range(12):
            fields = {"n": float(n), "who": "ab"[n % 2], "any": None}
            more: dict[str, Any] = {
                "vectors": [_vector(n)],
                "fields": fields,
                "expires": 5 * (n == 11),
            }
            searched.add(f"{n:02}", {"cat": 20 - n}, **more)
        for asked in (Query(["cat"], limit=2), Query([], _vector(0), limit=2)):

            def names(asked: Query = asked, **more: Any) -> list[str]:
                query = asked._replace(**more)
                return sorted(each.name for each in searched.search.search(OURS, query))

            assert names(prefix="1", now=4) == ["10", "11"]
            assert names(prefix="1", now=5) == ["10"]
            assert names(bounds=[Bound("n", 7.0, None), Bound("who", "b", "b")]) == ["07", "09"]
            assert names(bounds=[Bound("any", 1.0, 1.0), Bound("n", "z", None)]) == ["00", "01"]
            assert names(bounds=[Bound("missing", None, None)]) == []

    def test_search_follows_the_store(self, searched: _Searched) -> None:
        """A document is replaced whole, is skipped if it is outdated, and goes with its key."""
        old = searched.add("01", {"cat": 1}, vectors=[_vector(0)])
        searched.add("01", {"dog": 1})
        searched.search.index(OURS, [old, old._replace(name="02")])
        assert (searched.names("cat", vector=_vector(0)), searched.names("dog")) == ([], ["01"])
        searched.store.delete(OURS + "01", ANY)
        assert searched.names("dog") == []

    def test_search_gives_neighbours(self, searched: _Searched) -> None:
        """The documents just before and after a hit are candidates too."""
        for n in range(5):
            searched.add(f"0{n}", {"cat" if n == 2 else "dog": 1}, previous=f"0{n - 1}" * bool(n))
        found = searched.search.search(OURS, Query(["cat"]))
        pairs = sorted((each.name, each.previous) for each in found)
        assert pairs == [("01", "00"), ("02", "01"), ("03", "02")]
