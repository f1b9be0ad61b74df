"""follow, cancel, and the statuses that only `Runs` knows."""

import asyncio
import json
import subprocess
from contextlib import suppress

import pytest

from statekeep_runs import RunCancelledError, Runs
from support.command import PROGRAM, run, run_json
from support.programs import running


def test_follow_prints_text_as_text_and_goes_on_from_a_cursor(keep):
    with suppress(ValueError), Runs(keep.namespace("ann")).start("t") as started:
        for value in ("Hel", "lo\x1b[2J", {"tool": "find"}, "Bye"):
            started.emit(value)
        raise ValueError("Declined\x07")
    shown = run("follow", "t", "-n", "ann")
    assert shown.out == 'Hello\\x1b[2J\n{"tool": "find"}\nBye\n'
    assert (started.id in shown.err, "\nFailed" in shown.err, "\x07" in shown.err) == (1, 1, 0)

    def events(*options):
        lines = run("follow", "t", "-n", "ann", "--json", *options).out.splitlines()
        return list(map(json.loads, lines))

    every = events()
    assert [event["kind"] for event in every] == ["start", *["data"] * 4, "end"]
    assert events("--after", every[2]["cursor"]) == every[3:]
    assert events("--after", every[-1]["cursor"]) == []
    assert "cursor" in run("follow", "t", "-n", "ann", "--after", "x", status=1).err
    assert "has no run" in run("follow", "t", status=1).err


def test_other_processes_follow_and_cancel_a_run(keep):
    async def work():
        async with Runs(keep).start("t") as started:
            started.emit("Thinking")
            assert await asyncio.to_thread(follower.stdout.read, 8) == b"Thinking"
            assert "no such run" in run("cancel", "t", "--run", "0" * 32, status=1).err
            arguments = "cancel", "t", "--wait", "1m", "--json"
            stoppers.append(subprocess.Popen([*PROGRAM, *arguments], stdout=subprocess.PIPE))
            await asyncio.Event().wait()

    stoppers, pipes = [], {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with running([*PROGRAM, "follow", "t", "--across-runs"], **pipes) as follower:
        with pytest.raises(RunCancelledError):
            asyncio.run(work())
        assert json.loads(stoppers[0].communicate()[0])["cancelled"] is True
    assert run_json("cancel", "t", status=1)["cancelled"] is False


def test_a_runs_error_and_question_are_listed_and_found(keep):
    for name in ("ann", "bob"):
        here = keep.namespace(name)
        with suppress(ValueError), Runs(here).start("t") as started:
            here.conversation("t").add_messages(["hi"])
            started.pause({"refund": "24 EUR"}) if name == "ann" else int("twelve")
    for options in ("--status waiting", "--status waiting --recorded", "-s EUR"):
        [row] = run_json("threads", *options.split())
        assert (row["namespace"], row["run"]["detail"]) == (["ann"], {"refund": "24 EUR"})
    for options in ("--status failed", "-s twelve"):
        assert [row["namespace"] for row in run_json("threads", *options.split())] == [["bob"]]
    assert "Failed: ValueError" in run("show", "t", "-n", "bob").out
