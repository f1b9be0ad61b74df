"""Reading all the items of another LangGraph store, and when each expires."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple, TypeVar

from langgraph.store.base import BaseStore, Item

from statekeep import ConfigError

T = TypeVar("T")


class Expiry(NamedTuple):
    at: datetime | None
    #: The minutes that a read gives it again.
    ttl: float | None


Copy = tuple[Item, Expiry]
#: It gives None for an item that has gone since it was read.
_ExpiryOf = Callable[[Item], Expiry | None]


def every_item(
    source: BaseStore,
    prefix: tuple[str, ...],
    default_ttl: float | None,
    expiry_of: _ExpiryOf | None,
) -> Iterator[Copy]:
    """One namespace is in memory at a time, with those below it. No TTL is restarted."""
    if isinstance(prefix, str):
        raise ConfigError(f"namespace_prefix must be a tuple of labels, such as ({prefix!r},).")
    for namespace in _whole(partial(source.list_namespaces, prefix=prefix or None)):
        # Some stores match a prefix as text, and so also give ("anna",) for ("ann",).
        if namespace[: len(prefix)] != tuple(prefix):
            continue
        items = _whole(partial(source.search, namespace, refresh_ttl=False))
        find = expiry_of or _expiries(source, namespace, default_ttl)
        for item in items:
            if item.namespace == namespace and (expiry := find(item)):
                copy = Item(
                    namespace=namespace,
                    key=item.key,
                    value=item.value,
                    created_at=_in_utc(item.created_at),
                    updated_at=_in_utc(item.updated_at),
                )
                yield copy, expiry


def _expiries(source: Any, namespace: tuple[str, ...], default_ttl: float | None) -> _ExpiryOf:
    """LangGraph's interface does not give them out, so this reads its SQL stores' own table."""
    now = datetime.now(UTC)
    if not any("ttl_minutes" in str(sql) for sql in getattr(source, "MIGRATIONS", ())):
        ttl = default_ttl or (getattr(source, "ttl_config", None) or {}).get("default_ttl")
        return lambda _: Expiry(now + timedelta(minutes=ttl), ttl) if ttl else Expiry(None, None)
    mark = "?" if hasattr(source.conn, "in_transaction") else "%s"  # SQLite's, or psycopg's
    sql, found = f"SELECT key, expires_at, ttl_minutes FROM store WHERE prefix = {mark}", {}
    for row in _rows(source, sql, [".".join(namespace)]):
        key, at, ttl = row.values() if isinstance(row, Mapping) else row
        at = at and _in_utc(datetime.fromisoformat(at) if isinstance(at, str) else at)
        # `PostgresStore` rounds a TTL to whole minutes, so a short one reads as 0.
        found[key] = Expiry(at, (ttl or (at - now) / timedelta(minutes=1)) if at else None)
    return lambda item: found.get(item.key)


def _rows(source: Any, sql: str, parameters: list[str]) -> list[Any]:
    async def read() -> list[Any]:
        async with opening as cursor:
            await cursor.execute(sql, parameters)
            return list(await cursor.fetchall())

    if hasattr(opening := source._cursor(), "__aenter__"):
        return asyncio.run_coroutine_threadsafe(read(), source.loop).result()
    with opening as cursor:
        return list(cursor.execute(sql, parameters).fetchall())


def _whole(read: Callable[..., list[T]]) -> list[T]:
    """In one read. Pages could skip items, since SQL gives equal times in no fixed order."""
    limit = 1000
    while len(found := read(limit=limit)) >= limit:
        limit *= 10
    return found


def _in_utc(moment: datetime) -> datetime:
    # `SqliteStore` gives UTC without saying so.
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
