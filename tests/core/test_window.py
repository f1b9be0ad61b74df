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
    "gemini": (
        [
            {"role": "user", "parts": [{"text": "question"}]},
            {"role": "model", "parts": [{"functionCall": {"name": n, "args": {}}} for n in "ab"]},
            {"role": "user", "parts": [{"functionResponse": {"name": n}} for n in "ab"]},
            {"role": "model", "parts": [{"text": "answer"}]},
        ],
        [0, 1, 3, 4],
    ),
    "bedrock": (
        [
            {"role": "user", "content": [{"text": "question"}]},
            {"role": "assistant", "content": [{"toolUse": {"toolUseId": i}} for i in "ab"]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": i}} for i in "ab"]},
            {"role": "assistant", "content": [{"text": "answer"}]},
        ],
        [0, 1, 3, 4],
    ),
    "tool search and programs": (
        [
            QUESTION,
            {"type": "tool_search_call", "id": "1", "call_id": None, "arguments": {}},
            {"type": "tool_search_output", "id": "2", "call_id": None, "tools": []},
            {"type": "program", "id": "3", "call_id": "p", "code": "f()"},
            {"type": "function_call", "call_id": "a", "caller": {"caller_id": "p"}},
            {"type": "function_call_output", "call_id": "a"},
            {"type": "program_output", "id": "4", "call_id": "p", "result": "1"},
            ANSWER,
        ],
        [0, 1, 5, 7, 8],
    ),
    "approvals": (
        [
            QUESTION,
            {"type": "mcp_approval_request", "id": "a", "name": "f"},
            {"type": "mcp_approval_response", "approval_request_id": "a", "approve": True},
            {"type": "mcp_call", "id": "b", "name": "f", "approval_request_id": "a"},
            ANSWER,
        ],
        [0, 1, 4, 5],
    ),
    "reasoning": (
        [
            QUESTION,
            {"type": "reasoning", "id": "1", "summary": []},
            *({"type": "web_search_call", "id": f"w{n}", "action": {}} for n in range(7)),
            {"type": "function_call", "call_id": "a"},
            {"type": "function_call_output", "call_id": "a"},
            {"type": "reasoning", "id": "2", "summary": []},
            {"type": "message", "id": "3", "role": "assistant", "content": "answer"},
        ],
        [0, 2, 12, 13],
    ),
    "a late result": (
        [
            QUESTION,
            {"role": "assistant", "tool_calls": [{"id": "a"}]},
            QUESTION,
            {"role": "tool", "tool_call_id": "a"},
            ANSWER,
        ],
        [0, 1, 4, 5],
    ),
    "two results of one call": (
        [QUESTION, {"role": "assistant", "tool_calls": [{"id": "a"}]}]
        + [{"role": "tool", "tool_call_id": "a"}] * 2,
        [0, 3, 4],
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


def chat_of(*messages):
    chat = statekeep.open("memory://").conversation("t")
    chat.add_messages(messages)
    return chat


def test_the_opening_system_messages_can_be_kept_in_front():
    rules = [
        {"role": role, "content": str(n)} for n, role in enumerate(["system", "developer"] * 2)
    ]
    later = {"role": "system", "content": "later"}
    chat = chat_of(*rules, QUESTION, later, QUESTION, ANSWER)
    assert chat.window(2, keep_system=True) == [*rules, QUESTION, ANSWER]
    assert chat.window(0, keep_system=True) == rules
    assert chat.window(6, keep_system=True) == chat.window(99, keep_system=True) == list(chat)
    with pytest.raises(statekeep.ConfigError, match="'keep', 'drop' or 'fail', not 'skip'"):
        chat.window(2, unanswered="skip")


def without_b(value):
    """As a crash leaves it: the second of the parallel calls has no result."""
    if isinstance(value, dict):
        return {key: without_b(item) for key, item in value.items()}
    is_list = isinstance(value, list)
    return [without_b(item) for item in value if "'b'" not in repr(item)] if is_list else value


def uses(messages):
    keep = statekeep.open("memory://")
    keep.conversation("t").add_messages(messages)
    found = keep.view("t").tool_uses(keep.transcript("t"))
    return [(use.call.id, use.result and use.result.is_error) for use in found]


@pytest.mark.parametrize("name", ["openai chat", "anthropic", "gemini", "bedrock", "statekeep"])
@pytest.mark.parametrize("later", [[], [QUESTION]])
def test_a_call_without_a_result_is_dropped_or_answered(name, later):
    question, calls, results, *_ = SHAPES[name][0]
    stored = [question, calls, without_b(results), *later]
    chat = chat_of(*stored)
    assert uses(chat.window(9)) == [("a", False), ("b", None)]
    assert uses(chat.window(9, unanswered="drop")) == [("a", False)]
    failed = chat.window(9, unanswered="fail")
    assert sorted(call for call, is_error in uses(failed) if is_error is not None) == ["a", "b"]
    assert "not known whether the tool ran" in repr(failed[2:4])
    # Three providers want all the results in the one message that follows the calls.
    assert len(failed) == len(stored) + (name in ("openai chat", "statekeep"))
    assert {type(message) for message in failed[:3]} == {type(calls)}
    assert list(chat) == stored


def test_dropping_a_call_keeps_the_words_beside_it_but_not_reasoning_that_led_nowhere():
    said = {"role": "assistant", "content": "Let me look."}
    call = {"tool_calls": [{"id": "a", "function": {"name": "f"}}]}
    assert chat_of(QUESTION, said | call).window(9, unanswered="drop") == [QUESTION, said]
    assert chat_of(QUESTION, {"role": "assistant", **call}).window(9, unanswered="drop") == [
        QUESTION
    ]
    thought = {"type": "reasoning", "id": "1", "summary": []}
    search = {"type": "web_search_call", "id": "w", "status": "completed"}
    chat = chat_of(QUESTION, search, thought, {"type": "function_call", "call_id": "a"}, QUESTION)
    assert chat.window(9, unanswered="drop") == [QUESTION, search, QUESTION]
    assert chat.window(9, unanswered="fail")[4]["type"] == "function_call_output"
    # A screenshot cannot be made up.
    chat = chat_of(QUESTION, thought, {"type": "computer_call", "call_id": "a"})
    assert chat.window(9, unanswered="fail") == [QUESTION]


def test_a_message_has_its_text_and_travels_as_json():
    parts = [TextPart(text="see "), statekeep.FilePart(data=b"\xff\x00"), TextPart(text="this")]
    message = Message(role="developer", parts=parts)
    assert message.text == "see this"
    assert Message.model_validate_json(message.model_dump_json()) == message
