"""Opening a namespace, from a URI or from what `to_dict` gave."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any
from urllib.parse import quote

from statekeep._api.environment import refuse_new_plain_store
from statekeep._codec import Codec
from statekeep._codec.classes import Classes
from statekeep._codec.registry import Registry
from statekeep._codec.rules import Rules
from statekeep._errors import ConfigError
from statekeep._limits import check_many
from statekeep._runtime import clock
from statekeep._runtime.counting import counted
from statekeep._runtime.watching import Watcher, check_on_event
from statekeep._storage.engine import Engine
from statekeep._storage.namespace import Namespace, not_portable
from statekeep_core import connect


def open_root(
    uri: str | os.PathLike[str] | None, types: Iterable[type], options: Mapping[str, Any]
) -> Namespace:
    """`options` holds the backend's, and the other keywords of `statekeep.open`."""
    options = dict(options)
    check_on_event(on_event := options.pop("on_event", None))
    slow_after = options.pop("slow_after", None)
    slow_seconds = None if slow_after is None else clock.duration(slow_after, "slow_after") / 1e6
    rules = Rules(store_excluded=options.pop("store_excluded", False))
    codec = Codec(classes=Classes(Registry(options.pop("imports", ())), rules))
    for cls in check_many([types] if isinstance(types, type) else types, "types"):
        codec.classes.register(cls)
    if uri is None:
        refuse_new_plain_store(options)
    connection = connect(uri, **options)
    if on_event is not None:
        store, logs = counted(connection.store), counted(connection.checkpointer)
        connection = replace(connection, store=store, checkpointer=logs)
    schema = (connection._shareable or {}).get("schema")
    query = f"?schema={quote(schema, safe='')}" if isinstance(schema, str) else ""
    watcher = Watcher(connection.uri + query, on_event, slow_seconds)
    return Namespace(Engine(connection, codec, watcher))


def reopen(
    config: Mapping[str, Any], types: Iterable[type], options: Mapping[str, Any]
) -> Namespace:
    if not isinstance(config, Mapping) or not isinstance(config.get("uri"), str):
        raise ConfigError("This is not what to_dict() returns: it has no 'uri'.")
    path = check_many(config.get("namespace", ()), "namespace")
    if config.get("store_excluded") is True:
        options = {**options, "store_excluded": True}
    root = open_root(config["uri"], types, {**config.get("options", {}), **options})
    if root.engine.connection._shareable is None:
        root.engine.close()
        raise not_portable(root.engine.connection.uri)
    return reduce(Namespace.child, path, root)
