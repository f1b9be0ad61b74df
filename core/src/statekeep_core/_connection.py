"""From a URI to open backends."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pydantic

from statekeep_core import _plugins
from statekeep_core._contracts import CheckpointerBackend, Limits, PoolStats, StoreBackend
from statekeep_core._environment import default_uri, has_unused_keys, plain_store_refused
from statekeep_core._errors import ConfigError, NotFoundError
from statekeep_core._format import Marker, UpgradingLogs, UpgradingStore
from statekeep_core._options import Options, option_names, shareable, validate
from statekeep_core._plugins import Plugin
from statekeep_core._retrying import RetryingLogs
from statekeep_core._search import SearchBackend
from statekeep_core._settling import SettlingStore
from statekeep_core._splitting import SplittingStore
from statekeep_core._uri import Uri


class CoreOptions(Options):
    """The options that every URI takes."""

    cache_bytes: int = pydantic.Field(
        128_000_000, ge=0, description="Memory for the threads in use"
    )
    workers: int = pydantic.Field(32, ge=1, description="OS threads that run async calls")


@dataclass(frozen=True, repr=False)
class Connection:
    """The open backends of one URI, as its outermost layer presents them."""

    store: StoreBackend
    #: None if the plugin has no log of its own.
    checkpointer: CheckpointerBackend | None
    #: The URI, without secrets or options.
    uri: str
    _settings: CoreOptions
    # None if no other process can connect.
    _shareable: dict[str, Any] | None
    _marker: Marker
    _pool_stats: Callable[[], PoolStats | None]
    #: None unless the plugin searches on its server, and every layer wraps that.
    search: SearchBackend | None = None
    _limits: Limits = field(default_factory=Limits)

    def close(self) -> None:
        """Close the log and the store."""
        try:
            if self.checkpointer is not None:
                self.checkpointer.close()
        finally:
            self.store.close()


def connect(
    uri: str | os.PathLike[str] | None = None, *, create: bool = True, **options: Any
) -> Connection:
    """Open the backends as `statekeep.open` does, for tools that work on stored bytes."""
    parsed = Uri.parse(default_uri() if uri is None else uri)
    *layers, backend = plugins = _load(parsed.scheme)
    driver = "+".join(parsed.scheme.split("+")[len(plugins) :])
    parsed = replace(parsed, scheme=backend.scheme, driver=driver)
    settings, *configured = _configure(plugins, parsed, {**parsed.query, **options})
    own = configured[-1]
    names = [layer.scheme for layer in layers]
    address = own.to_uri(parsed)
    # A store that is not portable is in this process's memory, where encryption adds nothing.
    if uri is None and create and own.portable and has_unused_keys(names):
        try:
            connect(create=False, **options).close()
        except NotFoundError:
            raise plain_store_refused(address) from None

    with ExitStack() as undo:
        store = _open(backend, "statekeep_open_store", StoreBackend, options=own, create=create)
        undo.callback(store.close)
        pin = partial(backend.call, "statekeep_pin_store", store=store)
        log = backend.call("statekeep_open_checkpointer", options=own, store=store)
        if log is not None:
            undo.callback(log.close)
        search = backend.call("statekeep_open_search", options=own, store=store, create=create)
        limits, settling = Limits(), None
        if not store.is_self_sufficient:
            store = settling = SettlingStore(store)
            limits = settling.limits
            log = log and RetryingLogs(log, limits)
            if limits.max_value_bytes:
                store = SplittingStore(settling, limits.max_value_bytes)
        marker, pool_stats = Marker(store, log, names, create, address), store.pool_stats
        pin(**marker.pin())
        if marker.is_upgrading:
            store, log = UpgradingStore(store, marker), log and UpgradingLogs(log, marker)
        for layer, given in reversed(list(zip(layers, configured, strict=False))):
            hook = "statekeep_wrap_store"
            store = _open(layer, hook, StoreBackend, options=given, store=store, create=create)
            if log is not None:
                hook, kind = "statekeep_wrap_checkpointer", CheckpointerBackend
                log = _open(layer, hook, kind, options=given, checkpointer=log, store=store)
            if search is not None:
                hook = "statekeep_wrap_search"
                search = layer.call(hook, options=given, search=search, store=store)
        undo.pop_all()

    shared = {name: v for part in (settings, *configured) for name, v in shareable(part).items()}
    full = "+".join([*names, address])
    portable = shared if own.portable else None
    return Connection(store, log, full, settings, portable, marker, pool_stats, search, limits)


def _load(scheme: str) -> list[Plugin]:
    """The layers of a scheme such as `encrypted+postgresql+psycopg`, then its backend."""
    claims = _plugins.installed()
    plugins = []
    parts = scheme.split("+")
    while parts:
        plugin = _plugins.load(parts.pop(0), claims)
        plugins.append(plugin)
        if plugin.is_layer:
            continue
        if parts and "+".join(parts) not in plugin.options.drivers:
            raise ConfigError(
                f"{plugin.scheme} has no driver {'+'.join(parts)!r}. "
                f"A layer goes first, as in encrypted+{plugin.scheme}://."
            )
        return plugins
    raise ConfigError(f"{scheme} is a layer and needs a backend, as in {scheme}+file:///path.")


def _configure(plugins: list[Plugin], uri: Uri, given: Mapping[str, Any]) -> list[Any]:
    """The core's options, then each plugin's. An option goes to whoever declares it."""
    models: list[type[Options]] = [CoreOptions, *(plugin.options for plugin in plugins)]
    takes = list(map(option_names, models))
    valid = sorted(set().union(*takes))
    passed_on = {name for name in uri.query if models[-1].passes_on(name)}
    for name in given:
        if name not in valid and name not in passed_on:
            meant = _plugins.nearest(name, valid)
            hint = f" Did you mean {meant!r}?" if meant else ""
            raise ConfigError(
                f"Unknown option {name!r} for {uri.scheme}.{hint} "
                f"The valid ones are: {', '.join(valid)}."
            )
    schemes = [uri.scheme, *(plugin.scheme for plugin in plugins)]
    return [
        validate(model, model.from_uri(uri) | {n: given[n] for n in names & set(given)}, scheme)
        for model, names, scheme in zip(models, takes, schemes, strict=True)
    ]


def _open(plugin: Plugin, hook: str, kind: type, **arguments: Any) -> Any:
    opened = plugin.call(hook, **arguments)
    if not isinstance(opened, kind):
        raise plugin.broken(f"{hook} returned {type(opened).__name__}, not a {kind.__name__}")
    return opened
