"""A whole message: its role, who said it and when, and the fields that hold its parts."""

from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby
from typing import Any, NamedTuple

from statekeep import DataPart, ReasoningPart, TextPart, ToolCallPart, ToolResultPart
from statekeep_readers._formats.fields import Fields, ToolLink, from_json
from statekeep_readers._formats.parts import CALL, RESULT, Part, Parts
from statekeep_readers._plugins import installed

_ROLES = {
    **dict.fromkeys(("human", "request", "HumanMessageChunk"), "user"),
    **dict.fromkeys(("ai", "gpt", "model", "bot", "response", "AIMessageChunk"), "assistant"),
    **dict.fromkeys(("gemini", "function_call"), "assistant"),
    **dict.fromkeys(("function", "observation", "function_response", "ToolMessageChunk"), "tool"),
    **{role: role for role in ("user", "assistant", "system", "developer", "tool")},
}
_BODIES = "content", "parts", "contents", "value", "text"
_CALLS = "tool_calls", "tools_calls", "invalid_tool_calls", "function_call"
# Of an ADK event and its actions. The timeline shows the changes to the state.
_EVENT_BOOKKEEPING = (
    *("branch", "isolation_scope", "cache_metadata", "cache_creation_token_count"),
    *("state_delta", "agent_state", "end_of_agent", "skip_summarization"),
)
# The actions of a tool's result that a call also shows.
_SHOWN_BY_CALLS = "transfer_to_agent", "requested_tool_confirmations", "requested_auth_configs"
# What a file of bare messages may hold, beside those that are plainly messages.
_LOOSE_MARKS = {"role"}, {"from", "value"}, {"type", "content"}, {"type", "call_id"}


class Parsed(NamedTuple):
    #: The parts, grouped by role. There is at least one group.
    groups: list[tuple[str, list[Part]]]
    links: list[ToolLink]
    extra: dict[str, Any]
    name: str | None = None
    id: str | None = None
    created_at: datetime | None = None
    #: It is an item of OpenAI's Responses API that the model produced.
    is_output_item: bool = False
    #: It says nothing, and only records something for its framework.
    is_bookkeeping: bool = False

    @property
    def role(self) -> str:
        return self.groups[0][0]

    @property
    def is_only_reasoning(self) -> bool:
        return all(type(part) is ReasoningPart for _, parts in self.groups for part in parts)


def is_message(value: Any, *, loosely: bool = False) -> bool:
    """Whether plain data is a message in a known format, and not only a record with a `role`."""
    if not isinstance(value, dict):
        return _is_pair(value) and not loosely
    if loosely and any(mark <= value.keys() for mark in _LOOSE_MARKS):
        return True
    known = _is_event(value) or _wrapper(value) or _role(value) or _is_item(value)
    return bool(known or _from_plugin(value))


def own_id(value: Any) -> str | None:
    keys = ("id", "message_id", "tracking_id") if isinstance(value, dict) else ()
    return next((str(value[key]) for key in keys if _is_id(value.get(key))), None)


def parse(value: Any) -> Parsed:
    if isinstance(value, dict) and (parsed := _from_plugin(value)):
        return parsed
    if _is_pair(value):
        value = {"role": value[0], "content": value[1]}
    parts = Parts()
    if not is_message(value):
        part = TextPart.model_construct(text=value) if type(value) is str else DataPart(value=value)
        return Parsed([("message", [part])], [], {})
    fields = Fields(value)
    created_at, name = _time(value.get("timestamp")), ""
    if _is_event(value):
        role, name = _read_event(fields, parts)
    elif wrapper := _wrapper(value):
        inner = parse(fields.take(wrapper))
        return inner._replace(extra=fields.left() | inner.extra)
    elif role := _role(value):
        name = _read_message(fields, role, parts)
    else:
        parts.add(value)
        role, name = "assistant", parts.tool
    # A hosted tool's result is part of the model's own turn.
    is_model = role == "assistant" and (
        "role" in value or "kind" in value or any(type(p) is ToolCallPart for _, p in parts.found)
    )
    grouped = groupby(parts.found, lambda pair: role if is_model else pair[0] or role)
    groups = [(own, [part for _, part in pairs]) for own, pairs in grouped] or [(role, [])]
    is_item = groups[0][0] == "assistant" and (_is_item(value) or value.get("type") == "message")
    is_bookkeeping = parts.has_bookkeeping and not (parts.found or parts.extra)
    about = name or None, own_id(value), created_at
    return Parsed(groups, parts.links, parts.extra, *about, is_item, is_bookkeeping)


