import itertools
import os
import re
import subprocess
import sys
import threading
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import typer

from statekeep import ThreadInfo
from statekeep_cli import _catalog
from statekeep_cli._app import app
from support.command import PROGRAM, on_a_terminal, run, run_json
from support.packages import install_fake
from support.programs import ROOT
from support.stores import ODD_NAMES, fill, fill_with_odd_names

NEVER_CREATE = [
    *(["threads"], ["show", "t"], ["history", "t"], ["diff", "t"], ["keys"], ["get", "k"]),
    *(["delete", "k"], ["du"], ["export", "out"], ["prune"], ["verify", "--repair"]),
    *(["erase", "t", "--yes"], ["ui"], ["copy", "target"], ["erase", "--idle", "1d"]),
]


@pytest.mark.parametrize("uri", ["./missing", "sqlite:///missing.db"])
def test_only_commands_that_add_data_create_a_store(tmp_path, monkeypatch, uri):
    monkeypatch.chdir(tmp_path)
    for command in NEVER_CREATE:
        assert "no statekeep store" in run(*command, "--uri", uri, "-n", "a", status=1).err
    assert "no statekeep store" in run("upgrade", "--uri", uri, status=1).err
    assert list(tmp_path.iterdir()) == []


def test_the_default_store_is_that_of_open(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("set", "k", "1")
    assert run_json("get", "k", "--uri", tmp_path / ".statekeep") == 1


def test_threads_are_listed_and_searched(keep):
    fill(keep)
    keep.checkpointer.save_state("graph", {"plan": ["Find a HOTEL"]})
    keep.checkpointer.put_thread(
        ThreadInfo(thread_id="old", updated_at=datetime(2001, 1, 1, tzinfo=UTC))
    )

    def found(*options):
        return [row["thread_id"] for row in run_json("threads", "--no-recursive", *options)]

    assert found() == ["graph", "old", "trip"]
    assert found("--recent") == ["graph", "trip", "old"]
    assert run_json("threads")[1]["updated_at"].startswith("2001")
    assert found("--after", "graph", "--limit", 1) == found("--prefix", "o") == ["old"]
    assert found("-s", "hello") == found("-s", "U-7") == found("-s", "rip") == ["trip"]
    assert found("-s", "hotel") == ["graph"]
    assert found("-n", "acme", "-n", "eu") == []
    result = run("threads", "--no-recursive")
    assert re.search(r"\ntrip +A trip +2 +\d+ B +(just now|\d+ s ago) +assistant: Hi\n", result.out)
    assert "'acme', 'acme-corp'" in result.err


def test_show_reads_a_conversation_or_a_state(keep):
    fill(keep)
    assert re.search(r"user  #1 .*\n  Hello\n\nassistant  #2 .*\n  Hi\n", run("show", "trip").out)
    assert run_json("show", "trip", "--last", 1)["messages"] == [
        {"role": "assistant", "content": "Hi"}
    ]
    assert "Hi\n" not in run("show", "trip", "-s", "hello").out
    assert '"step": 2' in run("show", "trip", "--state").out
    middle = run_json("history", "trip")[1]["id"]
    shown = run_json("show", "trip", "-c", middle[-10:])
    assert (shown["state"], shown["attachments"]) == ({"step": 1}, {"write": [1, 2]})
    assert run_json("show", "trip", "--track", "sub")["state"] == {"inner": True}
    assert "no thread 'tri'" in run("show", "tri", status=1).err
    assert "3 checkpoints that match" in run("show", "trip", "-c", middle[:2], status=1).err
    assert "Its tracks are: '', 'sub'" in run("show", "trip", "--track", "x", status=1).err


def test_history_shows_branches_and_tracks(keep):
    fill(keep)
    newest, _, oldest = keep.checkpointer.history("trip")
    result = run("history", "trip")
    rows = result.out.splitlines()[1:]
    assert (rows[0].split()[0], rows[0].split()[-1]) == (newest.id, oldest.id)
    assert rows[2].endswith('{"source": "input"}')
    assert "'sub'" in result.err


def test_diff_gives_paths_and_tells_types_apart(keep):
    nan, saver = float("nan"), keep.checkpointer
    saver.save_state("t", {"n": 1, "same": nan, "log": list("abc"), "old": 0}, checkpoint_id="one")
    saver.save_state(
        "t", {"n": True, "same": nan, "log": list("bcd"), "a b": {}}, checkpoint_id="two"
    )
    assert run("diff", "t").out.splitlines() == [
        "one → two",
        "~ n: 1 → true",
        '- log[0]: "a"',
        '+ log[2]: "d"',
        "- old: 0",
        '+ ["a b"]: {}',
    ]
    first = run_json("diff", "t", "two", "one")["changes"][0]
    assert first == {"kind": "changed", "path": "n", "before": True, "after": 1}
    assert "the same" in run("diff", "t", "two").out
    saver.prune("t", keep_last=1)
    assert "+ n: true" in run("diff", "t").out


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (['{"a": [1]}'], {"a": [1]}),
        (["12"], 12),
        (["12", "--text"], "12"),
        (["007"], "007"),
        (["NaN"], "NaN"),
        (["1e999"], "1e999"),
        (["--", "-5"], -5),
        (["null"], None),
    ],
)
def test_set_takes_json_or_text(keep, given, stored):
    run("set", "k", *given)
    assert keep.store["k"] == run_json("get", "k") == stored


