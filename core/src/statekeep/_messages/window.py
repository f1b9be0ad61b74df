"""Where a cut conversation may begin, for the message shapes that model providers use."""

from collections.abc import Iterator, Sequence
from typing import Any

_Link = tuple[bool, Any]
_CALL, _RESULT = True, False


def safe_start(messages: Sequence[Any]) -> int:
    """The first index from which no tool result lacks its call. `messages` are plain data.

    Dropping a result can drop a parallel call that came before it, and so that call's
    result has to go too.
    """
    start = 0
    called_at: dict[str, int] = {}
    last_call = -1
    for index, message in enumerate(messages):
        if not isinstance(message, dict):
            continue
        links = list(_links(message))
        if not links and message.get("role") == "user":
            break  # a new turn: what follows does not depend on what was cut
        for is_call, call_id in links:
            named = isinstance(call_id, str)
            if is_call:
                last_call = index
                if named:
                    called_at[call_id] = index
            elif (called_at.get(call_id, -1) if named else last_call) < start:
                start = index + 1
    return start


def _links(message: dict[str, Any]) -> Iterator[_Link]:
    kind = str(message.get("type"))
    # OpenAI Responses: items of their own, such as function_call and function_call_output.
    if kind.endswith("_call"):
        yield _CALL, message.get("call_id")
    elif kind.endswith("_call_output"):
        yield _RESULT, message.get("call_id")
    elif kind == "mcp_approval_request":
        yield _CALL, message.get("id")
    elif kind == "mcp_approval_response":
        yield _RESULT, message.get("approval_request_id")

    # Anthropic's content blocks, and statekeep.Message's parts.
    results = 0
    for part in (*_dicts(message.get("content")), *_dicts(message.get("parts"))):
        part_kind = str(part.get("type"))
        if part_kind.endswith("tool_use") or part_kind == "tool_call":
            yield _CALL, part.get("id")
        elif part_kind.endswith("tool_result"):
            results += 1
            yield _RESULT, part.get("tool_use_id") or part.get("call_id")

    # OpenAI chat, which LangChain's messages follow.
    for call in _dicts(message.get("tool_calls")):
        yield _CALL, call.get("id")
    if message.get("function_call"):
        yield _CALL, None
    if not results and (message.get("role") in ("tool", "function") or kind == "tool"):
        yield _RESULT, message.get("tool_call_id")


def _dicts(value: Any) -> list[dict[str, Any]]:
    items = value if isinstance(value, list | tuple) else ()
    return [item for item in items if isinstance(item, dict)]
