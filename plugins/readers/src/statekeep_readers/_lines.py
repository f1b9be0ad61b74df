"""A thread's messages as JSON Lines: one line for the chat, or a row for each message."""

import json
import re
from typing import Any

from statekeep import FilePart, ThreadInfo, jsonable
from statekeep_readers._formats.parts import content_of, text_or_json
from statekeep_readers._records import Stored
from statekeep_readers._transcript import numbered, paired

ROW_FIELDS = "namespace", "thread", "id", "time", "role", "text", "tool"
# Holds what would be misread as a field of a chat's line, and shows that `namespace` is ours.
OWN_FIELD = "statekeep"
_RESERVED = OWN_FIELD, "namespace", "thread_id", "messages"
# JSON allows these as they are, but a terminal would obey them or UTF-8 cannot hold them.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def as_chat(
    path: tuple[str, ...], thread_id: str, stored: list[Stored], info: ThreadInfo | None
) -> bytes:
    messages = jsonable([each.value for each in stored])
    where = {"namespace": list(path)} if path else {}
    fields, name = (jsonable(info.metadata), info.name) if info else ({}, None)
    own: dict[str, Any] = {}
    if clashing := {key: fields.pop(key) for key in _RESERVED if key in fields}:
        own["metadata"] = clashing
    if name != (fields.get("title") or fields.get("name")):
        own["name"] = name
    if own or (path and fields):
        fields[OWN_FIELD] = own
    return as_line({**where, "thread_id": thread_id, "messages": messages, **fields})


def as_rows(path: tuple[str, ...], thread_id: str, stored: list[Stored]) -> bytes:
    messages = numbered(stored)
    tools: dict[str, dict[str, None]] = {}
    for use in paired(messages):
        for place in filter(None, (use.called_at, use.answered_at)):
            if name := use.call.name if use.call else place.message.name:
                tools.setdefault(place.message.id, {})[name] = None
    rows = (
        (
            "/".join(path),
            thread_id,
            message.id,
            message.created_at and message.created_at.isoformat(timespec="microseconds"),
            message.role,
            "\n".join(filter(None, (plain_text(content_of(part)) for part in message.parts))),
            ", ".join(tools.get(message.id, ())) or None,
        )
        for message in messages
    )
    # Readers of tables refuse a lone surrogate, even as an escape.
    spelled = (
        [cell and cell.encode(errors="backslashreplace").decode() for cell in r] for r in rows
    )
    return b"".join(as_line(dict(zip(ROW_FIELDS, row, strict=True))) for row in spelled)


def plain_text(value: Any) -> str:
    if isinstance(value, FilePart):
        return f"[{value.name or value.url or value.mime_type}]"
    if isinstance(value, list) and any(isinstance(item, FilePart) for item in value):
        return "\n".join(map(plain_text, value))
    return text_or_json(value)


def as_line(value: dict[str, Any]) -> bytes:
    return escaped(json.dumps(value, ensure_ascii=False)).encode() + b"\n"


def escaped(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
