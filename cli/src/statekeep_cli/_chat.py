"""Messages of any provider or framework, read as one kind of chat.

Formats are told apart by the fields that they use, because their classes are not imported.
What is not understood is shown as data, and never left out.
"""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from statekeep_cli._wording import clipped, one_line, size

_ROLES = {
    **dict.fromkeys(("human", "request", "HumanMessageChunk"), "user"),
    **dict.fromkeys(("ai", "gpt", "model", "bot", "response", "AIMessageChunk"), "assistant"),
    "function": "tool",
}
_KNOWN_ROLES = {*_ROLES, "user", "assistant", "system", "developer", "tool"}
_CALL = re.compile(r".*(tool|function)[_-]?(call|use|execution_suggestion)")
_RESULT = re.compile(r".*(tool|function)[_-]?(call_output|result|return|response|execution_result)")
_FILE = re.compile(r"(input_)?(image|file|document|audio|video)([_-](url|data))?|binary|data|uri")
# Gemini and Bedrock name a part's kind by the one field that is set.
_WRAPPERS = {
    **dict.fromkeys(("function_call", "functionCall", "toolUse"), "tool_call"),
    **dict.fromkeys(("function_response", "functionResponse", "toolResult"), "tool_result"),
    **dict.fromkeys(("inline_data", "inlineData", "file_data", "image", "document"), "file"),
    **dict.fromkeys(("reasoningContent", "reasoningText"), "reasoning"),
}
_IMAGE_STARTS = {"iVBORw0KGgo": "png", "/9j/": "jpeg", "R0lGOD": "gif", "UklGR": "webp"}


@dataclass
class Piece:
    kind: Literal["text", "reasoning", "image", "file", "call", "result", "data"]
    #: Text, a call's arguments, an image's data URL, or what is known of a file.
    value: Any = None
    name: str = ""
    call_id: str = ""
    is_error: bool = False
    #: What a result holds.
    content: list["Piece"] = field(default_factory=list)
    #: A call's result.
    result: "Piece | None" = None


@dataclass
class Turn:
    number: int
    role: str
    pieces: list[Piece]
    created_at: datetime | None = None

    @property
    def summary(self) -> str:
        for piece in reversed(self.pieces):
            if piece.kind == "call":
                return f"calls {piece.name}"
            if piece.kind == "result":
                result = Turn(0, "", piece.content).summary
                return f"{piece.name}: {result}" if piece.name else result
            if piece.kind == "text":
                return clipped(" ".join(piece.value[:400].split()), 120)
        return next((one_line(p.value) if p.kind == "data" else p.kind for p in self.pieces), "")


def as_turn(number: int, message: Any, created_at: datetime | None = None) -> Turn:
    role, pieces = _message(message)
    kinds = {piece.kind for piece in pieces}
    return Turn(number, "tool" if kinds == {"result"} else role, pieces, created_at)


def is_message(value: Any) -> bool:
    return _message(value)[0] != "message"


def paired(turns: Iterable[Turn]) -> list[Turn]:
    """The same chat, with each tool result moved to its call."""
    waiting: dict[str, list[Piece]] = {}
    chat = []
    for turn in turns:
        rest = []
        for piece in turn.pieces:
            calls = waiting.setdefault(piece.call_id or piece.name, [])
            if piece.kind == "result" and calls:
                # Models reuse ids, and calls without one are answered in order.
                calls.pop(-1 if piece.call_id else 0).result = piece
                continue
            if piece.kind == "call":
                calls.append(piece)
            rest.append(piece)
        if rest or not turn.pieces:
            chat.append(Turn(turn.number, turn.role, rest, turn.created_at))
    return chat


def _message(message: Any) -> tuple[str, list[Piece]]:
    if isinstance(message, tuple | list) and len(message) == 2 and _is_role(message[0]):
        message = {"role": message[0], "content": message[1]}
    if not isinstance(message, dict):
        return "message", list(_pieces(message))
    # An event of Google's ADK, and LangChain's own JSON, hold the message inside them.
    for key in ("content", "message", "data", "kwargs"):
        inner = message.get(key)
        if isinstance(inner, dict) and "role" not in message and is_message(inner):
            return _message(inner)
    role = _get(message, "role", "from")
    if isinstance(role, dict):
        role = role.get("value")
    role = role or next(filter(_is_role, map(message.get, ("type", "kind"))), None)
    if not isinstance(role, str):
        pieces = list(_pieces(message))
        is_item = any(piece.kind in ("call", "result", "reasoning") for piece in pieces)
        return "assistant" if is_item else "message", pieces
    role = _ROLES.get(role, role)
    body = _get(message, "content", "parts", "contents", "value", "text", "refusal")
    pieces = list(_pieces(body))
    if role == "tool" and not any(piece.kind == "result" for piece in pieces):
        return role, [_result({**message, "id": None, "content": body})]
    calls = _get(message, "tool_calls", "tools_calls", "function_call") or []
    # LangChain may list a call both in the content and beside it.
    known = {piece.call_id for piece in pieces if piece.kind == "call"}
    for call in calls if isinstance(calls, list) else [calls]:
        piece = _call(call) if isinstance(call, dict) else Piece("data", call)
        if piece.call_id not in known:
            pieces.append(piece)
    return role, pieces or ([] if body is not None else [Piece("data", message)])


