"""The hook specs. They run when a store is opened, never for an operation.

A backend implements `statekeep_options`, `statekeep_open_store` and, if it has a log of its
own, `statekeep_open_checkpointer`. A layer implements `statekeep_options` and both `wrap` hooks.
The other hooks are optional. An implementation may leave out the arguments that it does not need.
"""

import pluggy

from statekeep_core._contracts import CheckpointerBackend, StoreBackend
from statekeep_core._options import Options
from statekeep_core._search import SearchBackend

hookspec = pluggy.HookspecMarker("statekeep")
#: The decorator that marks a plugin's function as a hook.
hookimpl = pluggy.HookimplMarker("statekeep")


@hookspec(firstresult=True)
def statekeep_options() -> type[Options] | None:
    """The model of this plugin's options."""


@hookspec(firstresult=True)
def statekeep_open_store(options: Options, create: bool) -> StoreBackend | None:
    """Open the Store contract. Without `create`, set nothing up: raise `NotFoundError`."""


@hookspec(firstresult=True)
def statekeep_open_checkpointer(
    options: Options, store: StoreBackend
) -> CheckpointerBackend | None:
    """Open a native log, sharing what it likes with the `store` that this plugin opened."""


@hookspec(firstresult=True)
def statekeep_open_search(
    options: Options, store: StoreBackend, create: bool
) -> SearchBackend | None:
    """Open search on the server. Make no request yet, since most programs will not search."""


@hookspec
def statekeep_pin_store(store: StoreBackend, key: str, content: bytes) -> None:
    """Say how to recognise the open store: the data of its item `key` always contains `content`.

    A backend that checks this within each request can raise `BackendError` once the store has been
    emptied or replaced, where it would otherwise answer that everything is missing.
    """


@hookspec(firstresult=True)
def statekeep_wrap_store(
    options: Options, store: StoreBackend, create: bool
) -> StoreBackend | None:
    """Put a layer over `store`. The space `meta` is for settings, and is left unwrapped."""


@hookspec(firstresult=True)
def statekeep_wrap_checkpointer(
    options: Options, checkpointer: CheckpointerBackend, store: StoreBackend
) -> CheckpointerBackend | None:
    """Put the layer over a native log. `store` is what `statekeep_wrap_store` returned."""


@hookspec(firstresult=True)
def statekeep_wrap_search(
    options: Options, search: SearchBackend, store: StoreBackend
) -> SearchBackend | None:
    """Put the layer over the server's search. A layer without this hook switches that off."""
