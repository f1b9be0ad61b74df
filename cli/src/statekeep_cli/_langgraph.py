"""Reading the LangGraph adapter's checkpoints without importing LangGraph."""

from collections.abc import Iterable, Iterator
from typing import Any

from statekeep import SavedState

_CHANNEL = "messages"
_STATUSES = {"__error__": "failed", "__interrupt__": "interrupted"}


def is_checkpoint(state: Any) -> bool:
    fields = ("channel_values", "channel_versions")
    return isinstance(state, dict) and all(isinstance(state.get(name), dict) for name in fields)


def is_bookkeeping(state: Any, path: str) -> bool:
    """Whether a change is to versions and triggers, which every step has, and not to a value."""
    triggers = ('channel_values["branch:', 'channel_values["join:')
    return is_checkpoint(state) and (
        not path.startswith("channel_values") or path.startswith(triggers)
    )


def status(saved: SavedState) -> str | None:
    """Why a run stopped before its end."""
    channels = {channel for channel, _ in _writes(saved)} if is_checkpoint(saved.state) else ()
    return next((word for channel, word in _STATUSES.items() if channel in channels), None)


def restore_messages(saved: SavedState, lineage: Iterable[SavedState]) -> None:
    """Put a `DeltaChannel`'s messages in the state, by replaying the writes of its ancestors.

    The graph's own reducer is not available, so this does what `add_messages` would.
    """
    if not is_checkpoint(saved.state) or _CHANNEL not in saved.state["channel_versions"]:
        return
    values = saved.state["channel_values"]
    start, newest_first = values.get(_CHANNEL), []
    for older in lineage if start is None and saved.checkpoint.needs_parent else ():
        if older.checkpoint.id != saved.checkpoint.id and is_checkpoint(older.state):
            newest_first += [value for name, value in _writes(older) if name == _CHANNEL][::-1]
            if (start := older.state["channel_values"].get(_CHANNEL)) is not None:
                break
    if _is_wrapped(start) or newest_first:
        values[_CHANNEL] = _replay([start or [], *reversed(newest_first)])


def _replay(writes: list[Any]) -> list[Any]:
    messages: dict[object, Any] = {}
    for write in writes:
        batch = write
        if _is_wrapped(write):
            messages, batch = {}, write["value"]
        for message in batch if isinstance(batch, list) else [batch]:
            fields = message if isinstance(message, dict) else {}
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


def _writes(saved: SavedState) -> Iterator[tuple[str, Any]]:
    """Pending writes, by their task's path. Each is attached as `[path, channel, value]`."""
    writes = [w for w in saved.attachments.values() if isinstance(w, list) and len(w) == 3]
    for _, channel, value in sorted(
        writes, key=lambda write: f"{write[0]:09}" if type(write[0]) is int else str(write[0])
    ):
        yield str(channel), value
