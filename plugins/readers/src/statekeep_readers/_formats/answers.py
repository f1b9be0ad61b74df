"""A result that says that a call failed, in the format of the call."""

from typing import Any, NamedTuple

from statekeep_readers._formats.fields import ToolLink

FAILURE = "The call was interrupted, and it is not known whether the tool ran."


class Answer(NamedTuple):
    message: dict[str, Any]
    #: If all results must be in the message that follows the call, the field that holds them.
    field: str | None = None


def answer_to(call: ToolLink, message: dict[str, Any]) -> Answer | None:
    """None if the format has no way to say it. `message` is the one that made the call."""
    call_id, name, style = call.id, call.name, call.style
    has_id = {"id": call_id} if call_id != name else {}
    if message.get("type") == "ai":
        fields = {"tool_call_id": call_id, "name": name, "content": FAILURE, "status": "error"}
        return Answer({"type": "tool", **fields})
    if message is call.source:
        if style == "mcp_approval_request":
            fields = {"type": "mcp_approval_response", "approval_request_id": call_id}
            return Answer({**fields, "approve": False, "reason": FAILURE})
        if style in ("function_call", "custom_tool_call", "apply_patch_call"):
            status = {"status": "failed"} if style == "apply_patch_call" else {}
            return Answer(
                {"type": f"{style}_output", "call_id": call_id, "output": FAILURE, **status}
            )
        return None
    part: dict[str, Any]
    match style:
        case "tool_calls" | "invalid_tool_calls":
            return Answer({"role": "tool", "tool_call_id": call_id, "content": FAILURE})
        case "function_call" if "function_call" in message:
            return Answer({"role": "function", "name": name, "content": FAILURE})
        case "function_call" | "functionCall" if "parts" in message:
            key = "function_response" if style == "function_call" else "functionResponse"
            part = {key: {**has_id, "name": name, "response": {"error": FAILURE}}}
            return Answer({"role": "user", "parts": [part]}, "parts")
        case "tool_use":
            part = {"type": "tool_result", "tool_use_id": call_id, "content": FAILURE}
            return Answer({"role": "user", "content": [{**part, "is_error": True}]}, "content")
        case "toolUse":
            part = {"toolUseId": call_id, "status": "error", "content": [{"text": FAILURE}]}
            return Answer({"role": "user", "content": [{"toolResult": part}]}, "content")
        case "tool_call" if "parts" in message:
            part = {"type": "tool_result", "call_id": call_id, "result": FAILURE, "is_error": True}
            return Answer({"role": "tool", "parts": [part]})
        case "tool-call":
            part = {"part_kind": "tool-return", "tool_name": name, "tool_call_id": call_id}
            part["outcome"] = "failed"
            return Answer({"kind": "request", "parts": [{**part, "content": FAILURE}]}, "parts")
    return None
