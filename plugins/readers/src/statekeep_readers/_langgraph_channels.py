"""A LangGraph state's messages, where they have to be rebuilt from writes.

The graph's own reducer is not available, so this does what `add_messages` would.
"""

from collections.abc import Iterable
from typing import Any

from statekeep import SavedState
from statekeep_readers._data import as_dict
from statekeep_readers._langgraph_tasks import writes

_CHANNEL = "messages"


def is_own_channel(name: object) -> bool:
    return not str(name).startswith(("branch:", "join:", "__pregel", "__start__"))


def replayed(saved: SavedState, lineage: Iterable[SavedState]) -> SavedState:
    """With a `DeltaChannel`'s messages in the state, from the writes of its ancestors."""
    if _CHANNEL not in saved.state["channel_versions"]:
        return saved
    start, newest_first = saved.state["channel_values"].get(_CHANNEL), []
    for older in lineage if start is None and saved.checkpoint.needs_parent else ():
        if older.checkpoint.id != saved.checkpoint.id:
            newest_first += _written(older)[::-1]
            values = as_dict(as_dict(older.state).get("channel_values"))
            if (start := values.get(_CHANNEL)) is not None:
                break
    return _with(saved, start, newest_first[::-1]) if _is_wrapped(start) or newest_first else saved


def with_writes(saved: SavedState) -> SavedState:
    """With the messages of the tasks that have finished in a step that has not."""
    written = _written(saved)
    return _with(saved, saved.state["channel_values"].get(_CHANNEL), written) if written else saved


def _with(saved: SavedState, start: Any, written: list[Any]) -> SavedState:
    values = {**saved.state["channel_values"], _CHANNEL: _replay([start or [], *written])}
    return saved.model_copy(update={"state": {**saved.state, "channel_values": values}})


def _written(saved: SavedState) -> list[Any]:
    """In the order of their tasks' paths, as a run applies them."""
    own = (write for write in writes(saved) if write.channel == _CHANNEL)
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
