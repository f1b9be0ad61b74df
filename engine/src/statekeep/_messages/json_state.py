"""A conversation as JSON-safe data. What JSON holds exactly stays readable."""

import base64
import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from statekeep._codec import PLAIN, Codec
from statekeep._errors import ConfigError, CorruptDataError
from statekeep._limits import check_many
from statekeep._messages.log import StoredMessage
from statekeep._runtime import clock
from statekeep._runtime.ids import stored_id
from statekeep._storage.compression import compress, decompress

_TAG = "$statekeep"


def to_state(lines: Sequence[StoredMessage]) -> dict[str, Any]:
    return {
        "messages": [_to_json(decompress(line.payload)) for line in lines],
        "entries": [
            {
                "id": line.id,
                "created_at": clock.to_datetime(line.created).isoformat(),
                "metadata": _to_json(line.metadata) if line.metadata else {},
            }
            for line in lines
        ],
    }


def from_state(state: Mapping[str, Any], codec: Codec) -> list[StoredMessage]:
    if not isinstance(state, Mapping) or "messages" not in state:
        raise ConfigError("This is not what serialize() returns: it has no 'messages'.")
    messages = check_many(state["messages"], "messages")
    entries = state.get("entries") or [{}] * len(messages)
    try:
        lines = [_line(m, entry, codec) for m, entry in zip(messages, entries, strict=True)]
    except (ValueError, TypeError, AttributeError, CorruptDataError) as error:
        raise ConfigError(f"This is not what serialize() returns: {error}") from error
    if len({line.stored_id for line in lines}) < len(lines):
        raise ConfigError("Two of the serialized messages have the same id.")
    return lines


def without_metadata(state: Mapping[str, Any]) -> set[str | bytes]:
    """The ids whose entries give no metadata, in a state that `from_state` has accepted."""
    entries = state.get("entries") or ()
    return {stored_id(e["id"]) for e in entries if e.get("id") and e.get("metadata") is None}


def _line(message: Any, entry: Mapping[str, Any], codec: Codec) -> StoredMessage:
    time, metadata = entry.get("created_at"), entry.get("metadata")
    return StoredMessage(
        stored_id(entry.get("id") or None),
        clock.from_datetime(datetime.fromisoformat(time), "created_at") if time else clock.now(),
        _from_json(dict(metadata), codec) if metadata else b"",
        compress(_from_json(message, codec)),
    )


def _to_json(data: bytes) -> Any:
    value = PLAIN.decode(data, None, True)
    # The comparison finds instances, which a raw read shows as dicts.
    if _is_json(value) and not _is_tagged(value) and PLAIN.encode(value) == data:
        return value
    return {_TAG: base64.b64encode(data).decode()}


def _from_json(value: Any, codec: Codec) -> bytes:
    if not _is_tagged(value):
        return codec.encode(value, "message")
    data = base64.b64decode(value[_TAG], validate=True)
    PLAIN.decode(data, None, True)
    return data


def _is_tagged(value: Any) -> bool:
    return type(value) is dict and value.keys() == {_TAG}


def _is_json(value: Any) -> bool:
    pending = [value]
    for item in pending:
        kind = type(item)
        if kind is list:
            pending += item
        elif kind is dict and all(type(key) is str for key in item):
            pending += (*item, *item.values())
        elif not (
            item is None
            or kind is bool
            or (kind is int and abs(item) <= 2**53)
            or (kind is float and math.isfinite(item))
            or (kind is str and item.encode(errors="replace").decode() == item)
        ):
            return False
    return True
