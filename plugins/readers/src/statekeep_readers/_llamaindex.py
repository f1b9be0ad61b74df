"""LlamaIndex's `ChatMessage`, whose parts are blocks."""

from typing import Any

from statekeep import Conversation, MessageEntry, TranscriptMessage
from statekeep_readers._data import as_dict, as_list, has_fields
from statekeep_readers._formats.messages import parse

# The field that holds each kind of file.
_FILES = {"image": "image", "audio": "audio", "video": "video", "document": "data"}


def with_active_end(path: list[MessageEntry], source: Conversation) -> list[MessageEntry]:
    """Give a fork about as many active messages as its source has, from a user's message on.

    Its last ones may have been archived to make room for messages that it does not have.
    """
    if not any(map(_is_archived, path)):
        return path
    active = sum(not _is_archived(entry) for entry in source.entries(raw=True))
    if active <= sum(not _is_archived(entry) for entry in path):
        return path
    asked = [at for at, entry in enumerate(path) if as_dict(entry.message).get("role") == "user"]
    start = next((at for at in asked if len(path) - at <= active), max(asked, default=0))
    for entry in filter(_is_archived, path[start:]):
        del entry.metadata["status"]
        entry.metadata.pop("none_active_before", None)
    return path


def _is_archived(entry: MessageEntry) -> bool:
    return entry.metadata.get("status") == "archived" and _is_own(entry.message)


def _is_own(value: Any) -> bool:
    return has_fields(value, "blocks", "additional_kwargs", "role")


def read_message(value: dict[Any, Any]) -> TranscriptMessage | None:
    if not _is_own(value):
        return None
    blocks, more = as_list(value["blocks"]), dict(as_dict(value["additional_kwargs"]))
    if any(as_dict(block).get("block_type") == "tool_call" for block in blocks):
        more.pop("tool_calls", None)  # the provider's own form of the same calls
    usual = {key: more.pop(key) for key in ("tool_calls", "tool_call_id", "name") if key in more}
    content: Any = [part for block in blocks for part in _parts(block)]
    role = as_dict(value["role"]).get("value", value["role"])
    parsed = parse(
        {"role": "assistant" if role == "chatbot" else role, "content": content, **usual}
    )
    parts = [part for _, group in parsed.groups for part in group]
    return TranscriptMessage.model_construct(
        role=parsed.role, parts=parts, name=parsed.name, extra=parsed.extra | more
    )


def _parts(block: Any) -> list[Any]:
    """Return a block in the form that other formats have."""
    fields = {key: value for key, value in as_dict(block).items() if value is not None}
    match kind := fields.pop("block_type", None):
        case "cache":
            return []
        case "tool_call":
            return [{"type": kind, "arguments": fields.pop("tool_kwargs", {}), **fields}]
        case "thinking":
            return [{"type": kind, "thinking": fields.get("content", "")}]
        case "citable" | "citation":
            inner = as_list(fields.pop("content", None)) or [fields.pop("cited_content", None)]
            return [*(part for each in inner for part in _parts(each)), {"type": kind, **fields}]
        case str() if kind in _FILES:
            fields["data"] = fields.pop(_FILES[kind], None)
            fields["mime_type"] = fields.pop(f"{kind}_mimetype", None)
            fields["url"] = fields.get("url") or fields.pop("path", None)
    return [{"type": kind, **fields} if kind else block]
