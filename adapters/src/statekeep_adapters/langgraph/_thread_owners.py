"""Giving each thread the owner that its run's config names."""

from collections.abc import Callable, Hashable
from typing import TypeAlias
from uuid import UUID

from langchain_core.runnables import RunnableConfig

from statekeep import Checkpointer, ConfigError, Keep
from statekeep.adapter import has_catalog
from statekeep_adapters._catalog import LONGEST
from statekeep_adapters._recent import Recent
from statekeep_adapters.langgraph._layout import Place

OwnerSource: TypeAlias = str | Callable[[RunnableConfig], str | int | UUID | None]


class ThreadOwners:
    """A thread's first owner stays.

    For each thread that is known to have one, this remembers the last checkpoint saved here. A
    child of that checkpoint needs no request. Any other may follow a deletion, or a worker that
    died before it had stored the owner, and so the owner is read.
    """

    def __init__(self, keep: Keep, source: OwnerSource) -> None:
        if not (callable(source) or (isinstance(source, str) and source)):
            raise ConfigError("owner must be a config key, or a function of the config.")
        if not has_catalog(keep):
            raise ConfigError(
                "StatekeepSaver(owner=) needs format 2, and this store has format 1 or has not "
                "finished its upgrade. Run `statekeep upgrade`, or call keep.upgrade()."
            )
        self._source = source
        self._last_saved = Recent[str | None]()

    def named_by(self, config: RunnableConfig) -> str | None:
        if isinstance(key := self._source, str):
            owner = config["configurable"].get(key, (config.get("metadata") or {}).get(key))
        else:
            owner = key(config)
        if owner is None or owner == "":
            return None
        if isinstance(owner, bool) or not isinstance(owner, str | int | UUID):
            raise ConfigError(f"An owner must be a str, int or UUID, not {type(owner).__name__}.")
        if len(text := str.__str__(owner) if isinstance(owner, str) else str(owner)) > LONGEST:
            raise ConfigError(f"An owner may have at most {LONGEST:,} characters.")
        return text

    def saved(
        self, key: Hashable, threads: Checkpointer, parent: Place, new_id: str, owner: str
    ) -> None:
        """Call this after each checkpoint. `key` names the thread and its namespace."""
        name, known = parent.thread_id, self._last_saved
        # A subgraph's checkpoint follows one of the root's, which has been checked.
        if parent.track and key in known:
            return
        # Taken out meanwhile, so that the next write tries again if this one fails.
        last = known.pop(key, None)
        if (last is None or last != parent.id) and owner_of(threads, name) is None:
            threads.update_thread(name, owner=owner)
        known.note(key, None if parent.track else new_id)

    def forget(self, key: Hashable) -> None:
        self._last_saved.pop(key, None)


def owner_of(threads: Checkpointer, thread_id: str) -> str | None:
    info = threads.get_thread(thread_id, raw=True)
    return info.owner if info else None
