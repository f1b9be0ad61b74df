"""The same names from either framework."""

import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeAlias

import statekeep
from statekeep_adapters._setup import needs_extra, optional

# With both installed, the one that the program has imported; with neither, the one to install.
if not TYPE_CHECKING and (
    "tenxgraph" not in sys.modules
    and ("pyagenity" in sys.modules or (find_spec("pyagenity") and not find_spec("tenxgraph")))
):
    with needs_extra("pyagenity", python=(3, 12)):
        from pyagenity.checkpointer import BaseCheckpointer
        from pyagenity.state import AgentState
        from pyagenity.utils.thread_info import ThreadInfo

        if not (Message := optional("pyagenity.state:Message", None)):
            from pyagenity.utils import Message

    StorageError = optional("pyagenity.exceptions.storage_exceptions:StorageError", PermissionError)
    StaleStateError = RuntimeError

    def isolation_scope(config: Any) -> str | None:
        """PyAgenity's configs carry no policy."""
        return None

else:
    with needs_extra("10xgraph", python=(3, 12)):
        from tenxgraph.core.authz import isolation_scope
        from tenxgraph.core.exceptions import StaleStateError, StorageError
        from tenxgraph.core.state import AgentState, Message
        from tenxgraph.storage.checkpointer import BaseCheckpointer
        from tenxgraph.utils.thread_info import ThreadInfo

__all__ = [
    "AgentState",
    "BaseCheckpointer",
    "Config",
    "Message",
    "StaleError",
    "StorageError",
    "ThreadInfo",
    "isolation_scope",
]

Config: TypeAlias = dict[str, Any]


class StaleError(StaleStateError, statekeep.ConflictError):
    """A `ConflictError` that code written for `PgCheckpointer` catches too."""
