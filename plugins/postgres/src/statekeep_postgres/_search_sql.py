"""The statements of a search.

The first samples the collection, to learn its size and how common each term is.
The second finds candidates by terms and by vector, and scores each of them by both.
"""

import hashlib
import json
import math
from array import array
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from psycopg import sql

from statekeep_core import Bound, Query
from statekeep_postgres._search_mixes import Mixes, rarest_mixes

_COLUMNS = "key, previous, length, terms"
_SAMPLE = 256
# A term that the sample has less often than this is counted, though only so far.
_FEWEST_SIGHTINGS, _MOST_COUNTED = 3, 200
# Up to this many documents, every one that could match is scored.
_EXACT_UP_TO = 2000
# Beyond it, those with the rarest mixes of terms are: about so many for each one that is wanted.
_BEST_EACH, _NEXT_EACH = 3, 30
# Terms that go together match more than expected. This many for each is the most that is scored.
_MOST_EACH = 20
# A tsvector holds a megabyte, and 255 positions for a lexeme.
_MOST_BYTES, _MOST_POSITIONS = 900_000, 255


class Sample(NamedTuple):
    size: float
    average_length: float
    #: For each term that occurs, about how many documents have it.
    having: dict[str, float]
    #: Whether so few documents have the query's prefix that all their vectors can be compared.
    is_small: bool


class Search:
    """The statements of one search. Every value in them is a number, or has been quoted."""

    def __init__(self, collection: str, query: Query) -> None:
        self._query = query
        self._collection = sql.quote(collection)
        tag = tag_of(collection)
        self._lexemes = [tag + term for term in dict.fromkeys(query.terms)]
        self._is_live = f"(expires = 0 OR expires > {int(query.now)})"
        start = collection + query.prefix
        self._in_range = f"key >= {sql.quote(start)} AND key < {sql.quote(start + '~')}"
        # In this form no index serves it, so that the planner keeps to the one that is meant.
        has_prefix = f"starts_with(key || '', {sql.quote(start)})"
        self._is_wanted = " AND ".join([has_prefix, self._is_live, *map(_passes, query.bounds)])

    def sampling(self) -> str:
        terms = ", ".join(sql.quote(_quoted(lexeme)) for lexeme in self._lexemes)
        in_range = (
            f"SELECT FROM statekeep_documents WHERE {self._in_range} LIMIT {_EXACT_UP_TO + 1}"
        )
        return f"""
            WITH sample AS MATERIALIZED (
                SELECT draw, length, terms FROM statekeep_documents
                WHERE collection = {self._collection} AND {self._is_live}
                ORDER BY draw LIMIT {_SAMPLE}
            )
            SELECT size, average, ARRAY(
                SELECT CASE WHEN size > {_EXACT_UP_TO} AND seen >= {_FEWEST_SIGHTINGS}
                THEN seen * size / {_SAMPLE} ELSE (
                    SELECT CASE WHEN size > {_EXACT_UP_TO} AND count(*) = {_MOST_COUNTED}
                    THEN greatest(count(*), (seen + 1) * size / {_SAMPLE}) ELSE count(*) END
                    FROM (
                        SELECT FROM statekeep_documents WHERE terms @@ term AND {self._is_live}
                        LIMIT CASE WHEN size > {_EXACT_UP_TO} THEN {_MOST_COUNTED} END
                    ) AS some_of_them
                ) END
                FROM unnest(ARRAY[{terms}]::tsquery[]) WITH ORDINALITY AS asked (term, place),
                    LATERAL (SELECT count(*) AS seen FROM sample WHERE terms @@ term) AS sightings
                ORDER BY place
            ), {f"(SELECT count(*) FROM ({in_range}) AS few)" if self._query.prefix else "size"}
            FROM (
                SELECT avg(length)::float8 AS average, CASE WHEN count(*) < {_SAMPLE} THEN count(*)
                    ELSE greatest(count(*), (count(*) - 1) / greatest(max(draw), 1e-9)) END AS size
                FROM sample
            ) AS whole
        """

    def sample(self, row: Sequence[Any]) -> Sample:
        size, average, counts, in_range = row
        having = {lexeme: n for lexeme, n in zip(self._lexemes, counts, strict=True) if n}
        return Sample(max([size, *counts]), average or 1.0, having, in_range <= _EXACT_UP_TO)

    def statement(self, sample: Sample, indexed_as: str | None) -> str:
        vector = self._query.vector
        dims = len(vector or b"") // 4
        own = f"FROM statekeep_vectors AS own WHERE own.key = d.key AND dims = {dims}"
        nearest = f"(SELECT -min(embedding <#> (SELECT vector FROM asked)) {own})"
        return f"""
            WITH asked AS MATERIALIZED (
                SELECT {sql.quote(vector and vector_text(vector))}::vector AS vector
            ), by_terms AS (
                SELECT * FROM ({self._by_terms(sample)}) AS d
                ORDER BY {_bm25(sample)} DESC LIMIT {self._query.limit}
            ), by_vector AS MATERIALIZED ({self._by_vector(indexed_as)}
            ), best AS (SELECT * FROM by_terms UNION ALL SELECT * FROM by_vector
            ), neighbours AS MATERIALIZED (
                SELECT {_COLUMNS} FROM statekeep_documents
                WHERE {self._is_wanted} AND (
                    key = ANY (ARRAY(SELECT previous FROM best WHERE previous IS NOT NULL))
                    OR previous = ANY (ARRAY(SELECT key FROM best))
                )
            )
            SELECT key, {_bm25(sample)}, {nearest if vector else "NULL"}, previous,
                (SELECT count(DISTINCT key) FROM by_vector)
            FROM (
                SELECT DISTINCT ON (key) *
                FROM (SELECT * FROM best UNION ALL SELECT * FROM neighbours) AS every
            ) AS d
        """

    def _by_terms(self, sample: Sample) -> str:
        """Those with the rarest mixes of terms. If they are few, the next rarest, and then any."""

        def having(mixes: Mixes, but_not: Mixes = ()) -> str:
            wanted = f"{_has(mixes)} AND NOT {_has(but_not)} AND {self._is_wanted}"
            return f"SELECT {_COLUMNS} FROM statekeep_documents WHERE {wanted}"

        limit, any_term = self._query.limit, [(lexeme,) for lexeme in sample.having]
        if sample.size <= _EXACT_UP_TO:
            return having(any_term)
        budgets = _BEST_EACH * limit, _NEXT_EACH * limit
        best, wider = rarest_mixes(sample.having, sample.size, budgets)
        # If even the first hits come from the rest, as for a single word, score many of those.
        return f"""
            WITH found AS MATERIALIZED ({having(best)} LIMIT {_MOST_EACH * limit})
            SELECT * FROM found UNION ALL (
                {having(wider, best)} UNION ALL {having(any_term, wider)} LIMIT (
                    SELECT CASE WHEN count(*) >= {limit} THEN 0
                        WHEN count(*) >= {limit} / 5.0 THEN {limit} ELSE {_MOST_EACH * limit} END
                    FROM found
                )
            )
        """

    def _by_vector(self, indexed_as: str | None) -> str:
        if (vector := self._query.vector) is None:
            return f"SELECT {_COLUMNS} FROM statekeep_documents WHERE false"
        dims, limit = len(vector) // 4, self._query.limit
        if indexed_as is None:
            return f"""
                SELECT {_COLUMNS} FROM statekeep_documents AS d, LATERAL (
                    SELECT min(embedding <#> (SELECT vector FROM asked)) AS distance
                    FROM statekeep_vectors AS own WHERE own.key = d.key AND dims = {dims}
                ) AS nearest
                WHERE {self._in_range} AND {self._is_wanted} AND distance IS NOT NULL
                ORDER BY distance LIMIT {limit}
            """
        kind = f"{indexed_as}({dims})"
        return f"""
            SELECT d.* FROM statekeep_vectors AS own, LATERAL (
                SELECT {_COLUMNS} FROM statekeep_documents AS d
                WHERE d.key = own.key AND {self._is_wanted} OFFSET 0
            ) AS d
            WHERE dims = {dims}
            ORDER BY embedding::{kind} <#> (SELECT vector::{kind} FROM asked) LIMIT {limit}
        """


