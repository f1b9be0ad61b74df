"""Runs in processes that race, are cancelled, killed and frozen, on every shared backend."""

import asyncio
import os
import signal
import time
from itertools import count, groupby, islice

import pytest

import statekeep
from statekeep import LockedError
from statekeep_runs import RunCancelledError, Runs
from support.backends import SHARED_BACKENDS
from support.children import FORK, child, in_children
from support.runs import clock_ahead


def test_racing_runs_take_turns_and_a_follower_gets_each_event_once(shared_uri):
    def work(number, start):
        with statekeep.open(shared_uri) as keep:
            runs = Runs(keep)
            if number == 0:
                with runs.start("t"):
                    pass
                next(events := runs.follow("t", across_runs=True))
                start()
                return [(e.run_id, e.kind, e.data) for e in islice(events, 1, 1 + 6 * 5)]
            start()
            for _ in range(2):
                with runs.start("t", "wait") as run:
                    turn = keep.checkpointer.load_state("t") or 0
                    for piece in range(3):
                        run.emit((turn, piece))
                    keep.checkpointer.save_state("t", turn + 1)
            return None

    events = in_children(4, work)[0]
    values = [data for _, kind, data in events if kind == "data"]
    assert values == [(turn, piece) for turn in range(6) for piece in range(3)]
    assert [kind for _, kind, _ in events] == ["start", "data", "data", "data", "end"] * 6
    with statekeep.open(shared_uri) as keep:
        infos = Runs(keep).list("t", 6)[::-1]
    assert [run_id for run_id, _ in groupby(event[0] for event in events)] == [i.id for i in infos]
    assert {info.status for info in infos} == {"finished"}


def test_of_racing_starts_one_is_let_in_and_another_process_stops_it(shared_uri):
    rejected = FORK.Semaphore(0)

    async def answer(keep):
        async with Runs(keep).start("t") as run:
            try:
                run.emit("partial")
                await asyncio.Event().wait()
            finally:
                await keep.conversation("t").aadd_messages(["partial"])

    def work(number, start):
        with statekeep.open(shared_uri) as keep:
            start()
            if number == 0:
                assert all(rejected.acquire(timeout=120) for _ in range(2))
                assert [e.kind for e in islice(Runs(keep).follow("t", None, True), 2)][1] == "data"
                assert Runs(keep).cancel("t", wait=120)
                return list(keep.conversation("t")), [i.status for i in Runs(keep).list("t")]
            try:
                asyncio.run(answer(keep))
            except LockedError:
                rejected.release()
                return "rejected"
            except RunCancelledError:
                return "cancelled"

    seen, *outcomes = in_children(4, work)
    assert seen == (["partial"], ["cancelled"])
    assert sorted(outcomes) == ["cancelled", "rejected", "rejected"]


def emit_for_ever(uri, ttl):
    def answer(keep):
        with Runs(keep).start("t", ttl=ttl) as run:
            try:
                for value in count():
                    run.emit(value)
                    time.sleep(0.002)
            finally:
                keep.conversation("t").add_messages(["late"])

    with statekeep.open(uri) as keep, pytest.raises(LockedError):
        answer(keep)


def test_a_killed_run_is_crashed_and_its_follower_gets_an_end(shared_uri):
    with child(emit_for_ever, shared_uri, 3) as worker, statekeep.open(shared_uri) as keep:
        runs, events = Runs(keep), []
        for event in runs.follow("t", across_runs=True):
            events.append(event)
            if len(events) == 20:
                worker.kill()
            if event.kind == "end":
                break
        assert [event.data for event in events[1:-1]] == list(range(len(events) - 2))
        assert (len(events) > 20, events[-1].data["status"]) == (True, "crashed")
        assert list(runs.follow("t")) == events
        with runs.start("t"):
            pass
        assert [info.status for info in runs.list("t")] == ["finished", "crashed"]


# A process that is stopped within a write holds a folder's or SQLite's own lock, and all must wait.
@pytest.mark.parametrize("backend", sorted({*SHARED_BACKENDS} - {"file", "sqlite", "encrypted"}))
def test_a_frozen_run_can_emit_nothing_more(request, backend):
    uri = request.getfixturevalue(f"{backend}_uri")
    with child(emit_for_ever, uri, 30) as worker, statekeep.open(uri) as keep:
        runs = Runs(keep)
        assert len(list(islice(runs.follow("t", across_runs=True), 20))) == 20
        os.kill(worker.process.pid, signal.SIGSTOP)
        os.waitpid(worker.process.pid, os.WUNTRACED)
        with clock_ahead(60):
            events = list(runs.follow("t"))
        os.kill(worker.process.pid, signal.SIGCONT)
        worker.result()
        assert events[-1].data["status"] == "crashed"
        assert (list(runs.follow("t")), list(keep.conversation("t"))) == (events, [])


def test_a_run_that_stalls_between_two_writes_is_fenced(shared_uri):
    resumed = FORK.Event()

    def answer(keep):
        with Runs(keep).start("t") as run:
            run.emit("early")
            resumed.wait(120)
            run.emit("late")

    def work():
        with statekeep.open(shared_uri) as keep, pytest.raises(LockedError):
            answer(keep)

    with child(work) as worker, statekeep.open(shared_uri) as keep:
        runs = Runs(keep)
        _, early = islice(runs.follow("t", across_runs=True), 2)
        with clock_ahead(60), runs.start("t"):
            resumed.set()
            worker.result()
        assert [event.data["status"] for event in runs.follow("t", early.cursor)] == ["crashed"]
