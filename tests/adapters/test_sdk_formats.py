"""Each message format against its SDK's own types: no text is lost, and no call is orphaned."""

# ruff: noqa: E402
import typing
from itertools import count
from types import UnionType

import pytest

from support.packages import require

require("strands")

import agent_framework as af
import botocore.session
from anthropic.types import ContentBlockParam, MessageParam
from botocore.validate import validate_parameters
from google.adk.events import Event, EventActions
from google.genai import types as genai
from langchain_core import messages as lc
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter
from pydantic_ai import messages as ai
from typing_extensions import is_typeddict

import statekeep
from statekeep import DataPart, ToolCallPart, ToolResultPart
from statekeep.reading import texts_in

# Ids, signatures and encodings, which say nothing to a reader.
SILENT = (
    "id",
    "signature",
    "encrypted_content",
    "fingerprint",
    "data",
    "detail",
    "media_type",
    "token",
)


def examples(kind, said, field="", depth=0):
    """A value of a TypedDict's type for each member of its unions. Texts are added to `said`."""
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        return examples(members[0], said, field, depth)
    if origin in (typing.Union, UnionType):
        members = [member for member in members if member is not type(None)]
        return [value for member in members for value in examples(member, said, field, depth)]
    if origin is typing.Literal:
        return [members[0]]
    if is_typeddict(kind) and depth < 4:
        hints = typing.get_type_hints(kind)
        options = {
            k: examples(hint, said, k, depth + 1)
            for k, hint in hints.items()
            if k not in ("caller", "cache_control")
        }
        options = {key: values for key, values in options.items() if values}
        most = max(map(len, options.values()), default=1)
        return [{k: values[n % len(values)] for k, values in options.items()} for n in range(most)]
    if origin and members and members[0] is not str and origin is not dict:
        return [[value] for value in examples(members[0], said, field, depth)]
    if kind is str:
        text = "id" if field.endswith("_id") or field == "id" else f"{field}{next(said['n'])}="
        if not field.endswith((*SILENT, "_data")):
            said["texts"].add(text)
        return [text]
    return []


def stored(*messages):
    keep = statekeep.open("memory://")
    keep.conversation("t").add_messages(messages)
    return keep


def seen(keep):
    return " ".join(texts_in(keep.conversation("t").list_messages(raw=True)))


def kinds(keep):
    return [(m.role, [part.type for part in m.parts]) for m in keep.transcript("t")]


@pytest.mark.parametrize(
    ("sdk_type", "wrap"),
    [
        (ResponseInputItemParam, lambda item: item),
        (ChatCompletionMessageParam, lambda message: message),
        (ContentBlockParam, lambda block: {"role": "assistant", "content": [block]}),
    ],
    ids=["OpenAI Responses", "OpenAI chat", "Anthropic"],
)
def test_every_text_of_every_type_is_shown(sdk_type, wrap):
    said = {"n": count(), "texts": set()}
    messages = list(map(wrap, examples(sdk_type, said)))
    assert len(messages) > 12
    # A generated image is shown as one, and not as its base64.
    for message in (m for m in messages if m.get("type") != "image_generation_call"):
        shown = " ".join(texts_in(message))
        lost = [text for text in said["texts"] if repr(text) in repr(message) and text not in shown]
        assert lost == [], message


def test_every_output_of_the_responses_api_stays_with_its_call():
    items = {
        item["type"]: item
        for item in examples(ResponseInputItemParam, {"n": count(), "texts": set()})
        if "type" in item
    }
    outputs = [kind for kind in items if kind.endswith(("_output", "_response"))]
    assert len(outputs) >= 11
    for kind in outputs:
        stem = kind.removesuffix("_output").replace("_response", "_request")
        keep = stored(items.get(stem) or items[f"{stem}_call"], items[kind])
        assert keep.conversation("t").window(1) == [], kind
        [use] = keep.view("t").tool_uses(keep.transcript("t"))
        assert (type(use.call), type(use.result)) == (ToolCallPart, ToolResultPart), kind
    for kind in ("web_search_call", "file_search_call", "code_interpreter_call", "mcp_call"):
        parts = ["tool_call", "tool_result", *(["error"] if items[kind].get("error") else [])]
        assert kinds(stored(items[kind])) == [("assistant", parts)]


def check_bedrock(messages):
    model = botocore.session.get_session().get_service_model("bedrock-runtime")
    shape = model.operation_model("Converse").input_shape
    validate_parameters({"modelId": "m", "messages": messages}, shape)


