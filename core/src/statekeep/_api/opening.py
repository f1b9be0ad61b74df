"""Opening a namespace, from a URI or from what `to_dict` gave."""

import os
import weakref
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

from statekeep._codec import Codec
from statekeep._codec.classes import Classes
from statekeep._codec.registry import Registry
from statekeep._codec.rules import Rules
from statekeep._errors import ConfigError
from statekeep._limits import check_many
from statekeep._storage.engine import Engine
from statekeep._storage.namespace import Namespace, not_portable
from statekeep.backend import connect


def open_root(
    uri: str | os.PathLike[str] | None, types: Iterable[type], options: Mapping[str, Any]
) -> Namespace:
    """`options` holds the backend's, and the codec's `imports` and `store_excluded`."""
    options = dict(options)
    rules = Rules(store_excluded=options.pop("store_excluded", True))
    codec = Codec(classes=Classes(Registry(options.pop("imports", ())), rules))
    for cls in check_many([types] if isinstance(types, type) else types, "types"):
        codec.classes.register(cls)
    connection = connect(uri, **options)
    # Weakly, since a codec is only freed by the collector, and must not keep a backend open.
    marker = weakref.proxy(connection._marker)
    codec.is_format_2 = lambda: marker.is_format_2()
    return Namespace(Engine(connection, codec))


def reopen(
    config: Mapping[str, Any], types: Iterable[type], options: Mapping[str, Any]
) -> Namespace:
    if not isinstance(config, Mapping) or not isinstance(config.get("uri"), str):
        raise ConfigError("This is not what to_dict() returns: it has no 'uri'.")
    path = check_many(config.get("namespace", ()), "namespace")
    if config.get("store_excluded") is False:
        options = {**options, "store_excluded": False}
    root = open_root(config["uri"], types, {**config.get("options", {}), **options})
    if root.engine.connection._shareable is None:
        root.engine.close()
        raise not_portable(root.engine.connection.uri)
    return reduce(Namespace.child, path, root)
