"""The parts of a message: text, files, reasoning, tool calls and their results."""

import base64
import json
import re
from contextlib import suppress
from typing import Any, Literal

from statekeep import (
    DataPart,
    ErrorPart,
    FilePart,
    ReasoningPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
    jsonable,
)
from statekeep_readers._formats.fields import Fields, ToolLink, from_json

Part = TextPart | FilePart | ToolCallPart | ToolResultPart | ReasoningPart | ErrorPart | DataPart
CALL = re.compile(r"(.+[_-])call|.*tool_use|tool_execution_suggestion|program|mcp_approval_request")
RESULT = re.compile(
    r".+_call_output|.*(tool|function)[_-](result|return|response|execution_result)"
    r"|(tool_search|program)_output|mcp_approval_response"
)
_FILE = re.compile(
    r"(input_|hosted_)?(image|file|document|audio|video)([_-](url|data))?|binary|data|uri"
)
_HOSTED = re.compile(r"(server|mcp|builtin)[_-].*(use|call)")
_SUFFIX = re.compile(r"_(tool_)?(call|output|call_output|result)$")
# Gemini and Bedrock name a part's kind by the one field that is set.
_WRAPPERS = {
    **dict.fromkeys(("function_call", "functionCall", "toolUse"), "tool_call"),
    **dict.fromkeys(("function_response", "functionResponse", "toolResult"), "tool_result"),
    **dict.fromkeys(("tool_call", "toolCall"), "server_tool_call"),
    **dict.fromkeys(("tool_response", "toolResponse"), "server_tool_result"),
    **dict.fromkeys(("executable_code", "executableCode"), "server_code_call"),
    **dict.fromkeys(("code_execution_result", "codeExecutionResult"), "server_code_tool_result"),
    **dict.fromkeys(("inline_data", "inlineData", "file_data", "fileData"), "file"),
    **dict.fromkeys(("image", "document", "video", "audio"), "file"),
    **dict.fromkeys(("reasoningContent",), "reasoning"),
    **dict.fromkeys(("citationsContent",), "text"),
}
# In pydantic-ai's requests, each part has a role of its own.
_SYSTEM_KINDS = (
    "system-prompt",
    "instruction",
    "instruction-delta",
    "retry-prompt",
    "retry-feedback",
)
# What pydantic-ai records in a request for its own use.
_BOOKKEEPING_KINDS = re.compile(
    r"instruction-(baseline|digest)|(tool-availability|capability-load|model-settings)-delta"
)
_REASONING = "reasoning", "thinking", "redacted_thinking", "text_reasoning", "reasoning_content"
_CALL_IDS = "call_id", "tool_call_id", "tool_use_id", "toolUseId", "approval_request_id"
_STARTS = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif"}


