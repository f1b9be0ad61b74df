import json
import subprocess
import sys

import pytest

import statekeep
from statekeep.compat import AgentStateSnapshot, Todo
from support.turns import in_new_process

INTERRUPT = {
    "type": "human_in_loop",
    "tool_name": "refund",
    "tool_args": {"amount": 1.0},
    "created_at": "2026-01-02T03:04:05.123456Z",
    "call_id": "1",
}
CRATE = {
    "todos": [{"content": "Pack", "status": "in_progress"}],
    "files": {"notes/å.md": "Snow\n"},
    "scratchpad": {"count": 2**64 - 1, "none": None, "list": [True, 0.5]},
    "pending_interrupts": [INTERRUPT, INTERRUPT | {"tool_args": None, "policy_note": "Over $1"}],
}


@pytest.mark.parametrize("data", [CRATE, CRATE | {"from_a_later_version": [1]}])
def test_the_crates_json_is_read_and_written(data):
    assert json.loads(AgentStateSnapshot.from_json(json.dumps(data)).to_json()) == data


def test_no_interrupts_means_no_key():
    empty = '{"todos":[],"files":{},"scratchpad":{}}'
    assert AgentStateSnapshot().to_json() == AgentStateSnapshot.from_json(empty).to_json() == empty


def test_nanoseconds_are_read_as_microseconds():
    text = json.dumps(CRATE).replace(".123456Z", ".123456789Z")
    assert json.loads(AgentStateSnapshot.from_json(text).to_json()) == CRATE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "JSON"),
        ('{"todos": [{"content": "hunter2", "status": "hunter2"}]}', r"todos\.0\.status"),
        ('{"files": {"a": ["hunter2"]}}', r"files\.a"),
        (json.dumps({"pending_interrupts": [INTERRUPT | {"type": "other"}]}), "human_in_loop"),
    ],
)
def test_other_json_is_refused_without_being_quoted(text, cause):
    with pytest.raises(statekeep.EncodingError, match=cause) as caught:
        AgentStateSnapshot.from_json(text)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__cause__ is caught.value.__context__ is None


@pytest.mark.parametrize("value", [object(), b"\xff", float("nan")])
def test_what_json_cannot_hold_is_refused(value):
    with pytest.raises(statekeep.EncodingError, match="JSON"):
        AgentStateSnapshot(scratchpad={"key": [value]}).to_json()


def save(uri):
    state = AgentStateSnapshot.from_json(json.dumps(CRATE))
    statekeep.open(uri).checkpointer.save_state("chat", state)


def test_the_crates_checkpointer_calls_work_across_processes(file_uri):
    in_new_process(save, [file_uri])
    checkpointer = statekeep.open(file_uri).checkpointer
    state = checkpointer.load_state("chat")
    assert state.todos == [Todo(content="Pack", status="in_progress")]
    assert json.loads(state.to_json()) == CRATE
    assert checkpointer.list_threads() == ["chat"]
    checkpointer.delete_thread("chat")
    assert checkpointer.load_state("chat") is None


def test_compat_is_imported_only_on_demand():
    code = "import statekeep, sys; print('statekeep.compat' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