ANTHROPIC = TypeAdapter(list[MessageParam])
CALLS = {
    "chat": (
        {
            "role": "assistant",
            "tool_calls": [
                {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
            ],
        },
        TypeAdapter(list[ChatCompletionMessageParam]).validate_python,
    ),
    "responses": (
        {"type": "custom_tool_call", "call_id": "1", "name": "f", "input": "ls"},
        TypeAdapter(list[ResponseInputItemParam]).validate_python,
    ),
    "anthropic": (
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}],
        },
        lambda messages: [list(m["content"]) for m in ANTHROPIC.validate_python(messages)],
    ),
    "bedrock": (
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": "1", "name": "f", "input": {}}}],
        },
        check_bedrock,
    ),
    "gemini": (
        genai.Content(role="model", parts=[genai.Part.from_function_call(name="f", args={})]),
        lambda messages: messages[1].parts[0].function_response.response["error"],
    ),
    "langchain": (
        lc.AIMessage("", tool_calls=[{"id": "1", "name": "f", "args": {}}]),
        lambda messages: lc.ToolMessage.model_validate(messages[1], strict=True),
    ),
    "pydantic-ai": (
        ai.ModelResponse([ai.ToolCallPart("f", {}, "1")]),
        lambda messages: messages[1].parts[0].model_response_str(),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_answer_to_a_crashed_call_is_one_that_its_sdk_takes(name):
    call, check = CALLS[name]
    chat = stored(call).conversation("t")
    mended = chat.window(5, unanswered="fail")
    assert (len(mended), mended[0], isinstance(mended[1], dict)) == (
        2,
        call,
        isinstance(call, dict),
    )
    check(mended)
    assert kinds(stored(*mended)) == [("assistant", ["tool_call"]), ("tool", ["tool_result"])]
    assert chat.window(5, unanswered="drop") == []


def test_bedrock():
    image = {"image": {"format": "png", "source": {"bytes": b"\x89PNG"}}}
    thought = {"reasoningContent": {"reasoningText": {"text": "thought", "signature": "s"}}}
    cited = {"citationsContent": {"content": [{"text": "cited"}], "citations": [{"title": "book"}]}}
    result = {
        "toolResult": {"toolUseId": "1", "content": [{"json": {"n": 7}}, image], "status": "error"}
    }
    messages = [
        {"role": "assistant", "content": [thought, cited, *CALLS["bedrock"][0]["content"]]},
        {"role": "user", "content": [result, {"text": "words"}]},
    ]
    check_bedrock(messages)
    keep = stored(*messages)
    assert kinds(keep) == [
        ("assistant", ["reasoning", "text", "tool_call"]),
        ("tool", ["tool_result"]),
        ("user", ["text"]),
    ]
    assert all(word in seen(keep) for word in ("thought", "cited", "book", "7", "words"))
    part = keep.transcript("t")[1].parts[0]
    assert (part.is_error, part.result[1].data) == (True, b"\x89PNG")


def test_gemini_and_adk():
    code = genai.Part(executable_code=genai.ExecutableCode(code="print(42)", language="PYTHON"))
    ran = genai.Part.from_code_execution_result(outcome="OUTCOME_OK", output="forty-two")
    content = genai.Content(role="model", parts=[genai.Part(text="hm", thought=True), code, ran])
    keep = stored(
        Event(author="coder", content=content, actions=EventActions(transfer_to_agent="billing")),
        Event(author="billing", error_code="RESOURCE_EXHAUSTED", error_message="Quota"),
        content.model_dump(by_alias=True, exclude_none=True, mode="json"),
    )
    whole = ("assistant", ["reasoning", "tool_call", "tool_result"])
    assert kinds(keep) == [whole, ("assistant", ["error"]), whole]
    first, second, _ = keep.transcript("t")
    assert (first.name, first.extra) == ("coder", {"actions": {"transfer_to_agent": "billing"}})
    assert (second.name, second.parts[0].text) == ("billing", "RESOURCE_EXHAUSTED: Quota")
    assert all(use.call and use.result for use in keep.view("t").tool_uses(keep.transcript("t")))
    assert seen(keep).count("code print(42)") == seen(keep).count("forty-two") == 2


def test_langchain():
    bad = {"id": "2", "name": "pay", "args": '{"sum": ', "error": "Bad JSON"}
    copy = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    said = lc.AIMessage(
        [{"type": "tool_use", "id": "1", "name": "f", "input": {}}],
        name="planner",
        tool_calls=[{"id": "1", "name": "f", "args": {}}],
        invalid_tool_calls=[bad],
        additional_kwargs={"reasoning_content": "hm", "refusal": "No.", "tool_calls": [copy]},
    )
    result = lc.ToolMessage("done", tool_call_id="1", artifact={"rows": 3}, status="error")
    for keep in (stored(said, result), stored(*lc.messages_to_dict([said, result]))):
        first, second = keep.transcript("t")
        assert [part.type for part in first.parts] == [
            "reasoning",
            "tool_call",
            "error",
            "tool_call",
            "error",
        ]
        assert (first.name, first.extra, first.parts[3].arguments) == ("planner", {}, '{"sum": ')
        assert (second.parts[0].is_error, second.extra) == (True, {"artifact": {"rows": 3}})
    [kept] = stored(said).conversation("t").window(1, unanswered="drop")
    assert (kept.content, kept.tool_calls, kept.invalid_tool_calls) == ([], [], [])
    assert kept.additional_kwargs == {"reasoning_content": "hm", "refusal": "No."}


def test_pydantic_ai():
    keep = stored(
        ai.ModelRequest(
            [ai.SystemPromptPart("rules"), ai.UserPromptPart("hi")], instructions="brief"
        ),
        ai.ModelResponse([ai.ThinkingPart("hm"), ai.ToolCallPart("f", "{}", "1")]),
        ai.ModelRequest(
            [
                ai.RetryPromptPart("wrong", tool_name="f", tool_call_id="1"),
                ai.RetryPromptPart("again"),
            ]
        ),
    )
    assert kinds(keep) == [
        ("system", ["text", "text"]),
        ("user", ["text"]),
        ("assistant", ["reasoning", "tool_call"]),
        ("tool", ["tool_result"]),
        ("system", ["error"]),
    ]
    assert len({message.id for message in keep.transcript("t")}) == 5


def test_agent_framework():
    contents = [
        af.Content.from_text_reasoning(text="hm"),
        af.Content.from_mcp_server_tool_call(call_id="1", tool_name="f", arguments={"n": 7}),
        af.Content.from_mcp_server_tool_result(call_id="1", output="seven"),
        af.Content.from_error(message="Too late"),
    ]
    keep = stored(af.Message("assistant", contents, author_name="helper").to_dict())
    [message] = keep.transcript("t")
    assert not any(isinstance(part, DataPart) for part in message.parts)
    assert all(word in seen(keep) for word in ("helper", "hm", "7", "seven", "Too late"))
