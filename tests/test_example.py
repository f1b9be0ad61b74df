import json
import os
import subprocess
import sys

import pytest

import statekeep
from support.programs import ROOT
from support.samples import airline_conversations, airline_file

SAMPLE = (ROOT / "examples" / "sample.jsonl").read_text()


def resume(uri, *arguments):
    command = [sys.executable, ROOT / "examples" / "resume.py", *arguments]
    environment = os.environ | {"STATEKEEP_URI": uri}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_sample_resumes(file_uri):
    assert "started, now at turn 2 of 5" in resume(file_uri).stdout
    assert "unfinished" in resume(file_uri, "--check").stderr
    second = resume(file_uri).stdout
    assert second.startswith("  user: Could you replace the brake pads")
    assert "resumed after turn 2, now at turn 4 of 5" in second


def test_tool_calls_are_readable(file_uri, tmp_path):
    assert "  assistant: calls find_repair(ticket=4417)\n" in resume(file_uri).stdout
    use = {"type": "tool_use", "name": "book", "input": {"day": "Fri", "note": "n" * 200}}
    messages = [
        {"role": "assistant", "content": [{"type": "text", "text": "One moment."}, use]},
        {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '{"a\x1b'}}]},
    ]
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": messages}))
    assert resume(file_uri, tmp_path / "chat.jsonl", "--turns", "1").stdout.splitlines()[:2] == [
        f'  assistant: One moment.; calls book(day="Fri", note="{"n" * 96}...)',
        '  assistant: calls f({"a )',
    ]


@pytest.mark.parametrize("backend", ["file", "minio"])
def test_50_real_conversations_read_back_exactly(request, backend):
    uri = request.getfixturevalue(f"{backend}_uri")
    assert resume(uri, airline_file(), "--turns", "3").stdout.count("started") == 50
    assert resume(uri, airline_file()).stdout.count("resumed after turn") == 50
    assert resume(uri, airline_file(), "--check").stdout.count("read back exactly") == 50
    with statekeep.open(uri) as keep:
        for chat in airline_conversations():
            assert keep.conversation(chat["thread_id"]).list_messages() == chat["messages"]
            assert keep.checkpointer.load_state(chat["thread_id"])["messages"] == chat["messages"]


def test_a_file_as_windows_saves_it(file_uri, tmp_path):
    nameless = json.dumps(
        {"messages": [{"role": "user", "content": "a\u2028b"}]}, ensure_ascii=False
    )
    file = tmp_path / "chats.jsonl"
    file.write_text(f"{SAMPLE}\n{nameless}\n", "utf-8-sig", newline="\r\n")
    resume(file_uri, file)
    assert resume(file_uri, file, "--check").stdout.count("read back exactly") == 2


@pytest.mark.parametrize(
    ("line", "cause"), [("{", "not JSON"), ("[]", "messages"), (SAMPLE, "repeats the thread id")]
)
def test_a_bad_line_is_named_before_anything_is_written(file_uri, tmp_path, line, cause):
    (tmp_path / "chats.jsonl").write_text(SAMPLE + line)
    error = resume(file_uri, tmp_path / "chats.jsonl").stderr
    assert error.startswith("Line 2 ")
    assert cause in error
    assert not (tmp_path / "store").exists()
