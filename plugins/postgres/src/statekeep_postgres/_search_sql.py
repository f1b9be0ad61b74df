"""The statements of a search.

The first samples the collection, to learn its size and how common each
term is. The second finds candidates by terms and by vector, and scores each of them by both.
"""

import hashlib
import json
import math
from array import array
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from psycopg import sql

from statekeep.backend import Bound, Query

_SAMPLE = 256
# A term that the sample has less often than this is counted in full.
_FEWEST_SIGHTINGS = 3
# Up to this many documents, every one that could match is scored.
_EXACT_UP_TO = 2000
# Beyond it, so many are scored for their rare terms, and so many for each mix of common ones.
_BY_RARE_TERMS, _BY_COMMON_TERMS = 800, 100
# A tsvector holds a megabyte, and 255 positions for a lexeme.
_MOST_BYTES, _MOST_POSITIONS = 900_000, 255


class Sample(NamedTuple):
    size: float
    average_length: float
    #: For each term, about how many documents have it. None if they are few, and must be counted.
    having: dict[str, float | None]
    #: Whether so few documents have the query's prefix that all their vectors can be compared.
    is_small: bool


class Search:
    """The statements of one search. Every value in them is a number, or has been quoted."""

    def __init__(self, collection: str, query: Query) -> None:
        self._query = query
        self._collection = sql.quote(collection)
        self._lexemes = [tag_of(collection) + term for term in dict.fromkeys(query.terms)]
        self._is_live = f"(expires = 0 OR expires > {int(query.now)})"
        start = collection + query.prefix
        self._in_range = f"key >= {sql.quote(start)} AND key < {sql.quote(start + '~')}"
        # In this form no index serves it, so that the planner keeps to the one that is meant.
        has_prefix = f"starts_with(key || '', {sql.quote(start)})"
        self._is_wanted = " AND ".join([has_prefix, self._is_live, *map(_passes, query.bounds)])

    def sampling(self) -> str:
        sightings = (f"count(*) FILTER (WHERE {_has([lexeme])})" for lexeme in self._lexemes)
        in_range = (
            f"SELECT FROM statekeep_documents WHERE {self._in_range} LIMIT {_EXACT_UP_TO + 1}"
        )
        return f"""
            SELECT count(*), max(draw), avg(length)::float8,
                ARRAY[{", ".join(sightings)}]::integer[],
                {f"(SELECT count(*) FROM ({in_range}) AS few)" if self._query.prefix else "NULL"}
            FROM (
                SELECT draw, length, terms FROM statekeep_documents
                WHERE collection = {self._collection} AND {self._is_live}
                ORDER BY draw LIMIT {_SAMPLE}
            ) AS sample
        """

    def sample(self, row: Sequence[Any]) -> Sample:
        count, highest, average, sightings, in_range = row
        size = count if count < _SAMPLE else max(count, (count - 1) / max(highest, 1e-9))
        is_exact = size <= _EXACT_UP_TO
        having = {
            lexeme: None if is_exact or seen < _FEWEST_SIGHTINGS else seen * size / count
            for lexeme, seen in zip(self._lexemes, sightings, strict=True)
        }
        return Sample(
            size, average or 1.0, having, (size if in_range is None else in_range) <= _EXACT_UP_TO
        )

    def statement(self, sample: Sample, indexed_as: str | None) -> str:
        vector = self._query.vector
        dims = len(vector or b"") // 4
        own = f"FROM statekeep_vectors AS own WHERE own.key = d.key AND dims = {dims}"
        nearest = f"(SELECT -min(embedding <#> (SELECT vector FROM asked)) {own})"
        return f"""
            WITH asked AS MATERIALIZED (
                SELECT {sql.quote(vector and vector_text(vector))}::vector AS vector,
                    ARRAY[{", ".join(map(sql.quote, self._lexemes))}]::text[] AS lexemes,
                    ARRAY[{", ".join(self._rarities(sample))}]::float8[] AS rarities
            ), by_terms AS (
                SELECT key, previous FROM ({self._by_terms(sample)}) AS d
                ORDER BY {_bm25(sample)} DESC LIMIT {self._query.limit}
            ), by_vector AS MATERIALIZED ({self._by_vector(indexed_as)}
            ), best AS (SELECT * FROM by_terms UNION SELECT * FROM by_vector
            ), keys AS (
                SELECT key FROM best UNION SELECT previous FROM best
                UNION SELECT key FROM statekeep_documents
                WHERE previous = ANY (ARRAY(SELECT key FROM best))
            )
            SELECT key, {_bm25(sample)}, {nearest if vector else "NULL"}, previous,
                (SELECT count(DISTINCT key) FROM by_vector)
            FROM statekeep_documents AS d
            WHERE key = ANY (ARRAY(SELECT key FROM keys)) AND {self._is_wanted}
        """

    def _rarities(self, sample: Sample) -> list[str]:
        def rarity(lexeme: str, having: float | None) -> str:
            if having is not None:
                return repr(math.log((sample.size + 1) / (having + 0.5)))
            where = f"{_has([lexeme])} AND {self._is_live}"
            size = f"greatest({sample.size!r}, count(*))"
            value = f"ln(({size} + 1)::float8 / (count(*) + 0.5))"
            return f"(SELECT {value} FROM statekeep_documents WHERE {where})"

        return [rarity(*pair) for pair in sample.having.items()]

    def _by_terms(self, sample: Sample) -> str:
        """Any with a rare term, some with all the common ones, and if need be some with any."""

        def having(condition: str, limit: int) -> str:
            columns = "SELECT key, previous, length, terms FROM statekeep_documents"
            return f"({columns} WHERE {condition} AND {self._is_wanted} LIMIT {limit})"

        if sample.size <= _EXACT_UP_TO:
            return having(_has(self._lexemes), 2**31)
        rare: list[str] = []
        common: list[str] = []
        limit, total = self._query.limit, 0.0
        for lexeme, count in sorted(sample.having.items(), key=lambda pair: pair[1] or 0):
            total += count or 0
            (rare if total <= _BY_RARE_TERMS else common).append(lexeme)
        is_short = f"(SELECT count(*) FROM found) < {limit}"
        with_any = having(f"{is_short} AND {_has(common)}", 4 * max(limit, _BY_COMMON_TERMS))
        return f"""
            WITH found AS (
                {having(_has(rare), max(limit, 4 * _BY_RARE_TERMS))}
                UNION ALL {having(_has(common, " & "), max(limit, _BY_COMMON_TERMS))}
            )
            SELECT DISTINCT ON (key) * FROM (SELECT * FROM found UNION ALL {with_any}) AS every
        """

    def _by_vector(self, indexed_as: str | None) -> str:
        if (vector := self._query.vector) is None:
            return "SELECT key, previous FROM statekeep_documents WHERE false"
        dims, limit = len(vector) // 4, self._query.limit
        if indexed_as is None:
            return f"""
                SELECT key, previous FROM statekeep_documents AS d, LATERAL (
                    SELECT min(embedding <#> (SELECT vector FROM asked)) AS distance
                    FROM statekeep_vectors AS own WHERE own.key = d.key AND dims = {dims}
                ) AS nearest
                WHERE {self._in_range} AND {self._is_wanted} AND distance IS NOT NULL
                ORDER BY distance LIMIT {limit}
            """
        kind = f"{indexed_as}({dims})"
        return f"""
            SELECT key, previous FROM statekeep_vectors AS own, LATERAL (
                SELECT previous FROM statekeep_documents AS d
                WHERE d.key = own.key AND {self._is_wanted} OFFSET 0
            ) AS d
            WHERE dims = {dims}
            ORDER BY embedding::{kind} <#> (SELECT vector::{kind} FROM asked) LIMIT {limit}
        """


def _bm25(sample: Sample) -> str:
    """Of the document `d`. Marking the query's lexemes is the quick way to leave out the others."""
    return f"""(
        SELECT coalesce(sum(
            rarities[array_position(lexemes, lexeme)] * 2.2 * cardinality(positions)
            / (cardinality(positions) + 0.6 + {0.6 / sample.average_length!r}::float8 * length)
        ), 0) FROM asked, unnest(ts_filter(setweight(d.terms, 'A', lexemes), '{{a}}'))
    )"""


def _has(lexemes: Sequence[str], operator: str = " | ") -> str:
    return (
        f"terms @@ {sql.quote(operator.join(map(_quoted, lexemes)))}::tsquery"
        if lexemes
        else "false"
    )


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