def _from_plugin(value: dict[Any, Any]) -> Parsed | None:
    """Read a message with the first installed format that knows it."""
    for read in installed("message_formats"):
        if (message := read(value)) is None:
            continue
        links = []
        for part in message.parts:
            if isinstance(part, ToolCallPart):
                source = _dict_with(part.id, value) or value
                links.append(ToolLink("call", part.id, part.name, source=source))
            elif isinstance(part, ToolResultPart):
                links.append(ToolLink("result", part.call_id))
        more = vars(message).get  # only a TranscriptMessage has these
        about = more("extra", {}), more("name"), own_id(value), more("created_at")
        return Parsed([(message.role, message.parts)], links, *about)
    return None


def _dict_with(text: str, value: Any) -> Any:
    """Return the innermost dict in `value` that has `text` as one of its values, or None."""
    children = [*value.values()] if type(value) is dict else value if type(value) is list else []
    inner = next(filter(None, (_dict_with(text, child) for child in children)), None)
    has_text = type(value) is dict and any(type(c) is str and c == text for c in children)
    return inner or (value if has_text else None)


def _read_message(fields: Fields, role: str, parts: Parts) -> str:
    speaker = fields.take("role", "from")
    if type(speaker) is str and _spelled(speaker) == "function_call":
        _read_calls(fields, parts)
    fields.open("additional_kwargs")
    name = next((v for k in ("name", "author_name") if type(v := fields.data.get(k)) is str), "")
    if instructions := fields.text("instructions"):
        parts.add({"part_kind": "instruction", "content": instructions})
    if thought := fields.take("reasoning_content", "reasoning", "thinking", "thinking_blocks"):
        parts.add_reasoning(thought)
    body, probe = next((v for k in _BODIES if (v := fields.data.get(k)) is not None), None), Parts()
    if role == "tool":
        probe.add(body)
    if role == "tool" and not any(link.kind == "result" for link in probe.links):
        fields.take("author_name")
        parts.add_result(fields)
        return name
    fields.take("name"), fields.take("author_name")
    parts.add(fields.take(*_BODIES))
    if refusal := fields.take("refusal"):
        parts.add_error("refusal", refusal)
    hidden = fields.data.get("additional_kwargs")
    # LangChain keeps the provider's own form of the calls there.
    copies = hidden.get("tool_calls") if type(hidden) is dict else None
    for key in _CALLS:
        calls = fields.take(key) or []
        if key not in fields.data and key == "function_call" and parts.links:
            continue  # LangChain's copy of a call that it has parsed
        for call in calls if isinstance(calls, list | tuple) else [calls]:
            parts.add_call(call, key) if isinstance(call, dict) else parts.add([call])
    if type(copies) is list and fields.data.get("tool_calls") is not None:
        for call in filter(lambda call: type(call) is dict, copies):
            parts.add_call(call, "tool_calls")
        fields.take("additional_kwargs")
    parts.note(fields)
    return name


def _read_calls(fields: Fields, parts: Parts) -> None:
    """ShareGPT gives one call, or a list of them, as JSON in the message's text."""
    given = from_json(fields.data.get("value", fields.data.get("content")))
    calls = given if type(given) is list else [given]
    if calls and all(type(call) is dict and "name" in call for call in calls):
        fields.take("value", "content")
        for call in calls:
            parts.add_call(fields.data, "sharegpt", Fields(call))


