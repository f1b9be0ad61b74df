"""Providers' own formats. Those of the frameworks are in tests/adapters/test_command.py."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import statekeep
from statekeep import FilePart, Message, TextPart, ToolCallPart, ToolResultPart
from statekeep_cli._inspector.app import create_app
from support.command import run

GIF, ARGS = "R0lGODlh", {"city": "Oslo"}
FORMATS = {
    "statekeep": [
        Message(role="user", parts=[TextPart(text="Sky?"), FilePart(data=b"GIF89a")]),
        Message(role="assistant", parts=[ToolCallPart(id="1", name="sky", arguments=ARGS)]),
        Message(role="tool", parts=[ToolResultPart(call_id="1", result="Snow")]),
    ],
    "anthropic": [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Sky?"},
                {"type": "image", "source": {"type": "base64", "data": GIF}},
            ],
        },
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "1", "name": "sky", "input": ARGS}],
        },
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "1",
                    "content": [{"type": "text", "text": "Snow"}],
                }
            ],
        },
    ],
    "openai responses": [
        {
            "role": "user",
            "content": [
                {"type": "input_text", "text": "Sky?"},
                {"type": "input_image", "image_url": f"data:image/gif;base64,{GIF}"},
            ],
        },
        {
            "type": "function_call",
            "id": "x",
            "call_id": "1",
            "name": "sky",
            "arguments": '{"city":"Oslo"}',
        },
        {"type": "function_call_output", "call_id": "1", "output": "Snow"},
    ],
    "gemini": [
        {"role": "user", "parts": [{"text": "Sky?"}, {"inlineData": {"data": GIF}}]},
        {"role": "model", "parts": [{"functionCall": {"name": "sky", "args": ARGS}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "sky", "response": "Snow"}}]},
    ],
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_reads_the_same(keep, name):
    keep.conversation("t").add_messages(FORMATS[name])
    lines = [line.split("  #")[0] for line in run("show", "t").out.splitlines() if line]
    call = ['  → sky({"city": "Oslo"})', '  ← "Snow"']
    assert lines == ["t", "user", "  Sky?", "  [image/gif, 6 B]", "assistant", *call]


def test_what_is_not_understood_is_shown_as_data(keep):
    odd = {"role": "user", "content": [{"type": "poll", "votes": 2**20_000}]}
    keep.conversation("t").add_messages([{"kind": "heartbeat"}, 42, odd])
    shown = run("show", "t").out
    assert all(text in shown for text in ('{"kind": "heartbeat"}', "\n  42\n", '"poll"'))


FIELDS = """
    role content parts type text tool user ai tool_calls function name arguments id image source
    data tool_result function_call reasoning messages value channel_values channel_versions
"""
WORDS = st.sampled_from(FIELDS.split())
SHAPES = st.recursive(
    WORDS | st.sampled_from([None, 1, b"{", "", "[" * 600 + "]" * 600, "\ud83d", (1, 2)]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=5),
    max_leaves=15,
)


def test_no_shape_of_message_or_state_breaks_a_view(memory_uri):
    keep = statekeep.open(memory_uri)
    client = create_app(keep).test_client()

    @settings(max_examples=25)
    @given(st.sampled_from(["user", "tool", "assistant"]), SHAPES, SHAPES)
    def check(role, one, other):
        messages = [one, {"role": role, "content": one, "tool_calls": other}]
        keep.conversation("t").update_from_state({"messages": messages})
        keep.checkpointer.save_state("t", {"messages": messages, "other": other})
        for command in ("show", "diff"):
            run(command, "t", "--uri", memory_uri)
        for path in ("/chat?thread=t", "/timeline?thread=t"):
            assert client.get(path).status_code == 200

    check()
