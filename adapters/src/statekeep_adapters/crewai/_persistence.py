"""CrewAI's interface for flow persistence."""

import os
from functools import partial
from pathlib import Path
from typing import Any, Self

from crewai.flow.async_feedback.types import PendingFeedbackContext
from crewai.flow.persistence import FlowPersistence, SQLiteFlowPersistence
from pydantic import BaseModel, PrivateAttr, computed_field

from statekeep import ConfigError, Keep
from statekeep_adapters._ids import as_name
from statekeep_adapters._setup import Where
from statekeep_adapters.crewai._copying import copy_all
from statekeep_adapters.crewai._flows import FEEDBACK, Flows


class StatekeepFlowPersistence(FlowPersistence):
    """For `@persist(...)` and `Flow(persistence=...)`. `where` is a `Keep` or a URI.

    CrewAI serializes this object into its checkpoints and flow definitions. That gives
    `Keep.to_dict`, which has no secret, and restoring it reconnects as `Keep.recreate` does.
    """

    persistence_type: str = "StatekeepFlowPersistence"
    _flows: Flows = PrivateAttr()

    def __init__(
        self, where: Where = None, *, store_excluded: bool | None = None, **serialized: Any
    ) -> None:
        if unknown := serialized.keys() - {"persistence_type", "connection"}:
            raise TypeError(f"StatekeepFlowPersistence takes no {min(unknown)!r}.")
        super().__init__()
        if "connection" in serialized:
            self._flows = _reconnected(serialized["connection"])
        else:
            self._flows = Flows(where, store_excluded=store_excluded)

    @property
    def keep(self) -> Keep:
        return self._flows.keep

    @keep.setter
    def keep(self, keep: Keep) -> None:
        self._flows.keep = keep

    @computed_field  # type: ignore[prop-decorator]
    @property
    def connection(self) -> dict[str, Any] | None:
        """How to reconnect, without secrets. None if the store is in this process's memory."""
        try:
            return self._flows._data.to_dict()
        except ConfigError:
            return None

    def init_db(self) -> None:
        """Do nothing: the store needs no setting up."""

    def save_state(
        self, flow_uuid: str, method_name: str, state_data: dict[str, Any] | BaseModel
    ) -> None:
        flows, name = self._flows, as_name(flow_uuid)
        flows.in_run(name, partial(flows.save, name, method_name, _as_dict(state_data)))

    def load_state(self, flow_uuid: str) -> dict[str, Any] | None:
        state = self._flows.load(as_name(flow_uuid))
        return state if isinstance(state, dict) else None

    def save_pending_feedback(
        self,
        flow_uuid: str,
        context: PendingFeedbackContext,
        state_data: dict[str, Any] | BaseModel,
    ) -> None:
        flows, name, state = self._flows, as_name(flow_uuid), _as_dict(state_data)
        pause = partial(flows.pause, name, context.to_dict(), state)
        self.save_state(flow_uuid, context.method_name, state)
        flows.in_run(name, pause)

    def load_pending_feedback(
        self, flow_uuid: str
    ) -> tuple[dict[str, Any], PendingFeedbackContext] | None:
        if not (pause := self._flows.load(as_name(flow_uuid), FEEDBACK)):
            return None
        return pause["state"], PendingFeedbackContext.from_dict(pause["context"])

    def clear_pending_feedback(self, flow_uuid: str) -> None:
        flows, name = self._flows, as_name(flow_uuid)
        flows.in_run(name, partial(flows.end_pause, name))

    def copy_from(self, source: SQLiteFlowPersistence | str | os.PathLike[str]) -> int:
        """Copy every flow of CrewAI's store, or of its file. Return how many were written.

        History, times and pending feedback come too, and calling it again adds only what is new.
        Flows that have other states here are left alone, and raise `ConflictError` at the end.
        """
        path = source.db_path if isinstance(source, SQLiteFlowPersistence) else source
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(
                f"copy_from takes a SQLiteFlowPersistence or its path, not {type(source).__name__}."
            )
        return copy_all(self._flows, Path(path))

    def close(self) -> None:
        """Close the Keep, unless it is the caller's own."""
        self._flows.close()

    async def aclose(self) -> None:
        await self._flows.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _reconnected(connection: dict[str, Any] | None) -> Flows:
    if connection is None:
        raise ConfigError(
            "This persistence was in one process's memory, so it cannot be restored. "
            "Use a folder or a server."
        )
    flows = Flows(Keep.recreate(connection))
    flows._opened = True
    return flows


def _as_dict(state: dict[str, Any] | BaseModel) -> dict[str, Any]:
    """A model is dumped as CrewAI's own store does it, since the flow validates that again."""
    if isinstance(state, dict):
        return state
    if not isinstance(state, BaseModel):
        raise ConfigError(f"A flow's state must be a dict or a model, not {type(state).__name__}.")
    try:
        return state.model_dump(mode="json")
    except Exception:  # whatever a field's serializer raises
        return state.model_dump()
