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
        terms = [sql.quote(_quoted(lexeme)) for lexeme in self._lexemes]
        in_range = (
            f"SELECT FROM statekeep_documents WHERE {self._in_range} LIMIT {_EXACT_UP_TO + 1}"
        )
        sightings = ", ".join(f"count(*) FILTER (WHERE terms @@ {term}::tsquery)" for term in terms)
        return f"""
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
                FROM unnest(ARRAY[{", ".join(terms)}]::tsquery[], sightings) AS asked (term, seen)
            ), {f"(SELECT count(*) FROM ({in_range}) AS few)" if self._query.prefix else "size"}
            FROM (
                SELECT avg(length)::float8 AS average, ARRAY[{sightings}]::bigint[] AS sightings,
                    CASE WHEN count(*) < {_SAMPLE} THEN count(*)
                    ELSE greatest(count(*), (count(*) - 1) / greatest(max(draw), 1e-9)) END AS size
                FROM (
                    SELECT draw, length, terms FROM statekeep_documents
                    WHERE collection = {self._collection} AND {self._is_live}
                    ORDER BY draw LIMIT {_SAMPLE}
                ) AS sample
            ) AS whole
        """

    def sample(self, row: Sequence[Any]) -> Sample:
        size, average, counts, in_range = row
        having = {lexeme: n for lexeme, n in zip(self._lexemes, counts, strict=True) if n}
        return Sample(max([size, *counts]), average or 1.0, having, in_range <= _EXACT_UP_TO)

    def statement(self, sample: Sample, indexed_as: str | None, nearest: int) -> str:
        """A candidate keeps the score that it was chosen by, and only the other is worked out.

        The graph gives the `nearest` vectors. Each row ends with whether one of them is its own,
        and with how many there were.
        """
        vector, words = self._query.vector, _bm25(sample)
        dims = len(vector or b"") // 4
        return f"""
            WITH asked AS MATERIALIZED (
                SELECT {sql.quote(vector and vector_text(vector))}::vector AS vector
            ), best AS MATERIALIZED ((
                SELECT *, {words} AS words, NULL::float8 AS meaning
                FROM ({self._by_terms(sample)}) AS d ORDER BY words DESC LIMIT {self._query.limit}
            ) {f"UNION ALL ({self._by_vector(dims, indexed_as, nearest)})" if vector else ""})
            SELECT DISTINCT ON (key) key, coalesce(words, {words}),
                coalesce(meaning, {_meaning(dims) if vector else "NULL"}), previous,
                meaning IS NOT NULL, (SELECT count(meaning) FROM best)
            FROM (
                SELECT * FROM best UNION ALL
                SELECT {_COLUMNS}, NULL, NULL FROM statekeep_documents
                WHERE {self._is_wanted} AND (
                    key = ANY (ARRAY(SELECT previous FROM best WHERE previous IS NOT NULL))
                    OR previous = ANY (ARRAY(SELECT key FROM best))
                )
            ) AS d
            ORDER BY key, meaning DESC NULLS LAST, words
        """

    def _by_terms(self, sample: Sample) -> str:
        """Those with the rarest mixes of terms. If they are few, the next rarest, and then any."""
        having = f"SELECT {_COLUMNS} FROM statekeep_documents WHERE {self._is_wanted} AND terms @@"
        limit, any_term = self._query.limit, _queries([(lexeme,) for lexeme in sample.having])
        if sample.size <= _EXACT_UP_TO:
            return f"{having} ANY ({any_term})"
        budgets = _BEST_EACH * limit, _NEXT_EACH * limit
        best, wider = map(_queries, rarest_mixes(sample.having, sample.size, budgets))
        # In a subquery, the planner does not stop to estimate how many match.
        # If even the first hits come from the rest, as for a single word, score many of those.
        return f"""
            WITH found AS MATERIALIZED (
                {having} ANY ((SELECT {best})::tsquery[]) LIMIT {_MOST_EACH * limit}
            )
            SELECT * FROM found UNION ALL (
                SELECT d.*
                FROM (VALUES ({wider}, {best}), ({any_term}, {wider})) AS rest (has, had),
                    LATERAL ({having} ANY (has) AND NOT terms @@ ANY (had) OFFSET 0) AS d
                LIMIT (
                    SELECT CASE WHEN count(*) >= {limit} THEN 0
                        WHEN count(*) >= {limit} / 5.0 THEN {limit} ELSE {_MOST_EACH * limit} END
                    FROM found
                )
            )
        """

    def _by_vector(self, dims: int, indexed_as: str | None, nearest: int) -> str:
        if indexed_as is None:
            return f"""
                SELECT {_COLUMNS}, NULL::float8, meaning
                FROM statekeep_documents AS d, LATERAL {_meaning(dims)} AS scored (meaning)
                WHERE {self._in_range} AND {self._is_wanted} AND meaning IS NOT NULL
                ORDER BY meaning DESC LIMIT {self._query.limit}
            """
        kind = f"{indexed_as}({dims})"
        return f"""
            SELECT d.*, NULL::float8, -(embedding <#> (SELECT vector FROM asked))
            FROM statekeep_vectors AS own, LATERAL (
                SELECT {_COLUMNS} FROM statekeep_documents AS d
                WHERE d.key = own.key AND {self._is_wanted} OFFSET 0
            ) AS d
            WHERE dims = {dims}
            ORDER BY embedding::{kind} <#> (SELECT vector::{kind} FROM asked) LIMIT {nearest}
        """


def _meaning(dims: int) -> str:
    """The largest inner product with a vector of the document `d`."""
    return f"""(
        SELECT -min(embedding <#> (SELECT vector FROM asked))
        FROM statekeep_vectors AS own WHERE own.key = d.key AND dims = {dims}
    )"""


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


def _queries(mixes: Mixes) -> str:
    """One for the mixes of each rarest term, so the index skips along the common terms' lists."""
    return f"ARRAY[{', '.join(map(sql.quote, _factored(mixes)))}]::tsquery[]"


def _factored(mixes: Mixes) -> list[str]:
    rests: dict[str, list[tuple[str, ...]]] = {}
    for mix in mixes:
        rests.setdefault(_quoted(mix[0]), []).append(mix[1:])
    return [
        first if () in rest else f"{first} & ({' | '.join(_factored(rest))})"
        for first, rest in rests.items()
    ]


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
    numbers = tuple(array("f", data))
    return f"[{('%.8g,' * len(numbers) % numbers)[:-1]}]"
