"""Ranking a store's items by a query: through the Keep's memories, or else by their words."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from langgraph.store.base import IndexConfig, ensure_embeddings, get_text_at_path

from statekeep import ConfigError, Keep, jsonable
from statekeep.reading import texts_in
from statekeep_adapters._setup import optional
from statekeep_adapters.langgraph._items import Record, as_stored, lifetime

if TYPE_CHECKING:
    from statekeep_search import Memories

#: The key of a record that lists the paths which are indexed, or is False.
INDEX = "index"


class ItemSearch:
    """An item's memory has its key, its value for filters, and its time, to tell puts apart."""

    def __init__(self, config: IndexConfig | None) -> None:
        if config and not (isinstance(config, Mapping) and config.get("embed")):
            raise ConfigError("index must be a dict with an 'embed', as LangGraph's stores take.")
        options: Mapping[str, Any] = config or {}
        if (distance := options.get("distance_type", "cosine")) != "cosine":
            raise ConfigError(
                f"A score here is a cosine, so distance_type cannot be {distance!r}. Leave it out, "
                "and check any threshold that you hold scores against."
            )
        self.is_on, embed = bool(options), options.get("embed")
        embed = ensure_embeddings(embed) if isinstance(embed, str) else embed
        self.embeddings = ensure_embeddings(embed) if options else None
        # LangGraph's wrapper of an async function refuses sync calls.
        self._embed = embed if hasattr(embed, "func") else getattr(embed, "afunc", embed)
        self._dims = options.get("dims")
        # `SqliteStore` has its own name for them.
        self._fields = options.get("fields") or options.get("text_fields") or ["$"]

    def memories(self, keep: Keep) -> "Memories":
        return keep.memories(self._embed, collection="langgraph", dims=self._dims)

    def marked(self, record: Record, given: Any) -> Record:
        """`record`, saying what is indexed of it. `given` is a put's `index`."""
        if given is False:
            return record | {INDEX: False}
        if not self.is_on:
            return record
        paths = self._fields if given is None else given
        return record | {INDEX: [paths] if isinstance(paths, str) else list(paths)}

    def add(
        self,
        keep: Keep,
        new: Mapping[str, Record],
        left: Mapping[str, timedelta | None] | None = None,
    ) -> None:
        """`left` is how long each item still lives, if that is not its whole TTL."""
        if indexed := {key: record for key, record in new.items() if record.get(INDEX)}:
            self.memories(keep).put_many(
                {
                    key: as_stored({"value": record["value"], "updated_at": record["updated_at"]})
                    for key, record in indexed.items()
                },
                texts={key: _texts(record) for key, record in indexed.items()},
                ttl=left or {key: lifetime(record) for key, record in indexed.items()},
            )

    def remove(self, keep: Keep, keys: Sequence[str]) -> None:
        if keys:
            self.memories(keep).delete_many(keys)

    def outdated(self, keep: Keep, current: Mapping[str, Record]) -> list[str]:
        """The keys of those indexed items whose memories are missing, or are of another put."""
        keys = [key for key, record in current.items() if record.get(INDEX)]
        found = self.memories(keep).get_many(keys, raw=True) if keys else {}
        return [k for k in keys if found.get(k, {}).get("updated_at") != current[k]["updated_at"]]


def by_words(query: str, candidates: Iterable[Record]) -> list[float]:
    """A rank for each, or 0 for no match. It is BM25 if the extra `search` is there."""
    texts = [
        [] if record.get(INDEX) is False else list(texts_in(list(record["value"].values())))
        for record in candidates
    ]
    scores: list[float] = optional("statekeep_search:rank", _count_words)(query, texts)
    return scores


def _count_words(query: str, texts: list[list[str]]) -> list[float]:
    words = {word.strip(".,;:!?'\"") for word in query.casefold().split()} - {""}
    return [sum(map(" ".join(own).casefold().__contains__, words)) for own in texts]


def _texts(record: Record) -> list[str]:
    texts, value = [], record["value"]
    for path in record[INDEX]:
        if path == "$":
            texts.append(json.dumps(jsonable(value), sort_keys=True, ensure_ascii=False))
            continue
        with suppress(TypeError):
            texts += get_text_at_path(value, path)
            continue
        texts += get_text_at_path(jsonable(value), path)
    return texts