def _is_role(value: Any) -> bool:
    return isinstance(value, str) and value in _KNOWN_ROLES


def _pieces(body: Any) -> Iterator[Piece]:
    if isinstance(body, str):
        if body:
            yield Piece("text", body)
    elif isinstance(body, list | tuple):
        for part in body:
            yield from _pieces(part)
    elif isinstance(body, dict):
        yield from _part(body, _text(body, "part_kind", "type", "kind"))
    elif body is not None:
        yield Piece("data", body)


def _part(part: dict[Any, Any], kind: str) -> Iterator[Piece]:
    wrapper = next((key for key in _WRAPPERS if isinstance(part.get(key), dict)), None)
    if wrapper and not kind:
        yield from _part(part[wrapper], _WRAPPERS[wrapper])
    elif _RESULT.fullmatch(kind) or (kind == "retry-prompt" and part.get("tool_name")):
        yield _result(part)
    elif _CALL.fullmatch(kind):
        yield _call(part)
    elif "reasoning" in kind or "thinking" in kind or part.get("thought") is True:
        body = _get(part, "thinking", "reasoning", "text", "summary", "content", "reasoningText")
        texts = (piece.value for piece in _pieces(body) if piece.kind == "text")
        yield Piece("reasoning", "\n\n".join(texts))
    elif _FILE.fullmatch(kind) and (file := _file(part)):
        yield file
    elif isinstance(part.get("text"), str) and (not kind or "text" in kind):
        yield from _pieces(part["text"])
    elif kind.endswith(("text", "prompt")) and "content" in part:
        yield from _pieces(part["content"])
    else:
        yield Piece("data", part)


def _call(part: dict[Any, Any]) -> Piece:
    function = part.get("function")
    fields = {**part, **function} if isinstance(function, dict) else part
    return Piece(
        "call",
        _parsed(_get(fields, "arguments", "args", "input")),
        _text(fields, "name", "tool_name"),
        _text(fields, "call_id", "tool_call_id", "toolUseId", "id"),
    )


def _result(part: dict[Any, Any]) -> Piece:
    request = part.get("suggestion")
    fields = {**request, **part} if isinstance(request, dict) else part
    body = _get(part, "result", "output", "response", "content")
    content = list(_pieces(body)) if isinstance(body, list) else []
    if not content or any(piece.kind not in ("text", "image", "file") for piece in content):
        content = [Piece("data", body)]
    for piece in content:
        if piece.kind in ("text", "data"):
            piece.kind, piece.value = "data", _parsed(piece.value)
    return Piece(
        "result",
        name=_text(fields, "name", "tool_name"),
        call_id=_text(fields, "call_id", "tool_call_id", "tool_use_id", "toolUseId", "id"),
        is_error=bool(_get(part, "is_error", "exception"))
        or part.get("status") in ("error", "failed")
        or part.get("part_kind") == "retry-prompt",
        content=content,
    )


def _file(part: dict[Any, Any]) -> Piece | None:
    fields = dict(part)
    for key in ("image_url", "source", "file", "media", "input_audio"):
        if isinstance(part.get(key), dict):
            fields |= part[key]
    name = _text(fields, "name", "filename", "display_name")
    mime = _text(fields, "mime_type", "mimeType", "media_type", "format")
    data = _get(fields, "data", "base64", "bytes", "data_base64", "file_data")
    url = _text(fields, "url", "image_url", "uri", "file_uri", "file_url", "file_id")
    if isinstance(data, dict):  # as Strands writes bytes in JSON
        data = data.get("data")
    if isinstance(data, bytes):
        data = base64.b64encode(data).decode()
    if match := re.match(r"data:([^;,]*)[^,]*;base64,", text := data if type(data) is str else url):
        mime, data = match[1], text[match.end() :]
    if not isinstance(data, str):
        return Piece("file", url, name or mime) if url else None
    data = data.replace("-", "+").replace("_", "/")
    # Go by the first bytes, not the declared type, so that the browser only ever gets an image.
    for start, subtype in _IMAGE_STARTS.items():
        if data.startswith(start) and not mime.startswith(("audio", "video", "wav")):
            return Piece("image", f"data:image/{subtype};base64,{data}", name or f"image/{subtype}")
    return Piece("file", size(len(data.rstrip("=")) * 3 // 4), name or mime)


def _parsed(value: Any) -> Any:
    """Arguments and results are often JSON inside a string."""
    if isinstance(value, str) and value[:1] in "{[":
        with suppress(ValueError, RecursionError):
            level = [parsed := json.loads(value)]
            # Very deep JSON can be parsed and yet be too deep to print.
            for _ in range(100):
                nested = (v for v in level if isinstance(v, dict | list))
                level = [c for v in nested for c in (v.values() if isinstance(v, dict) else v)]
                if not level:
                    return parsed
    return value


def _get(fields: dict[Any, Any], *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def _text(fields: dict[Any, Any], *keys: str) -> str:
    return next((fields[key] for key in keys if isinstance(fields.get(key), str)), "")
