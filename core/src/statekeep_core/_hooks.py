"""The hook specs. They run when a store is opened. A plugin may leave out unused arguments."""

from typing import Protocol

import pluggy

from statekeep_core._contracts import CheckpointerBackend as Logs
from statekeep_core._contracts import StoreBackend as Store
from statekeep_core._options import Options
from statekeep_core._search import SearchBackend as Search

hookspec = pluggy.HookspecMarker("statekeep")(firstresult=True)
#: The decorator that marks a plugin's function as a hook.
hookimpl = pluggy.HookimplMarker("statekeep")


class Hooks(Protocol):
    @hookspec
    def statekeep_options(self) -> type[Options]:
        """Return the model of this plugin's options."""

    @hookspec
    def statekeep_open_store(self, options: Options, create: bool) -> Store:
        """Open a backend's store. Without `create`, set nothing up: raise `NotFoundError`."""

    @hookspec
    def statekeep_open_checkpointer(self, options: Options, store: Store) -> Logs | None:
        """Optional: open native logs, which may share a connection with `store`."""

    @hookspec
    def statekeep_open_search(self, options: Options, store: Store, create: bool) -> Search | None:
        """Optional: open search on the server. Make no request, as most programs never search."""

    @hookspec
    def statekeep_pin_store(self, store: Store, key: str, content: bytes) -> None:
        """Optional: if the item `key` ever lacks `content`, the store was emptied or replaced."""

    @hookspec
    def statekeep_wrap_store(self, options: Options, store: Store, create: bool) -> Store:
        """Put a layer over `store`. Leave the space `meta`, which holds settings, unchanged."""

    @hookspec
    def statekeep_wrap_checkpointer(
        self, options: Options, checkpointer: Logs, store: Store
    ) -> Logs:
        """Put the layer over native logs. `store` is what `statekeep_wrap_store` returned."""

    @hookspec
    def statekeep_wrap_search(self, options: Options, search: Search, store: Store) -> Search:
        """Optional: put the layer over the server's search, which is otherwise switched off."""