def test_the_store(keep):
    fill(keep)
    run("set", "oslo", "-", "--ttl", "2h", stdin=b"two\nlines")
    assert run("keys", "o").out == "order\noslo\n"
    assert run("get", "oslo")[1:2] == (b"two\nlines\n",)
    assert "Expires in 1 h" in run("get", "oslo").err
    assert run_json("get", "order") == {"number": 7, "total": "9.50"}
    assert "looks like JSON" in run("set", "k", "{'a': 1}", status=1).err
    run("set", "k", "1", "--ttl", "0", status=2)
    run("delete", "oslo")
    for command in ("get", "delete"):
        assert "'oslo'" in run(command, "oslo", status=1).err


def test_json_from_a_windows_pipe_is_still_json(keep):
    run("set", "k", "-", stdin='\ufeff{"a": 1}\r\n'.encode())
    assert keep.store["k"] == {"a": 1}


@pytest.mark.parametrize(
    ("command", "status", "advice"),
    [
        ("show -h", 0, "--checkpoint"),
        ("--uri elsewhere threads", 2, "Options go after the command"),
        ("set k -5", 2, "Put -- before"),
        ("set k [NaN]", 1, "NaN is not a finite number"),
        ("show trip -n acne", 1, "no namespace 'acne'"),
        ("get deep -n acme/eu", 1, "repeat the option"),
        ("threads -n acne", 0, "no threads in 'acne'"),
        ("show trip --state --last 1", 2, "not from a state"),
        ("prune --older-than 31/01/2026", 2, "not a date, such as 2026-01-31"),
        ("export chats.jsonl", 0, "--format chat"),
        ("copy kept agents.db", 1, "write sqlite:///agents.db"),
    ],
)
def test_an_ordinary_mistake_is_told_its_remedy(keep, folder, monkeypatch, command, status, advice):
    fill(keep)
    monkeypatch.chdir(folder.parent)
    result = run(*command.split(), status=status)
    assert advice in result.out + result.err
    assert not os.path.exists("agents.db")


def test_a_limit_of_nothing_does_not_say_that_there_is_nothing(keep):
    fill(keep)
    for command in ("threads --limit 0", "history trip --limit 0", "show trip --last 0"):
        assert "There are no" not in run(*command.split()).err


@pytest.mark.parametrize(("is_remote", "on_this_thread"), [(False, 100), (True, 1)])
def test_a_listing_uses_threads_only_if_it_waits(monkeypatch, is_remote, on_this_thread):
    wall = itertools.count().__next__
    cpu = (lambda: 0) if is_remote else itertools.count().__next__
    monkeypatch.setattr(_catalog, "time", SimpleNamespace(perf_counter=wall, thread_time=cpu))
    monkeypatch.setattr(
        _catalog, "_if_wanted", lambda _, __, ___, name: (name, threading.get_ident())
    )
    names, threads = zip(*_catalog.summaries(None, range(100)), strict=True)
    assert (names, threads.count(threading.get_ident())) == (tuple(range(100)), on_this_thread)