class Parts:
    """Collects a message's parts, each with its role if that is not the message's."""

    def __init__(self) -> None:
        self.found: list[tuple[str | None, Part]] = []
        self.links: list[ToolLink] = []
        self.extra: dict[str, Any] = {}
        #: The tool that the last result names.
        self.tool = ""
        #: Something was left out that only its framework has a use for.
        self.has_bookkeeping = False
        self._role: str | None = None

    def add(self, body: Any) -> None:
        if isinstance(body, str):
            if body:
                self._keep(TextPart.model_construct(text=body))
        elif isinstance(body, list | tuple):
            for part in body:
                self.add(part)
        elif isinstance(body, dict):
            self._add_dict(body)
        elif body is not None:
            self._keep(DataPart.model_construct(value=body))

    def add_call(self, source: dict[Any, Any], kind: str, fields: Fields | None = None) -> None:
        fields, is_wrapped = fields or Fields(source), fields is not None
        fields.open("function", "custom")
        name = fields.text("name", "tool_name", "tool_type") or _SUFFIX.sub("", kind)
        # An item that holds its own outcome has no call_id.
        is_whole = kind.endswith("_call") and "id" in source and "call_id" not in source
        is_whole &= not (is_wrapped or "tool_" in kind or kind == "function_call")
        own_id = () if kind == "tool_search_call" else ("id",)
        call_id = fields.text(*_CALL_IDS[:4], *own_id) or name
        caller = source.get("caller")
        needs = source.get("approval_request_id") or (
            type(caller) is dict and (caller.get("caller_id") or caller.get("tool_id"))
        )
        if type(needs) is str:
            self.links.append(ToolLink("needs", needs))
        is_hosted = is_whole or _HOSTED.fullmatch(kind) or source.get("hosted") is True
        style = next(filter(source.get, _WRAPPERS), kind) if is_wrapped else kind
        # LangChain may list a call both in the content and beside it.
        is_known = call_id != name and any(link.id == call_id for link in self.links if link.source)
        self.links.append(ToolLink("hosted" if is_hosted else "call", call_id, name, style, source))
        error = fields.take("error")
        outcome = fields.take("results", "result", "outputs", "output") if is_whole else None
        if (arguments := fields.take("arguments", "args", "input")) is None:
            arguments = fields.rest() if not {"arguments", "args"} & fields.data.keys() else {}
        if not is_known:
            arguments = _as_arguments(arguments)
            self._keep(ToolCallPart.model_construct(id=call_id, name=name, arguments=arguments))
            self.note(fields)
        if is_whole:
            body = next(
                v
                for v in (outcome or None, error, outcome, source.get("status"), "")
                if v is not None
            )
            self._keep_result(call_id, body, bool(error) or source.get("status") == "failed")
        if error and not (is_whole and not outcome):
            self.add_error("error", error)

    def add_result(self, fields: Fields, kind: str = "") -> None:
        fields.open("suggestion")
        data, name = fields.data, fields.text("name", "tool_name", "tool_type")
        self.tool = name
        has_own_id = kind in ("", "tool_search_output")
        call_id = fields.text(*_CALL_IDS, *(() if has_own_id else ("id",))) or name
        if not call_id and kind not in ("", "tool_result"):
            call_id = _SUFFIX.sub("", kind)
        error = fields.take("exception", "error_message")
        body = fields.take("result", "output", "response", "content", "parts", "contents")
        if body is None and "from" in data:
            body = fields.take("value")
        more = fields.take("items", "parts")
        if body is None:
            body = fields.rest() or error if kind else error
        elif error:
            self.extra["error"] = error
        # Agent Framework repeats a result's text among its items.
        media = [each for each in _contents(more) if each != from_json(body)] if more else []
        is_error = bool(fields.take("is_error") or error)
        is_error |= fields.take("success") is False
        outcome = data.get("status") or data.get("outcome")
        is_error |= outcome in ("error", "failed", "denied", "interrupted", "OUTCOME_FAILED")
        if kind == "retry-prompt" or outcome == "retried":
            is_error = True
            fields.take("retry")
            self.extra.setdefault("retried", []).append(call_id)
        self._keep_result(call_id, body, is_error, media)
        self.note(fields)

    def add_reasoning(self, body: Any) -> None:
        texts = [each for each in _contents(body, parse=False) if each is not None]
        text = "\n\n".join(each for each in texts if isinstance(each, str))
        self._keep(ReasoningPart.model_construct(text=text))
        self.add([each for each in texts if isinstance(each, dict)])

    def add_error(self, kind: Literal["refusal", "error", "retry"], body: Any) -> None:
        self._keep(ErrorPart.model_construct(kind=kind, text=text_or_json(body)))

    def note(self, fields: Fields) -> None:
        for key, value in fields.left().items():
            while self.extra.setdefault(key, value) is not value:
                key += "'"

    def _add_dict(self, part: dict[Any, Any]) -> None:
        fields = Fields(part)
        kind = fields.text("part_kind", "type", "kind")
        wrapper = None if kind else next((k for k in _WRAPPERS if type(part.get(k)) is dict), None)
        if wrapper:
            outer, kind = fields, _WRAPPERS[wrapper]
            fields = Fields(outer.take(wrapper))
            self.note(outer)
        if _BOOKKEEPING_KINDS.fullmatch(kind):
            self.has_bookkeeping = True
        elif RESULT.fullmatch(kind) or (kind == "retry-prompt" and part.get("tool_name")):
            self.add_result(fields, kind)
        elif CALL.fullmatch(kind):
            self.add_call(part, kind, fields if wrapper else None)
        else:
            self._role, role = "system" if kind in _SYSTEM_KINDS else self._role, self._role
            if self._add_content(fields, kind):
                self.note(fields)
            else:
                self._keep(DataPart.model_construct(value=part))
            self._role = role

    def _add_content(self, fields: Fields, kind: str) -> bool:
        part = fields.data
        is_thought = fields.take("thought") is True
        if kind in _REASONING or is_thought:
            fields.open("reasoningText")
            fields.take("data", "redactedContent")
            keys = "thinking", "reasoning", "text", "summary", "content"
            self.add_reasoning([fields.take(key) for key in keys])
        elif kind == "refusal":
            self.add_error("refusal", fields.take("refusal") or "")
        elif kind == "error" and "message" in part:
            self.add_error("error", fields.take("message") or "")
        elif kind == "instruction-delta":
            fields.take("source"), fields.take("base_hash")
            self.add(fields.take("content") or f"The instruction {part.get('id')} is withdrawn.")
        elif kind.startswith("retry-"):
            fields.take("retry")
            self.add_error("retry", fields.take("content") or "")
        elif _FILE.fullmatch(kind) and (file := _file(fields)):
            self._keep(file)
        elif isinstance(part.get("text"), str) and (not kind or "text" in kind):
            self.add(fields.take("text"))
        elif kind.endswith(("text", "prompt", "instruction")) and "content" in part:
            self.add(fields.take("content"))
        else:
            return False
        return True

    def _keep(self, part: Part) -> None:
        self.found.append((self._role, part))

    def _keep_result(self, call_id: str, body: Any, is_error: bool, media: Any = ()) -> None:
        contents = [*(_contents(body) if _has_blocks(body) else [from_json(body)]), *media]
        result = contents[0] if len(contents) == 1 else contents
        part = ToolResultPart.model_construct(call_id=call_id, result=result, is_error=is_error)
        self.found.append(("tool", part))
        self.links.append(ToolLink("result", call_id))