def _read_event(fields: Fields, parts: Parts) -> tuple[str, str]:
    """An event of Google's ADK."""
    author, content = fields.text("author"), fields.take("content")
    role = content.get("role") if type(content) is dict else None
    parts.add(content.get("parts") if type(content) is dict else content)
    if problem := ": ".join(
        filter(None, [fields.text("error_code"), fields.text("error_message")])
    ):
        parts.add_error("error", problem)
    for key in _EVENT_BOOKKEEPING:
        fields.take(key)
    if type(actions := fields.data.get("actions")) is dict:
        fields.take("actions")
        is_result = {link.kind for link in parts.links} == {"result"}
        hidden = _EVENT_BOOKKEEPING + _SHOWN_BY_CALLS * is_result
        parts.note(Fields({"actions": {k: v for k, v in actions.items() if k not in hidden}}))
    parts.has_bookkeeping = True
    parts.note(fields)
    is_user = author == "user" or (role == "user" and bool(parts.found) and not problem)
    return "user" if is_user else "assistant", "" if author == "user" else author


def _role(message: dict[Any, Any]) -> str:
    """The role, if the message has one and something to say in it."""
    role = message.get("role")
    if type(role) is dict:
        role = role.get("value")
    has_body = any(key in message for key in (*_BODIES, *_CALLS, "refusal", "tool_call_id"))
    if isinstance(role, str):
        role = _spelled(role)
        # A custom role counts only with the usual field for what was said.
        is_said = "content" in message or "parts" in message or (has_body and role in _ROLES)
        return _ROLES.get(role, role) if is_said or message.keys() == {"role"} else ""
    if type(sender := message.get("from")) is str and type(message.get("value")) is str:
        return _ROLES.get(_spelled(sender), sender if message.keys() == {"from", "value"} else "")
    kinds = (message.get(key) for key in ("type", "kind"))
    is_said = "content" in message or "parts" in message
    # As a type, these name an item or a tool's own data.
    roles = (k for k in kinds if k not in ("function_call", "function_response", "observation"))
    return next((_ROLES[k] for k in roles if is_said and type(k) is str and k in _ROLES), "")


def _spelled(role: str) -> str:
    """Return a known role as it is usually written, however it was typed. Others stay."""
    return usual if (usual := role.strip().lower()) in _ROLES else role


def _is_item(value: dict[Any, Any]) -> bool:
    if type(kind := value.get("type")) is not str or "role" in value:
        return False
    if kind == "reasoning":
        return "summary" in value or "content" in value
    has_id = any(_is_id(value.get(key)) for key in ("call_id", "id", "approval_request_id"))
    return (has_id or kind.startswith("tool_search")) and bool(
        CALL.fullmatch(kind) or RESULT.fullmatch(kind)
    )


def _is_event(value: dict[Any, Any]) -> bool:
    return type(value.get("author")) is str and (
        "invocation_id" in value or "invocationId" in value
    )


def _wrapper(value: dict[Any, Any]) -> str | None:
    """The field that holds the message itself, as in LangChain's own JSON."""
    keys = ("message", "data", "kwargs", "content") if "role" not in value else ()
    return next((k for k in keys if type(value.get(k)) is dict and is_message(value[k])), None)


def _is_pair(value: Any) -> bool:
    is_two = isinstance(value, tuple | list) and len(value) == 2
    return is_two and type(value[0]) is str and value[0] in _ROLES and type(value[1]) in (str, list)


def _is_id(value: Any) -> bool:
    return (type(value) is str and bool(value)) or (type(value) is int and abs(value) < 2**64)


def _time(value: Any) -> datetime | None:
    if type(value) is float:
        with suppress(ValueError, OverflowError, OSError):
            return datetime.fromtimestamp(value, UTC)
    return value if isinstance(value, datetime) and value.tzinfo else None
