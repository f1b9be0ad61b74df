import pytest

import statekeep
from statekeep import Message, TextPart, ToolCallPart, ToolResultPart

QUESTION = {"role": "user", "content": "question"}
ANSWER = {"role": "assistant", "content": "answer"}

# Each has two parallel calls. The numbers are the lengths that a window may have.
SHAPES = {
    "openai chat": (
        [
            QUESTION,
            {"role": "assistant", "tool_calls": [{"id": "a"}, {"id": "b"}]},
            {"role": "tool", "tool_call_id": "a"},
            {"role": "tool", "tool_call_id": "b"},
            ANSWER,
        ],
        [0, 1, 4, 5],
    ),
    "openai functions": (
        [
            QUESTION,
            {"role": "assistant", "function_call": {"name": "f"}},
            {"role": "function"},
            ANSWER,
        ],
        [0, 1, 3, 4],
    ),
    "openai responses": (
        [
            QUESTION,
            {"type": "function_call", "call_id": "a"},
            {"type": "computer_call", "call_id": "b"},
            {"type": "function_call_output", "call_id": "a"},
            {"type": "computer_call_output", "call_id": "b"},
            ANSWER,
        ],
        [0, 1, 5, 6],
    ),
    "anthropic": (
        [
            QUESTION,
            {"role": "assistant", "content": [{"type": "tool_use", "id": i} for i in "ab"]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": i} for i in "ab"]},
            ANSWER,
        ],
        [0, 1, 3, 4],
    ),
    "statekeep": (
        [
            Message(role="user", parts=[TextPart(text="question")]),
            Message(role="assistant", parts=[ToolCallPart(id=i, name="f") for i in "ab"]),
            *(Message(role="tool", parts=[ToolResultPart(call_id=i)]) for i in "ab"),
            Message(role="assistant", parts=[TextPart(text="answer")]),
        ],
        [0, 1, 4, 5],
    ),
    "no shape": (["text", 1, None, {"content": 5, "tool_calls": "x"}], [0, 1, 2, 3, 4]),
}


@pytest.mark.parametrize(("messages", "lengths"), SHAPES.values(), ids=SHAPES)
def test_a_window_is_the_longest_tail_without_an_orphan(messages, lengths):
    chat = statekeep.open("memory://").conversation("t")
    chat.add_messages(messages * 2)
    for last in range(len(messages) + 1):
        length = max(n for n in lengths if n <= last)
        assert chat.window(last) == messages[len(messages) - length :]


def test_a_message_has_its_text_and_travels_as_json():
    parts = [TextPart(text="see "), statekeep.FilePart(data=b"\xff\x00"), TextPart(text="this")]
    message = Message(role="developer", parts=parts)
    assert message.text == "see this"
    assert Message.model_validate_json(message.model_dump_json()) == message
