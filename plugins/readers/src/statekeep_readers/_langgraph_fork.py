"""A LangGraph checkpoint as the start of a new thread, which has none of its ancestors."""

from collections.abc import Iterable
from typing import Any

from statekeep import SavedState
from statekeep_readers._cutting import alone
from statekeep_readers._langgraph_channels import delta_history, is_chat, is_own_channel, replay

_CHECKPOINT_FIELDS = ("v", "ts", "channel_versions", "versions_seen", "updated_channels")
_COUNTERS = "counters_since_delta_snapshot"
_TASK = "00000000-0000-0000-0000-000000000001"


def self_contained(
    saved: SavedState, lineage: Iterable[SavedState], *, keeps_due: bool = True
) -> list[SavedState]:
    """The checkpoint with every channel's value, and without the next turn's input.

    Only the graph knows the reducer of a `DeltaChannel` that holds no messages. So its updates go
    with a parent that has nothing else, from which the graph rebuilds it.
    """
    snapshots, updates = delta_history(saved, lineage)
    values = {
        name: value
        for name, value in saved.state["channel_values"].items()
        if is_own_channel(name) or (keeps_due and name != "__start__")
    }
    for name in [*updates]:
        if is_chat(name, snapshots.get(name), updates[name]):
            values[name] = replay([snapshots.get(name) or [], *updates.pop(name)])
    # The rest of the metadata is a copy of the run's config, with its user and its run's id.
    metadata = {"source": "fork", "step": saved.checkpoint.metadata.get("step", -1), "parents": {}}
    fields = {name: saved.state[name] for name in _CHECKPOINT_FIELDS if name in saved.state}
    state = {**fields, "channel_values": values}
    if not (updates and (parent_id := saved.checkpoint.parent_id)):
        return [alone(saved, state, metadata)]
    written = [["", name, update] for name in updates for update in updates[name]]
    seeds: dict[str, Any] = {name: snapshots[name] for name in updates if name in snapshots}
    versions = {name: saved.state["channel_versions"][name] for name in seeds}
    start = {**fields, "channel_values": seeds, "channel_versions": versions, "versions_seen": {}}
    parent = alone(saved, start, {**metadata, "step": -2}, id=parent_id)
    parent.attachments.update({f"{_TASK}/{at}": write for at, write in enumerate(written)})
    metadata[_COUNTERS] = {name: [len(updates[name]), 1] for name in updates}
    return [parent, alone(saved, state, metadata, parent_id=parent_id, needs_parent=True)]
