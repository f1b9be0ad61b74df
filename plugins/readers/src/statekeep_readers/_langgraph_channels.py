"""A LangGraph state's channels, where they have to be rebuilt from writes.

The graph's own reducers are not available. Messages are merged as `add_messages` would merge
them. Any other `DeltaChannel` is given as it is stored: its last snapshot, and the updates since.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from statekeep import Checkpoint, SavedState
from statekeep_readers._data import as_dict, as_list
from statekeep_readers._formats.messages import is_message, own_id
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
    snapshots, updates = delta_history(saved, lineage)
    rebuilt = {name: _rebuilt(name, snapshots.get(name), updates[name]) for name in updates}
    return _with(saved, rebuilt) if rebuilt else saved


def delta_history(
    saved: SavedState, lineage: Iterable[SavedState]
) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """By `DeltaChannel`, its last snapshot if it has one, and the updates since."""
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
    return snapshots, {name: updates.get(name, [])[::-1] for name in names}


class ChannelLists:
    """A channel's messages at each checkpoint of a history, taken oldest first."""

    def __init__(self, history: Iterable[Checkpoint], channel: str) -> None:
        self._channel = channel
        self._children = Counter(each.parent_id for each in history if each.needs_parent)
        # Of each that a later one is rebuilt from: its messages, its writes, and if it stores them.
        self._parents: dict[str | None, tuple[list[Any], list[Any], bool]] = {}
        # The ids of all that a write could replace.
        self._seen: set[str | None] = set()

    def next(self, saved: SavedState) -> list[Any]:
        own = saved.checkpoint
        value = as_dict(as_dict(saved.state).get("channel_values")).get(self._channel)
        if value is None and own.needs_parent and own.parent_id in self._parents:
            messages = self._after(*self._parents[own.parent_id])
        else:
            messages = as_list(as_dict(value).get("value", value))
        self._children[own.parent_id] -= own.needs_parent
        if not self._children[own.parent_id]:
            self._parents.pop(own.parent_id, None)
        if self._children[own.id]:
            self._parents[own.id] = messages, _written(saved, self._channel), value is not None
        return messages

    def _after(self, before: list[Any], written: list[Any], is_snapshot: bool) -> list[Any]:
        self._seen.update(map(own_id, before) if is_snapshot else ())
        new = [message for write in written for message in _batch(write)]
        ids = {*map(own_id, new)} - {None}
        # Most steps only add messages, and need not go through those that are there.
        only_adds = self._seen.isdisjoint(ids) and not any(map(_is_wrapped, written))
        self._seen |= ids
        return before + new if only_adds and replay(written) == new else replay([before, *written])


def is_chat(name: str, snapshot: Any, updates: list[Any]) -> bool:
    return name == _USUAL or any(map(_has_messages, [snapshot, *updates]))


def with_writes(saved: SavedState, channel: str) -> SavedState:
    """With the messages of the tasks that have finished in a step that has not."""
    if not (written := _written(saved, channel)):
        return saved
    start = saved.state["channel_values"].get(channel) or []
    return _with(saved, {channel: replay([start, *written])})


def _rebuilt(name: str, snapshot: Any, updates: list[Any]) -> Any:
    if is_chat(name, snapshot, updates):
        return replay([snapshot or [], *updates])
    if snapshot is None:
        return {"updates": updates}
    start = snapshot if as_dict(snapshot).keys() == {"value"} else {"value": snapshot}
    return {**start, "updates": updates} if updates else snapshot


def _has_messages(write: Any) -> bool:
    return any(map(is_message, _batch(write)))


def _batch(write: Any) -> list[Any]:
    batch = write["value"] if _is_wrapped(write) else write
    return batch if isinstance(batch, list) else [batch]


def _with(saved: SavedState, channels: dict[str, Any]) -> SavedState:
    values = saved.state["channel_values"] | channels
    return saved.model_copy(update={"state": {**saved.state, "channel_values": values}})


def _written(saved: SavedState, channel: str) -> list[Any]:
    """In the order of their tasks' paths, as a run applies them."""
    own = (write for write in writes(saved) if write.channel == channel)
    ordered = sorted(own, key=lambda w: f"{w.path:09}" if type(w.path) is int else str(w.path))
    return [write.value for write in ordered]


def replay(written: list[Any]) -> list[Any]:
    messages: dict[object, Any] = {}
    for write in written:
        if _is_wrapped(write):
            messages = {}
        for message in _batch(write):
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
