import gzip
import json
from datetime import date

import pytest

from statekeep import Message, TextPart
from support.command import run, run_json

A = [{"role": "user", "content": "Größe?\u2028"}, {"role": "assistant", "content": None}]
B = [{"role": "user", "content": "yes"}, {"role": "user", "content": "yes"}]
NAMED = [{"thread_id": "a", "messages": A}, {"thread_id": "7", "messages": B}]


def lines(values, end="\n"):
    return "".join(json.dumps(value, ensure_ascii=False) + end for value in values)


def chats(keep):
    return {name: list(keep.conversation(name)) for name in keep.checkpointer.list_threads()}


def load(text, *options, status=0):
    data = text if isinstance(text, bytes) else text.encode()
    return run("import", "-", *options, stdin=data, status=status)


WITH_IDS = {
    "lines": lines(NAMED),
    "no last line end": lines(NAMED).rstrip(),
    "BOM and CRLF": "\ufeff" + lines(NAMED, "\r\n"),
    "CR": lines(NAMED, "\r"),
    "joined files": "\ufeff" + lines(NAMED[:1]) + "\ufeff" + lines(NAMED[1:]),
    "blank lines": "\n \n" + lines(NAMED, "\n\t\n\n"),
    "array": json.dumps(NAMED),
    "indented array": json.dumps(NAMED, indent=2),
    "array with an item a line": "[\n" + ",\n".join(map(json.dumps, NAMED)) + "\n]",
    "indented objects": "\n".join(json.dumps(chat, indent=2) for chat in NAMED),
    "wrapped array": json.dumps({"conversations": NAMED}),
    "other names": lines([{"id": "a", "conversations": A}, {"session_id": 7, "messages": B}]),
    "a repeated line": lines([*NAMED, NAMED[0]]),
    "a message a line": lines(
        {**m, "thread_id": c["thread_id"]} for c in NAMED for m in c["messages"]
    ),
}


@pytest.mark.parametrize("form", WITH_IDS)
def test_files_with_thread_ids(keep, form):
    for _ in range(2):
        load(WITH_IDS[form])
        assert chats(keep) == {"a": A, "7": B}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (lines([{"messages": A}, {"messages": B}, {"messages": B}]), [A, B, B]),
        (lines([A, B]), [A, B]),
        (json.dumps([A, B], indent=1), [A, B]),
        (json.dumps({"messages": A}, indent=1), [A]),
        (json.dumps(A), [A]),
        (lines(B), [B]),
    ],
)
def test_files_without_thread_ids(keep, text, expected):
    for _ in range(2):
        load(text)
        assert sorted(chats(keep).values(), key=str) == expected


GOOD = lines(NAMED[:1])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (GOOD + '\n{"messages": [}\n' + GOOD, "Line 3 is not valid JSON"),
        ('{"messages": []\n' + GOOD, "Line 1 is not valid JSON"),
        ('{"messages": [\n' + GOOD + GOOD, "begins on line 1"),
        (GOOD + GOOD[:30], "Line 2 is not valid JSON"),
        ('\n\n[\n\n{"messages": []},\n{"messages": [] ]', "Line 6 is not valid JSON"),
        ('[\n{"messages": []},\n\n{"prompt": "x"}]', "Line 4, item 2 is neither"),
        (GOOD + '{"messages": [],}', "comma"),
        (
            "```json\n" + GOOD + "```",
            "Line 1 is not valid JSON: remove the comment or Markdown fence",
        ),
        (GOOD + "3\n", "Line 2 is neither"),
        (GOOD + '{"messages": "hi"}', "Line 2: 'messages' must be a list"),
        (GOOD + '{"thread_id": 1.5, "messages": []}', "Line 2: 'thread_id' must be"),
        (GOOD + '{"thread_id": "", "messages": []}', "Line 2: A thread id must not be empty"),
        (GOOD + lines([{"thread_id": "x" * 999, "messages": B}]), "Line 2: The thread id"),
        (
            GOOD + lines([{"thread_id": "a", "messages": B}]),
            "Line 2 has the thread id 'a' of line 1",
        ),
        (
            GOOD + '{"messages": [1], "messages": []}',
            "Line 2: an object has the key 'messages' twice",
        ),
        (GOOD + lines(B), "Line 2 is a lone message"),
        (GOOD + '{"messages": ' + "[" * 300 + "]" * 300 + "}", "Line 2: "),
        (GOOD + "[" * 100_000, "Line 2 is nested too deeply"),
        (GOOD.encode() + b'{"messages": ["Gr\xf6\xdfe"]}', "Line 2 is not text"),
        (GOOD.encode("utf-16"), "Line 1 is not text"),
        (" \n", "The file is empty"),
    ],
    ids=lambda value: str(len(value)),
)
def test_a_bad_line_is_named_before_anything_is_written(keep, text, problem):
    assert problem in load(text, status=1).err
    assert list(keep.dump()) == []


def test_another_encoding_can_be_named(keep):
    load(GOOD.encode("utf-16"), "--encoding", "utf-16")
    assert chats(keep) == {"a": A}
    for name in ("utf-99", "hex"):
        assert "no text encoding" in load(GOOD, "--encoding", name, status=1).err


def test_other_fields_go_to_the_record(keep):
    load(lines([{"thread_id": "a", "title": "Sizes", "tools": [1], "messages": A}]))
    record = keep.checkpointer.get_thread("a")
    assert (record.name, record.metadata) == ("Sizes", {"title": "Sizes", "tools": [1]})


def test_a_thread_that_exists_is_extended_or_left_alone(keep):
    keep.conversation("a").add_messages(A[:1])
    keep.conversation("7").add_messages([*B, "later"])
    load(lines(NAMED))
    assert chats(keep) == {"a": A, "7": [*B, "later"]}
    other = lines([{"thread_id": "a", "messages": B}])
    assert "Differs: the conversation of thread 'a'" in load(other, status=1).err
    assert chats(keep)["a"] == A
    load(other, "--overwrite")
    assert chats(keep)["a"] == B


def test_export_gives_plain_json_whatever_was_stored(keep):
    odd = {1: b"\xff", "1": float("nan"), (1, 2): {date(2024, 5, 1)}, "s": "\ud83d"}
    keep.conversation("a").add_messages([Message(role="user", parts=[TextPart(text="Hi")]), odd])
    keep.checkpointer.save_state("graph", {"values": {"messages": B}})
    keep.checkpointer.save_state("silent", {"step": 1})
    keep.namespace("acme").conversation("theirs").add_messages(A)
    result = run("export", "-", "--format", "chat")
    message = {"role": "user", "parts": [{"type": "text", "text": "Hi"}]}
    plain = {"1'": "/w==", "1": "NaN", "[1, 2]": ["2024-05-01"], "s": "\ud83d"}
    assert list(map(json.loads, result.out.splitlines())) == [
        {"thread_id": "a", "messages": [message, plain]},
        {"thread_id": "graph", "messages": B},
    ]
    assert "'acme'" in result.err
    assert run_json("import", "-", "-n", "again", stdin=result.data)["written"] == 2


def test_a_compressed_file_is_not_only_blamed_on_its_encoding(keep):
    assert "unpack it" in load(gzip.compress(run("export", "-").data), status=1).err