def test_any_name_can_be_listed_and_read(keep):
    fill_with_odd_names(keep)
    assert len(run("keys").out.splitlines()) == len(ODD_NAMES)
    for command in ("threads", "du"):
        assert "\\ud83d\\ude00" in run(command).out
    for name in ODD_NAMES:
        for command in ("show", "history", "diff", "get"):
            assert run(command, name, "-n", name).out


def test_backends_lists_options_and_says_why_one_is_broken(tmp_path, monkeypatch):
    install_fake(tmp_path, "cracked-plugin", ["cracked"], "import no_such_module")
    monkeypatch.syspath_prepend(tmp_path)
    found = {item["scheme"]: item for item in run_json("backends")}
    assert "no_such_module" in found["cracked"]["problem"]
    assert (found["file"]["package"], found["file"]["problem"]) == ("statekeep-filesystem", None)
    assert {"sync", "workers"} <= found["file"]["options"].keys()
    assert "schema" in found["postgresql"]["options"]
    assert "no_such_module" in run("backends").out
    assert len(run_json("backends", "--uri", "encrypted+sqlite:///x")) == 2


@pytest.mark.parametrize(
    "uri", ["postgresql://u:hunter2@127.0.0.1:9/x", "nope://h?password=hunter2"]
)
def test_no_error_repeats_a_password(keep, uri):
    for command, status in [("threads", 2), ("show", 1), ("import", 1), ("--nope", 2)]:
        error = run(command, uri, status=status).err
        assert error.startswith("Error: ")
        assert "hunter2" not in error


def test_the_inspector_names_its_extra(keep, monkeypatch):
    monkeypatch.delattr("statekeep_cli._inspector", raising=False)
    monkeypatch.setitem(sys.modules, "statekeep_cli._inspector", None)
    assert 'pip install ".[ui]"' in run("ui", status=1).err


def test_stored_text_sends_no_control_codes(keep):
    text = "\x1b]0;title\x07\x1b[2J\x9b31m\r\x08\u202e[red]markup[/red]"
    call = {"id": text, "function": {"name": text, "arguments": text}}
    keep.conversation(text).add_messages([{"role": text, "content": text, "tool_calls": [call]}])
    keep.checkpointer.save_state(text, {text: text}, checkpoint_id=text, metadata={text: text})
    keep.checkpointer.put_thread(ThreadInfo(thread_id=text, name=text, metadata={text: text}))
    keep.checkpointer.update_thread(text, owner=text)
    keep.namespace(text).store[text] = keep.store[text] = text
    commands = [
        ["threads"],
        ["keys"],
        ["du"],
        ["show", text, "--state"],
        ["export", "-", "-f", "chat"],
    ]
    commands += [[name, text] for name in ("show", "history", "diff", "get")]
    for command in commands:
        for form in ([], ["--json"]):
            result = run(*command, *form)
            assert not re.search("[\x1b\x07\x9b\r\x08\u202e]", result.out + result.err)
            assert "markup" in result.out
    screen = on_a_terminal("show", text)
    assert "\x1b[1m" in screen
    assert "\\x1b[2J" in screen
    assert "[red]markup[/red]" in screen
    assert not re.search("\x1b]|\x1b\\[2J|\x07|\x9b", screen)


def test_long_work_shows_a_bar_only_on_a_terminal(keep):
    fill(keep)
    assert re.search("Verifying.*11/11", on_a_terminal("verify"))
    assert run("verify").err == ""


def test_a_closed_pipe_and_a_narrow_encoding_are_no_crash(keep):
    keep.store["long"] = "→\n" * 200_000
    settings = os.environ | {"PYTHONIOENCODING": "ascii"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*PROGRAM, "get", "long"], env=settings, **pipes) as process:
        assert process.stdout.readline() == b"\\u2192\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_the_manual_names_every_command_and_flag():
    manual = (ROOT / "docs/cli.md").read_text("utf-8")
    assert [c.name for c in app.registered_commands if f"`{c.name}" not in manual] == []
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for c in commands for p in c.params for flag in p.opts if flag[0] == "-"}
    assert {flag for flag in flags if not re.search(f"`[^`]*(?<![\\w-]){flag}\\b", manual)} == set()
