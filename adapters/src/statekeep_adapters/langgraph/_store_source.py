"""Reading all the items of another LangGraph store."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from langgraph.store.base import BaseStore, Item

from statekeep import ConfigError

T = TypeVar("T")


def every_item(source: BaseStore, prefix: tuple[str, ...]) -> Iterator[Item]:
    """One namespace is in memory at a time, with those below it. No TTL is restarted."""
    if isinstance(prefix, str):
        raise ConfigError(f"namespace_prefix must be a tuple of labels, such as ({prefix!r},).")
    for namespace in _whole(partial(source.list_namespaces, prefix=prefix or None)):
        # Some stores match a prefix as text, and so also give ("anna",) for ("ann",).
        if namespace[: len(prefix)] != tuple(prefix):
            continue
        for item in _whole(partial(source.search, namespace, refresh_ttl=False)):
            if item.namespace == namespace:
                yield Item(
                    namespace=namespace,
                    key=item.key,
                    value=item.value,
                    created_at=_in_utc(item.created_at),
                    updated_at=_in_utc(item.updated_at),
                )


def _whole(read: Callable[..., list[T]]) -> list[T]:
    """In one read. Pages could skip items, since SQL gives equal times in no fixed order."""
    limit = 1000
    while len(found := read(limit=limit)) >= limit:
        limit *= 10
    return found


def _in_utc(moment: datetime) -> datetime:
    # `SqliteStore` gives UTC without saying so.
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
