"""The search contract: BM25 over full-text search, and inner products by pgvector."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from statekeep_core import Candidate, Document, Query, SearchBackend
from statekeep_postgres._connection import PgConnection
from statekeep_postgres._search_schema import Prepared, prepare
from statekeep_postgres._search_sql import Search, tag_of, tsvector, vector_text
from statekeep_postgres._server import Server

_INDEX = """
    WITH given AS (
        SELECT given.* FROM unnest(
            %(keys)s::text[], %(versions)s::text[], %(lengths)s::integer[], %(expires)s::bigint[],
            %(previous)s::text[], %(fields)s::jsonb[], %(terms)s::tsvector[], %(counts)s::integer[]
        ) AS given (key, version, length, expires, previous, fields, terms, vectors)
        JOIN {schema}.statekeep_items AS item USING (key, version)
        ORDER BY item.key FOR SHARE OF item
    ), documents AS (
        INSERT INTO {schema}.statekeep_documents
            (key, collection, length, expires, previous, fields, terms)
        SELECT key, %(collection)s, length, expires, previous, fields, terms FROM given
        ON CONFLICT (key) DO UPDATE SET (length, expires, previous, fields, terms) =
            (excluded.length, excluded.expires, excluded.previous, excluded.fields, excluded.terms)
        RETURNING key
    ), surplus AS (
        DELETE FROM {schema}.statekeep_vectors AS old USING given
        WHERE old.key = given.key AND position >= vectors
    )
    INSERT INTO {schema}.statekeep_vectors AS old
    SELECT key, position, {extension}.vector_dims(embedding), embedding
    FROM unnest(%(owners)s::text[], %(positions)s::integer[], %(vectors)s::{extension}.vector[])
        AS new (key, position, embedding)
    WHERE key IN (SELECT key FROM documents)
    ON CONFLICT (key, position)
    DO UPDATE SET (dims, embedding) = (excluded.dims, excluded.embedding)
    WHERE old.embedding::text <> excluded.embedding::text
"""


class PostgresSearch(SearchBackend):
    def __init__(self, server: Server, schema: str, may_create: bool) -> None:
        self._server = server
        self._schema = schema
        self._may_create = may_create
        self._prepared: dict[int | None, Prepared] = {}

    def prepare(self, dims: int | None) -> str:
        return self._ready(dims).name

    def index(self, collection: str, documents: Sequence[Document]) -> None:
        vectors = [(d.name, *pair) for d in documents for pair in enumerate(d.vectors)]
        tag, ready = tag_of(collection), self._ready(len(vectors[0][2]) // 4 if vectors else None)
        parameters = {
            "collection": collection,
            "keys": [collection + d.name for d in documents],
            "versions": [d.version for d in documents],
            "lengths": [sum(d.terms.values()) for d in documents],
            "expires": [d.expires for d in documents],
            "previous": [collection + d.previous if d.previous else None for d in documents],
            "fields": [None if d.fields is None else json.dumps(dict(d.fields)) for d in documents],
            "terms": [tsvector(tag, d.terms) for d in documents],
            "counts": [len(d.vectors) for d in documents],
            "owners": [collection + name for name, _, _ in vectors],
            "positions": [position for _, position, _ in vectors],
            "vectors": [vector_text(vector) for _, _, vector in vectors],
        }
        names = {"schema": self._schema, "extension": ready.extension}
        statement = _INDEX.format_map({key: name.replace("%", "%%") for key, name in names.items()})
        # Adding a vector to the graph takes far longer than storing its bytes.
        size = 100_000 * (len(vectors) + len(documents))
        run = partial(self._server.run, lambda conn: conn.execute(statement, parameters), size)
        self._server.resender.read(run)

    def search(self, collection: str, query: Query) -> list[Candidate]:
        ready = self._ready(len(query.vector) // 4 if query.vector else None)
        search = Search(collection, query)
        sample = search.sample(self._select(ready, search.sampling())[0])
        indexed_as = None if sample.is_small else ready.indexed_as
        nearest = query.limit
        while True:
            rows = self._select(ready, search.statement(sample, indexed_as, nearest), nearest)
            if not indexed_as or sum(row[4] for row in rows) >= query.limit:
                break
            if rows and rows[0][5] == nearest:
                nearest *= 4  # some documents have several of them
            else:
                # The graph gives up after so many steps, which a narrow filter can use up.
                indexed_as = None
        start = len(collection)
        return [Candidate(row[0][start:], row[1], row[2], (row[3] or "")[start:]) for row in rows]

    def _ready(self, dims: int | None) -> Prepared:
        if (ready := self._prepared.get(dims)) is None:
            work = partial(prepare, self._schema, dims, self._may_create)
            ready = self._prepared[dims] = self._server.resender.read(
                partial(self._server.run, work)
            )
        return ready

    def _select(self, ready: Prepared, statement: str, wanted: int = 1) -> list[Any]:
        """Statements that are sent together are one transaction, so the settings end with it."""
        settings = (
            f"SET LOCAL search_path = {self._schema}, {ready.extension}, pg_temp; "
            "SET LOCAL jit = off; SET LOCAL enable_seqscan = off; "
            "SET LOCAL max_parallel_workers_per_gather = 0; "
            f"SET LOCAL hnsw.ef_search = {min(max(wanted, 40), 1000)}; "
            "SET LOCAL hnsw.iterative_scan = relaxed_order; "
        )

        def run(conn: PgConnection) -> list[Any]:
            cursor = conn.execute(settings + statement)
            while cursor.nextset():
                pass
            return cursor.fetchall()

        return self._server.resender.read(partial(self._server.run, run))
