"""The real SDK and its bundled program, against a fake model."""

import asyncio
import json
import subprocess
import sys
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest

import statekeep
from support.claude import DELEGATE, SUBTASK, clean_environment, fake_model
from support.docs import run_page
from support.packages import require
from support.reading_without import read_without

require("claude_agent_sdk")

from statekeep_adapters.claude_agent import StatekeepSessionStore  # noqa: E402


@pytest.fixture
def talk(tmp_path):
    """Take turns in a new process, on a new machine as far as the SDK can tell."""
    (tmp_path / "work").mkdir()
    machines = count(1)

    def talk(url, uri, *prompts, **options):
        program = [sys.executable, Path(__file__).with_name("claude_turns.py")]
        printed = subprocess.check_output(
            [*program, json.dumps([uri, prompts, options])],
            env=clean_environment(tmp_path / f"machine-{next(machines)}", url),
            cwd=tmp_path / "work",
        )
        return json.loads(printed)

    return talk


def test_a_session_resumes_from_an_empty_config_folder_with_its_subagent(talk, sqlite_uri):
    with fake_model() as (url, requests):
        first = talk(url, sqlite_uri, "I am Ann.", DELEGATE)
        second = talk(url, sqlite_uri, "Who am I?", continue_conversation=True)
    name = first["session_id"]
    assert (second["session_id"], first["mirror_errors"], second["mirror_errors"]) == (name, [], [])
    sent = json.dumps(requests[-1]["messages"])
    assert all(text in sent for text in ("I am Ann.", "Seven teapots.", "Who am I?"))

    with statekeep.open(sqlite_uri) as keep:
        [project] = keep.namespaces()
        _, track = keep.namespace(project).checkpointer.tracks(name)
        assert sorted(second["restored"]) == [
            Path(track).name + e for e in (".jsonl", ".meta.json")
        ]
        below = keep.namespace(project).view(name, track).messages()
        assert [message.text for message in below] == [SUBTASK, "Seven teapots."]

    seen = read_without("claude_agent_sdk", sqlite_uri, [project], name, "am Ann")
    roles = "user assistant user assistant tool assistant user assistant"
    assert seen == {"roles": roles, "tools": ["Agent"], "status": "finished", "found": "I am Ann."}


def test_a_session_that_is_copied_from_its_config_folder_resumes(talk, sqlite_uri, tmp_path):
    with fake_model() as (url, requests):
        name = talk(url, "memory://", DELEGATE)["session_id"]
        with StatekeepSessionStore(sqlite_uri) as store:
            folder = tmp_path / "machine-1/claude_config_dir"
            assert [asyncio.run(store.copy_from(folder)) > 0 for _ in range(2)] == [True, False]
        assert len(talk(url, sqlite_uri, "Go on.", resume=name)["restored"]) == 2
    assert "Seven teapots." in json.dumps(requests[-1]["messages"])


@pytest.mark.parametrize("is_resumed", [False, True], ids=["new", "resumed"])
def test_a_run_does_not_bring_back_a_session_that_was_deleted(is_resumed, talk, sqlite_uri):
    def delete(request):
        if "Forget me." in json.dumps(request["messages"]):
            with statekeep.open(sqlite_uri) as keep:
                threads = keep.namespace(*keep.namespaces()).checkpointer
                threads.delete_thread(*threads.list_threads())

    with fake_model(delete) as (url, _):
        if is_resumed:
            name = talk(url, sqlite_uri, "I am Ann.")["session_id"]
            found = talk(url, sqlite_uri, "Forget me.", resume=name)
        else:
            found = talk(url, sqlite_uri, "I am Ann.", "Forget me.")
    assert "was deleted" in found["mirror_errors"][0]
    with statekeep.open(sqlite_uri) as keep:
        assert keep.checkpointer.recent_threads(recursive=True).threads == []


def test_the_code_on_the_page_runs(tmp_path):
    with (
        fake_model() as (url, requests),
        patch.dict("os.environ", clean_environment(tmp_path / "machine", url), clear=True),
    ):
        run_page("docs/claude-agent.md", tmp_path)
    assert "I am Ann." in json.dumps(requests[-1]["messages"])
