"""From a URI to open backends."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import pydantic

from statekeep_core import _plugins
from statekeep_core._contracts import CheckpointerBackend, Limits, PoolStats, StoreBackend
from statekeep_core._errors import ConfigError
from statekeep_core._format import Marker
from statekeep_core._layers import CheckpointerLayer, StoreLayer, beside
from statekeep_core._options import Options, option_names, shareable, validate
from statekeep_core._plugins import Plugin
from statekeep_core._search import SearchBackend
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
    #: None unless the plugin searches on its server, and every layer wraps that.
    search: SearchBackend | None
    _settings: CoreOptions
    # None if no other process can connect.
    _shareable: dict[str, Any] | None
    _marker: Marker
    _pool_stats: Callable[[], PoolStats | None]
    _limits: Limits

    def close(self) -> None:
        """Close the log and the store."""
        try:
            if self.checkpointer is not None:
                self.checkpointer.close()
        finally:
            self.store.close()


class Target:
    """The plugins and the options that a URI names. Making one opens nothing."""

    def __init__(self, uri: str | os.PathLike[str] | None, options: Mapping[str, Any]) -> None:
        parsed = Uri.parse(_default_uri() if uri is None else uri)
        *self.layers, self.backend = plugins = _load(parsed.scheme)
        driver = "+".join(parsed.scheme.split("+")[len(plugins) :])
        parsed = replace(parsed, scheme=self.backend.scheme, driver=driver)
        #: The core's options, each layer's, and the backend's.
        self.options = _configure(plugins, parsed, {**parsed.query, **options})
        self.address: str = self.options[-1].to_uri(parsed)


def connect(
    uri: str | os.PathLike[str] | None = None, *, create: bool = True, **options: Any
) -> Connection:
    """Open the backends as `statekeep.open` does, for tools that work on stored bytes."""
    target = Target(uri, options)
    backend, names = target.backend, [layer.scheme for layer in target.layers]
    settings, *layer_options, own = target.options
    with ExitStack() as undo:
        store = bare = backend.open("statekeep_open_store", options=own, create=create)
        undo.callback(store.close)
        if log := backend.open("statekeep_open_checkpointer", options=own, store=store):
            undo.callback(log.close)
        search = backend.call("statekeep_open_search", options=own, store=store, create=create)
        limits = Limits()
        if not store.is_self_sufficient:
            from statekeep_core._plain import idempotent, retrying, splitting  # noqa: PLC0415

            store = splitting.SplittingStore(idempotent.IdempotentStore(store))
            log, limits = log and retrying.RetryingLogs(log, store.limits), store.limits
        marker = Marker(store, log, names, create, target.address)
        backend.call("statekeep_pin_store", store=bare, **marker.pin())
        if marker.is_upgrading:
            store = StoreLayer(store, before_write=marker.upgrade)
            log = log and CheckpointerLayer(log, before_write=marker.upgrade)
        for layer, given in reversed(list(zip(target.layers, layer_options, strict=True))):
            below, log_below = store, log
            store = layer.open("statekeep_wrap_store", options=given, store=store, create=create)
            if log is not None:
                hook = "statekeep_wrap_checkpointer"
                log = layer.open(hook, options=given, checkpointer=log, store=store)
                store = store if log is log_below else beside(log, store, below)
            if search is not None:
                hook = "statekeep_wrap_search"
                search = layer.call(hook, options=given, search=search, store=store)
        undo.pop_all()

    shared = {name: v for part in target.options for name, v in shareable(part).items()}
    full, portable = "+".join([*names, target.address]), shared if own.portable else None
    return Connection(store, log, full, search, settings, portable, marker, bare.pool_stats, limits)


def _default_uri() -> str:
    if uri := os.environ.get("STATEKEEP_URI", "./.statekeep").strip():
        return uri
    # Most likely a secret or a template's variable was missing when it was set.
    raise ConfigError(
        "STATEKEEP_URI is set but empty. Set it to the store's URI, or unset it to use the folder "
        "./.statekeep."
    )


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
        if (driver := "+".join(parts)) and driver not in plugin.options.drivers:
            layer = driver if parts[0] in claims else "layer"
            raise ConfigError(
                f"{plugin.scheme} has no driver {driver!r}. "
                f"A layer goes first, as in {layer}+{plugin.scheme}://."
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