def content_of(part: Part) -> Any:
    """A part's text, arguments, result or data. A file is its own content."""
    if isinstance(part, ToolCallPart):
        return part.arguments
    if isinstance(part, ToolResultPart):
        return part.result
    if isinstance(part, DataPart):
        return part.value
    return part if isinstance(part, FilePart) else part.text


def _has_blocks(body: Any) -> bool:
    """Whether a result is a list of content blocks, and not a tool's own list."""

    def is_block(item: Any) -> bool:
        if type(item) is dict and item.keys() == {"json"}:
            return True
        parts = Parts()
        parts.add(item)
        kinds = {type(part) for _, part in parts.found}
        return not parts.extra and kinds <= {TextPart, FilePart} and bool(kinds)

    if type(body) is not list or all(type(item) is not dict for item in body):
        return False
    # A tool's own record may have a text, beside fields that a block does not have.
    blocks = (item for item in body if type(item) is dict)
    return all(map(is_block, body)) and all("id" not in item or "type" in item for item in blocks)


def _contents(body: Any, *, parse: bool = True) -> list[Any]:
    """Content blocks as texts, values and `FilePart`s."""
    parts = Parts()
    parts.add(body)
    contents: list[Any] = []
    for _, part in parts.found:
        if isinstance(part, TextPart | ReasoningPart):
            contents.append(from_json(part.text) if parse else part.text)
        elif isinstance(part, DataPart):
            is_json = type(part.value) is dict and part.value.keys() == {"json"}
            contents.append(part.value["json"] if is_json else part.value)
        else:
            contents.append(part)
    return contents


def _file(fields: Fields) -> FilePart | None:
    fields.open("image_url", "source", "file", "media", "input_audio", "s3Location")
    name = fields.text("name", "filename", "display_name", "title") or None
    mime = fields.text("mime_type", "mimeType", "media_type", "format")
    data = fields.take("data", "base64", "bytes", "data_base64", "file_data")
    url = fields.text("url", "image_url", "uri", "file_uri", "fileUri", "file_url", "file_id")
    source = fields.data.get("source")
    if type(data) is dict:  # as Strands writes bytes in JSON
        data = data.get("data")
    elif type(data) is str and type(source) is dict and source.get("type") == "text":
        data = data.encode(errors="replace")
    if match := re.match(r"data:([^;,]*)[^,]*;base64,", text := data if type(data) is str else url):
        mime, data, url = match[1], text[match.end() :], "" if text is url else url
    if isinstance(data, str):
        with suppress(ValueError):
            text = "".join(data.split()).replace("-", "+").replace("_", "/").rstrip("=")
            data = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    if not (isinstance(data, bytes) or (data is None and url)):
        return None
    if "/" not in mime or mime == "application/octet-stream":
        kind = next((k for start, k in _STARTS.items() if data and data.startswith(start)), None)
        mime = f"image/{kind}" if kind else mime or "application/octet-stream"
    return FilePart.model_construct(mime_type=mime, data=data, url=url or None, name=name)


def _as_arguments(given: Any) -> dict[str, Any] | str:
    parsed = from_json(given)
    return parsed if isinstance(parsed, dict) else text_or_json(given)


def text_or_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(jsonable(value), ensure_ascii=False)
