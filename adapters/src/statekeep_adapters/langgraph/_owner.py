"""What the saver and the store share: a Keep that knows LangGraph's values, and its tenants."""

import copy
from typing import Self

from langchain_core.runnables import RunnableConfig

from statekeep import Keep
from statekeep_adapters._setup import Where
from statekeep_adapters._values import ModelKeepOwner
from statekeep_adapters.langgraph._tenants import NamespaceSource, Tenants, below
from statekeep_adapters.langgraph._values import register_stand_in


# Another adapter on the same Keep would register the models' values, and so change how they
# are stored. A process that has only LangGraph must be able to load those too.
class KeepOwner(ModelKeepOwner):
    def __init__(
        self, where: Where, store_excluded: bool | None, namespace: NamespaceSource | None
    ) -> None:
        self._tenants = None if namespace is None else Tenants(namespace)
        self._fixed_path: tuple[str, ...] = ()
        super().__init__(where, store_excluded=store_excluded)
        register_stand_in(self.keep)

    def for_config(self, config: RunnableConfig) -> Self:
        """A view of the namespace that `config` names, for calls that take no config."""
        view = copy.copy(self)
        view._tenants, view._fixed_path, view._opened = None, self._path(config), False
        return view

    def _path(self, config: RunnableConfig | None = None) -> tuple[str, ...]:
        return self._tenants.path(config) if self._tenants else self._fixed_path

    def _keep_at(self, path: tuple[str, ...]) -> Keep:
        return below(self._data, path)