def _bm25(sample: Sample) -> str:
    """Of the document `d`. Marking the query's lexemes is the quick way to leave out the others."""
    lexemes = f"ARRAY[{', '.join(map(sql.quote, sample.having))}]::text[]"
    rarities = [math.log((sample.size + 1) / (count + 0.5)) for count in sample.having.values()]
    return f"""(
        SELECT coalesce(sum(
            (ARRAY{rarities}::float8[])[array_position({lexemes}, lexeme)]
            * 2.2 * cardinality(positions)
            / (cardinality(positions) + 0.6 + {0.6 / sample.average_length!r}::float8 * length)
        ), 0) FROM unnest(ts_filter(setweight(d.terms, 'A', {lexemes}), '{{a}}'))
    )"""


def _has(mixes: Mixes) -> str:
    query = " | ".join(" & ".join(map(_quoted, mix)) for mix in mixes)
    return f"terms @@ {sql.quote(query)}::tsquery" if query else "false"


def _passes(bound: Bound) -> str:
    field = sql.quote(bound.field)

    def is_past(end: str | float | None, sign: str) -> str:
        if isinstance(end, str):
            kind, test = "string", f'(fields ->> {field}) COLLATE "C" {sign} {sql.quote(end)}'
        else:
            kind, test = "number", f"fields -> {field} {sign} {sql.quote(json.dumps(end))}::jsonb"
        return (
            "false" if end is None else f"(jsonb_typeof(fields -> {field}) = '{kind}' AND {test})"
        )

    outside = f"{is_past(bound.low, '<')} OR {is_past(bound.high, '>')}"
    return f"(fields IS NULL OR (fields ? {field} AND NOT ({outside})))"


def tag_of(collection: str) -> str:
    return hashlib.blake2b(collection.encode(), digest_size=6).hexdigest()


def _quoted(lexeme: str) -> str:
    return "'" + lexeme.replace("\\", "\\\\").replace("'", "''") + "'"


def tsvector(tag: str, terms: Mapping[str, int]) -> str:
    entries, room = [], _MOST_BYTES
    for term, count in terms.items():
        positions = range(1, min(count, _MOST_POSITIONS) + 1)
        if (room := room - len((tag + term).encode()) - 2 * len(positions) - 8) < 0:
            break
        entries.append(f"{_quoted(tag + term)}:{','.join(map(str, positions))}")
    return " ".join(entries)


def vector_text(data: bytes) -> str:
    return f"[{','.join(map('{:.8g}'.format, array('f', data)))}]"
