"""What the saver and the store share: a Keep that knows LangGraph's values, and its tenants."""

import copy
from functools import reduce
from typing import Any, Self

from langchain_core.runnables import RunnableConfig

from statekeep import ConfigError, Keep
from statekeep_adapters._setup import Where
from statekeep_adapters._values import ModelKeepOwner
from statekeep_adapters.langgraph._store_sweeper import awaitable
from statekeep_adapters.langgraph._tenants import NamespaceSource, checked_source, path_named_by
from statekeep_adapters.langgraph._values import register_stand_in


# Another adapter on the same Keep would register the models' values, and so change how they
# are stored. A process that has only LangGraph must be able to load those too.
class KeepOwner(ModelKeepOwner):
    def __init__(
        self, where: Where, store_excluded: bool | None, namespace: NamespaceSource | None
    ) -> None:
        self._tenants = checked_source(namespace, "namespace")
        self._fixed_path: tuple[str, ...] = ()
        super().__init__(where, store_excluded=store_excluded)
        register_stand_in(self.keep)

    @classmethod
    def from_conn_string(
        cls, conn_string: str, *, pipeline: bool = False, pool_config: Any = None, **options: Any
    ) -> Self:
        """Open a URI, for `with` or `async with`. `pipeline` and `pool_config` are ignored."""
        if conn_string != ":memory:" and "://" not in conn_string:
            raise ConfigError(
                "from_conn_string takes a URI, such as sqlite:///store.db or postgresql://host/db."
            )
        return cls("memory://" if conn_string == ":memory:" else conn_string, **options)

    def setup(self) -> Any:
        """Do nothing, since a store is ready once it is open."""
        return awaitable(None)

    def for_config(self, config: RunnableConfig) -> Self:
        """A view of the namespace that `config` names, for calls that take no config."""
        view = copy.copy(self)
        view._tenants, view._fixed_path, view._opened = None, self._path(config), False
        return view

    def _path(self, config: RunnableConfig | None = None) -> tuple[str, ...]:
        return self._fixed_path if self._tenants is None else path_named_by(self._tenants, config)

    def _keep_at(self, path: tuple[str, ...]) -> Keep:
        return reduce(Keep.namespace, path, self._data)
