"""A LangGraph state's channels, where they have to be rebuilt from writes.

The graph's own reducers are not available. Messages are merged as `add_messages` would merge
them. Any other `DeltaChannel` is given as it is stored: its last snapshot, and the updates since.
"""

from collections.abc import Iterable
from typing import Any

from statekeep import SavedState
from statekeep_readers._data import as_dict
from statekeep_readers._formats.messages import is_message
from statekeep_readers._langgraph_tasks import writes

_USUAL = "messages"


def is_own_channel(name: object) -> bool:
    return not str(name).startswith(("branch:", "join:", "__pregel", "__start__"))


def chat_channel(saved: SavedState) -> str:
    """`messages` or, in a state without that, the longest list of messages."""
    values = saved.state["channel_values"]
    if values.get(_USUAL):
        return _USUAL
    chats = (name for name in values if is_own_channel(name) and type(values[name]) is list)
    return max(
        (name for name in chats if _has_messages(values[name])),
        key=lambda name: len(values[name]),
        default=_USUAL,
    )


def replayed(saved: SavedState, lineage: Iterable[SavedState]) -> SavedState:
    """With each `DeltaChannel` in the state, from the writes of its ancestors."""
    values, versions = saved.state["channel_values"], saved.state["channel_versions"]
    deltas = [_USUAL, *as_dict(saved.checkpoint.metadata.get("counters_since_delta_snapshot"))]
    missing = {name for name in deltas if name in versions and values.get(name) is None}
    snapshots = {name: value for name, value in values.items() if _is_wrapped(value)}
    updates: dict[str, list[Any]] = {name: [] for name in sorted(missing)}
    for older in lineage if missing and saved.checkpoint.needs_parent else ():
        if older.checkpoint.id == saved.checkpoint.id:
            continue
        for name in list(missing):
            updates[name] += _written(older, name)[::-1]
            if (start := as_dict(as_dict(older.state).get("channel_values")).get(name)) is not None:
                snapshots[name] = start
                missing.remove(name)
        if not missing:
            break
    names = dict.fromkeys([*snapshots, *(name for name in updates if updates[name])])
    rebuilt = {n: _rebuilt(n, snapshots.get(n), updates.get(n, [])[::-1]) for n in names}
    return _with(saved, rebuilt) if rebuilt else saved


def with_writes(saved: SavedState, channel: str) -> SavedState:
    """With the messages of the tasks that have finished in a step that has not."""
    if not (written := _written(saved, channel)):
        return saved
    start = saved.state["channel_values"].get(channel) or []
    return _with(saved, {channel: _replay([start, *written])})


def _rebuilt(name: str, snapshot: Any, updates: list[Any]) -> Any:
    if name == _USUAL or any(map(_has_messages, [snapshot, *updates])):
        return _replay([snapshot or [], *updates])
    if snapshot is None:
        return {"updates": updates}
    start = snapshot if as_dict(snapshot).keys() == {"value"} else {"value": snapshot}
    return {**start, "updates": updates} if updates else snapshot


def _has_messages(write: Any) -> bool:
    batch = write["value"] if _is_wrapped(write) else write
    return any(map(is_message, batch)) if type(batch) is list else is_message(batch)


def _with(saved: SavedState, channels: dict[str, Any]) -> SavedState:
    values = saved.state["channel_values"] | channels
    return saved.model_copy(update={"state": {**saved.state, "channel_values": values}})


def _written(saved: SavedState, channel: str) -> list[Any]:
    """In the order of their tasks' paths, as a run applies them."""
    own = (write for write in writes(saved) if write.channel == channel)
    ordered = sorted(own, key=lambda w: f"{w.path:09}" if type(w.path) is int else str(w.path))
    return [write.value for write in ordered]


def _replay(written: list[Any]) -> list[Any]:
    messages: dict[object, Any] = {}
    for write in written:
        batch = write
        if _is_wrapped(write):
            messages, batch = {}, write["value"]
        for message in batch if isinstance(batch, list) else [batch]:
            fields = as_dict(message)
            name = fields["id"] if isinstance(fields.get("id"), str) else object()
            if fields.get("type") != "remove":
                messages[name] = message
            elif name == "__remove_all__":
                messages.clear()
            else:
                messages.pop(name, None)
    return list(messages.values())


def _is_wrapped(value: Any) -> bool:
    """A snapshot or an `Overwrite`, read without its class."""
    return (
        isinstance(value, dict)
        and value.keys() <= {"value", "type"}
        and isinstance(value.get("value"), list)
    )
