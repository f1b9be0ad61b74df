"""The real SDK and its bundled program, against a fake model."""

import asyncio
import json
import subprocess
import sys
import uuid
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest

import statekeep
from support.claude import DELEGATE, SUBTASK, clean_environment, fake_model
from support.docs import run_page
from support.forks import stored_bytes, texts
from support.packages import require
from support.reading_without import read_without
from support.redaction import CARD, keys_with

require("claude_agent_sdk")

import claude_agent_sdk as sdk  # noqa: E402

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


def project_of(keep):
    return keep.namespace(*keep.namespaces())


def test_a_fork_resumes_with_only_its_branch_and_that_branchs_subagents(talk, sqlite_uri, tmp_path):
    keep, uri = statekeep.open(sqlite_uri), f"sqlite:///{tmp_path}/other.db"
    with fake_model() as (url, requests):
        name = talk(url, sqlite_uri, f"FIRST {DELEGATE}", f"REGRET {DELEGATE}")["session_id"]
        project = project_of(keep)
        rewind = {"resume-session-at": project.transcript(name)[3].id}
        talk(url, sqlite_uri, "INSTEAD", f"LATER {DELEGATE}", resume=name, extra_args=rewind)

        view = project.view(name)
        live, abandoned = view.messages(), view.abandoned()
        assert [m.text.split()[0] for m in live if m.role == "user"] == [
            "FIRST",
            "INSTEAD",
            "LATER",
        ]
        assert [m.text for m in abandoned if m.role == "user"] == [f"REGRET {DELEGATE}"]
        assert view.siblings(live[4].id) == [abandoned[0].id, live[4].id]

        cases = [
            (None, live, 2),
            (abandoned[-1].id, live[:4] + abandoned, 2),
            (live[5].id, live[:6], 1),
        ]
        for through, kept, subagents in cases:
            with StatekeepSessionStore(uri) as store:
                store.keep.erase(everything=True)
                other, new = store.keep.namespace(*keep.namespaces()), str(uuid.uuid4())
                project.fork_thread(name, new, through, other)
                data, said = stored_bytes(other), " ".join(texts(kept))
                words = ["FIRST", "REGRET", "INSTEAD", "LATER", name]
                assert [w for w in words if w.encode() in data] == [w for w in words if w in said]

                folder = str(tmp_path / "work")
                [listed] = asyncio.run(sdk.list_sessions_from_store(store, folder))
                assert (listed.session_id, listed.first_prompt) == (new, live[0].text)
                read = asyncio.run(sdk.get_session_messages_from_store(store, new, folder))
                assert [message.uuid for message in read] == [message.id for message in kept]
                agents = asyncio.run(sdk.list_subagents_from_store(store, new, folder))
                assert len(agents) == subagents
                below = sdk.get_subagent_messages_from_store(store, new, agents[0], folder)
                assert len(asyncio.run(below)) == 2

        found = talk(url, uri, "Go on.", resume=new)
    assert (found["session_id"], len(found["restored"]), found["mirror_errors"]) == (new, 2, [])
    sent = json.dumps(requests[-1]["messages"])
    assert [word for word in words[:4] if word in sent] == ["FIRST", "INSTEAD"]


def test_a_redaction_reaches_the_prompts_that_were_cut_short(talk, sqlite_uri):
    prompt = f"{'x' * 185} {CARD} is my card."
    with fake_model() as (url, requests), statekeep.open(sqlite_uri) as keep:
        name = talk(url, sqlite_uri, prompt)["session_id"]
        assert keys_with(keep, f"{CARD[:14]}…")
        project_of(keep).redact(name, CARD)
        assert keys_with(keep, CARD[:9]) == []
        assert talk(url, sqlite_uri, "Go on.", resume=name)["mirror_errors"] == []
        assert keys_with(keep, CARD[:9]) == []
    assert "[redacted] is my card." in json.dumps(requests[-1]["messages"])
