"""`statekeep_runs`: following, stopping, queueing, crashes, expiry, and what each costs."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import wraps
from itertools import islice
from types import SimpleNamespace
from unittest.mock import patch

import pytest

import statekeep
from statekeep import (
    BackendError,
    ConfigError,
    EncodingError,
    ErasedError,
    LockedError,
    NotFoundError,
)
from statekeep._runtime import waiting
from statekeep.adapter import report_status
from statekeep.plugin import Host, Logs
from statekeep.testing import Clock, failing
from statekeep_runs import RunCancelledError, Runs, _ledger, _writer
from statekeep_runs._ledger import Ledger
from support.counting import log_reads
from support.redis import until
from support.runs import clock_ahead, elsewhere, take_over
from support.waiting import settled, without_polls


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as keep:
        yield keep


@pytest.fixture
def runs(keep):
    return Runs(keep)


@pytest.fixture
def other(memory_uri):
    """Runs on another Keep, which can reach the first only through the store."""
    with statekeep.open(memory_uri) as keep:
        yield Runs(keep)


@pytest.fixture
def by_hand(monkeypatch):
    """No batch is stored until the test or the end of the block flushes it."""
    monkeypatch.setattr(_writer.Writer, "serve", lambda _: None)


def in_a_loop(test):
    return wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


def shown(events):
    return [event.data["status"] if event.kind == "end" else event.data for event in events]


def statuses(runs):
    return [info.status for info in runs.list("t")]


def play(runs, *values, **options):
    with runs.start("t", **options) as run:
        for value in values:
            run.emit(value)
    return run


def queue(runs):
    return list(Ledger(runs.keep, "t").peek().queue)


async def queued(runs, count):
    await asyncio.to_thread(until, lambda: len(queue(runs)) == count)


@contextmanager
def requests(keep, names):
    """A list that gets the name of each such request to the backend."""
    made, backends = [], {id(each): each for each in (keep._engine.store, keep._engine.logs)}
    with pytest.MonkeyPatch.context() as patches:
        for backend in backends.values():
            for name in filter(lambda name: hasattr(backend, name), names):

                def counted(*args, _name=name, _send=getattr(backend, name), **kwargs):  # noqa: B008
                    made.append(_name)
                    return _send(*args, **kwargs)

                patches.setattr(backend, name, counted)
        yield made


WRITES = ("put", "put_many", "commit", "discard", "delete", "append", "rewrite")
READS = ("get", "get_many", "peek_many", "scan", "read", "read_many")


# Following


def test_every_cursor_gives_the_rest_of_its_run(runs, other):
    assert list(other.follow("t")) == other.list("t") == []
    run = play(runs, "a", b"", None, (1, {2}), metadata={"user": "ann"})
    events = list(other.follow("t"))
    assert shown(events) == [{"user": "ann"}, "a", b"", None, (1, {2}), "finished"]
    assert [event.kind for event in events] == ["start", *["data"] * 4, "end"]
    assert {event.run_id for event in events} == {run.id}
    play(runs, "later")
    for at, event in enumerate(events):
        assert list(other.follow("t", event.cursor)) == events[at + 1 :]
    assert shown(other.follow("t")) == [{}, "later", "finished"]


@in_a_loop
async def test_a_follower_gets_values_while_the_run_goes_on(runs, other):
    async with runs.start("t") as run:
        events = other.afollow("t")
        assert (await anext(events)).kind == "start"
        for value in range(3):
            await run.aemit(value)
            assert (await anext(events)).data == value
        assert [info.status for info in await other.alist("t")] == ["running"]
    assert shown([event async for event in events]) == ["finished"]


@in_a_loop
async def test_across_runs_waits_for_each_later_run(runs, other):
    async def first(count, **options):
        events = other.afollow("t", across_runs=True, **options)
        return [await anext(events) for _ in range(count)]

    follower = asyncio.create_task(first(9))
    await asyncio.to_thread(settled, other.keep)
    for value in "abc":
        play(runs, value)
    events = await follower
    assert shown(events) == [each for value in "abc" for each in ({}, value, "finished")]
    assert await first(6, after=events[2].cursor) == events[3:]


def test_a_value_is_copied_or_refused_as_it_is_emitted(runs, by_hand):
    with runs.start("t") as run:
        run.emit(value := [1])
        value.append(2)
        with pytest.raises(EncodingError):
            run.emit(object())
    assert shown(runs.follow("t")) == [{}, [1], "finished"]


@dataclass
class Token:
    text: str


def test_a_process_without_the_classes_can_follow_raw_and_cancel(runs, other):
    with pytest.raises(RunCancelledError), runs.start("t", metadata={"of": Token("m")}) as run:  # noqa: PT012
        run.emit(Token("a"))
        assert other.cancel("t")
    assert shown(runs.follow("t")) == [{"of": Token("m")}, Token("a"), "cancelled"]
    assert shown(other.follow("t", raw=True))[1] == {"text": "a"}
    assert other.list("t", raw=True)[0].metadata == {"of": {"text": "m"}}


def test_whoever_sees_the_end_finds_the_lock_free(runs, other):
    append, leases = Logs.append, []

    def noting(logs, name, values, **options):
        if values[-1] and values[-1][0] == "end":
            leases.append((Host(other.keep).lease("t"), statuses(other)))
        return append(logs, name, values, **options)

    with patch.object(Logs, "append", noting):
        play(runs)
    assert leases == [(None, ["finished"])]


def test_followers_add_an_end_event_that_the_run_could_not(runs, other):
    with patch.object(Ledger, "end_events", side_effect=BackendError("down")):
        play(runs, "a")
    assert shown(other.follow("t")) == [{}, "a", "finished"]


# Outcomes


def test_each_outcome_is_recorded_for_the_run_and_the_thread(keep, runs):
    keep.conversation("t").add_messages(["Hi"])

    def outcome(work):
        with suppress(ValueError, KeyboardInterrupt, RunCancelledError), runs.start("t") as run:
            assert keep.checkpointer.recent_threads(status="running").threads
            work(run)
        [thread], info = keep.checkpointer.recent_threads().threads, runs.list("t")[0]
        assert list(runs.follow("t"))[-1].data == {"status": info.status, "reason": info.reason}
        assert (thread.status, thread.running) == (info.status, False)
        assert info.started_at <= info.ended_at
        return info.status, info.error, info.reason

    def fail(error):
        raise error

    assert outcome(lambda run: run.pause({"tool": "pay"})) == ("waiting", None, {"tool": "pay"})
    assert outcome(lambda run: None) == ("finished", None, None)
    assert outcome(lambda run: run.pause()) == ("waiting", None, None)
    assert outcome(lambda run: int("x"))[0] == "failed"
    assert outcome(lambda run: fail(ValueError("\ud800"))) == (
        "failed",
        r"ValueError: \ud800",
        None,
    )
    assert outcome(lambda run: fail(KeyboardInterrupt())) == ("cancelled", None, None)
    assert outcome(lambda run: runs.cancel("t")) == ("cancelled", None, None)
    for status in ("waiting", "failed"):
        assert outcome(lambda run: report_status(keep, "t", status))[0] == status  # noqa: B023


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda runs: Runs("memory://"), "Keep"),
        (lambda runs: runs.start(None), "thread id"),
        (lambda runs: runs.start(""), "thread id"),
        (lambda runs: runs.start("t", "queue"), "if_running"),
        (lambda runs: runs.start("t", ttl=0), "ttl"),
        (lambda runs: runs.start("t", keep_events=float("nan")), "keep_events"),
        (lambda runs: runs.start("t", metadata=[1]), "metadata"),
        (lambda runs: runs.start("t", wait=1), "wait"),
        (lambda runs: runs.start("t").emit(1), "not started"),
        (lambda runs: runs.cancel("t", wait=True), "wait"),
        (lambda runs: runs.cancel("t", 5), "run_id"),
        (lambda runs: runs.list("t", -1), "limit"),
        (lambda runs: list(runs.follow("t", "17")), "cursor"),
    ],
)
def test_bad_input_is_named(runs, call, named):
    with pytest.raises(ConfigError, match=named):
        call(runs)
    assert not list(runs.keep.dump())


def test_a_run_is_over_with_its_block(runs):
    run = play(runs)
    with pytest.raises(LockedError, match="has ended"):
        run.emit(1)
    with pytest.raises(ConfigError, match="one block"), run:
        pass


# Stopping


@in_a_loop
async def test_a_cancel_interrupts_an_async_run_which_can_save_its_partial_reply(keep, runs, other):
    started = asyncio.Event()

    async def answer():
        with pytest.raises(RunCancelledError):  # noqa: PT012
            async with runs.start("t") as run:
                try:
                    run.emit("It ")
                    started.set()
                    await asyncio.Event().wait()
                finally:
                    assert await other.acancel("t")  # a second press interrupts nothing
                    await keep.conversation("t").aadd_messages(["It "])
        return asyncio.current_task().cancelling()

    task = asyncio.create_task(answer())
    await started.wait()
    assert await other.acancel("t", wait=60)
    assert list(other.keep.conversation("t")) == ["It "]
    assert await task == 0
    assert shown(other.follow("t")) == [{}, "It ", "cancelled"]
    assert not await other.acancel("t", wait=60)


@in_a_loop
async def test_a_run_that_learned_from_emit_is_not_interrupted_as_it_saves(keep, runs):
    with pytest.raises(RunCancelledError):  # noqa: PT012
        async with runs.start("t") as run:
            runs.cancel("t")
            try:
                run.emit("a")
            finally:
                await keep.conversation("t").aadd_messages(["partial"])
                await keep.conversation("t").aadd_messages(["noted"])
    assert list(keep.conversation("t")) == ["partial", "noted"]


@pytest.mark.parametrize("also_by_cancel", [False, True])
@in_a_loop
async def test_a_tasks_own_cancellation_stays_one_however_often_it_comes(runs, also_by_cancel):
    started = asyncio.Event()

    async def answer():
        async with runs.start("t") as run:
            run.emit("a")
            started.set()
            await asyncio.Event().wait()

    task = asyncio.create_task(answer())
    await started.wait()
    if also_by_cancel:
        runs.cancel("t")
    while task.cancel():
        await asyncio.sleep(0)
    assert task.cancelled()
    assert shown(runs.follow("t")) == [{}, "a", "cancelled"]
    play(runs)


def test_a_stop_that_arrives_just_before_the_run_starts_is_not_lost(runs, other):
    run = runs.start("t")
    other.cancel("t", run.id)
    with pytest.raises(RunCancelledError), run:
        pytest.fail("It started.")

    archive = Ledger.archive

    def stop_under_its_lock(ledger, record):
        assert elsewhere(other.cancel, "t")
        archive(ledger, record)

    play(runs, "first")
    with patch.object(Ledger, "archive", stop_under_its_lock), pytest.raises(RunCancelledError):
        play(runs, "never")
    assert shown(runs.follow("t")) == [{}, "first", "finished"]
    assert queue(runs) == []


def test_a_stop_that_comes_too_late_does_not_hit_the_next_run(runs):
    earlier = play(runs)
    assert not runs.cancel("t")
    with runs.start("t") as run:
        assert not runs.cancel("t", earlier.id)
        assert not runs.cancel("t", "no such run")
        run.emit("a")
    assert statuses(runs) == ["finished", "finished"]


@pytest.mark.parametrize("error", [None, ValueError, RunCancelledError])
def test_the_last_buffered_values_are_not_lost_at_the_end(runs, by_hand, error):
    with suppress(ValueError, RunCancelledError), runs.start("t") as run:
        run.emit("a")
        run.emit("b")
        if error is RunCancelledError:
            runs.cancel("t")
        if error:
            raise error
    assert shown(runs.follow("t"))[1:-1] == ["a", "b"]


def test_a_reply_is_not_saved_twice_by_its_stream_or_a_lost_answer(keep, runs, by_hand):
    with runs.start("t") as run:
        run.emit("It ")
        append = Logs.append

        def unanswered(*arguments, **options):
            append(*arguments, **options)
            raise BackendError("No answer.", retryable=True, outcome_unknown=True)

        with patch.object(Logs, "append", unanswered), pytest.raises(BackendError):
            run.flush()
        run.emit("ships.")
        keep.conversation("t").add_messages(["It ships."])
    assert shown(runs.follow("t")) == [{}, "It ", "ships.", "finished"]
    assert list(keep.conversation("t")) == ["It ships."]


def test_a_stopped_run_does_not_save_its_whole_reply(keep, runs, other):
    def answer():
        with runs.start("t") as run:
            assert other.cancel("t")
            for _ in range(60_000):
                run.emit("word")
                time.sleep(0.001)
            keep.conversation("t").add_messages(["the whole reply"])

    with pytest.raises(RunCancelledError):
        answer()
    assert (list(keep.conversation("t")), statuses(other)) == ([], ["cancelled"])


def test_waiting_for_a_cancel_never_returns_while_the_run_goes_on(runs, other):
    def stop():
        return other.cancel("t", wait=60), statuses(other), Host(other.keep).lease("t")

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(RunCancelledError), runs.start("t"):  # noqa: PT012
            with pytest.raises(LockedError, match="has not ended"):
                other.cancel("t", wait=0.01)
            stopping = pool.submit(stop)
            settled(other.keep)
        assert stopping.result() == (True, ["cancelled"], None)


# A second message


def test_a_second_run_is_rejected_and_leaves_nothing(keep, runs, other):
    with runs.start("t"):
        with requests(other.keep, WRITES) as made, pytest.raises(LockedError, match="'t'"):
            play(other)
        assert made == []
        with pytest.raises(LockedError):
            play(other, if_running="wait", wait=0.01)
        with pytest.raises(LockedError), other.keep.lock("t"):
            pass
    with keep.lock("t"), pytest.raises(LockedError):
        play(other)
    assert (statuses(runs), queue(runs)) == (["finished"], [])


async def take_turn(runs, order, name, if_running="wait"):
    async with runs.start("t", if_running):
        order.append(name)
        await runs.keep.conversation("t").aadd_messages([name])


@in_a_loop
async def test_those_that_wait_are_served_in_order_of_arrival(runs, other, monkeypatch):
    order, tasks = [], []
    async with runs.start("t"):
        for name in range(8):
            tasks.append(asyncio.create_task(take_turn([runs, other][name % 2], order, name)))
            await queued(runs, name + 1)
        tasks[0].cancel()
        assert await other.acancel("t", queue(runs)[3], wait=60)
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert isinstance(results[3], RunCancelledError)
    assert order == list(runs.keep.conversation("t")) == [1, 2, 4, 5, 6, 7]


@in_a_loop
async def test_a_run_waits_for_a_plain_lock_and_no_newcomer_passes_it(keep, runs):
    order = []
    async with keep.lock("t"):
        task = asyncio.create_task(take_turn(runs, order, "waiter"))
        await queued(runs, 1)
    with pytest.raises(LockedError):
        play(runs)
    await task
    assert order == ["waiter"]


@in_a_loop
async def test_the_newest_message_stops_all_before_it(runs, other):
    order, started = [], asyncio.Event()

    async def first():
        async with runs.start("t"):
            try:
                started.set()
                await asyncio.Event().wait()
            finally:
                await runs.keep.conversation("t").aadd_messages(["partial"])

    tasks = [asyncio.create_task(first())]
    await started.wait()
    tasks.append(asyncio.create_task(take_turn(runs, order, "second")))
    await queued(runs, 1)
    await take_turn(other, order, "third", "cancel")
    errors = await asyncio.gather(*tasks, return_exceptions=True)
    assert list(map(type, errors)) == [RunCancelledError] * 2
    assert list(runs.keep.conversation("t")) == ["partial", "third"]
    assert statuses(runs) == ["finished", "cancelled"]


def test_a_dead_waiter_loses_its_place(runs):
    with Clock() as clock:
        Ledger(runs.keep, "t").change(lambda state: state.queue.update(dead=Host.expiry(30)))
        with pytest.raises(LockedError):
            play(runs)
        clock.advance(31)
        play(runs)
    assert statuses(runs) == ["finished"]


# Crashes, erasure and expiry


@pytest.mark.parametrize(
    "look",
    [
        lambda runs: runs.list("t"),
        lambda runs: list(runs.follow("t")),
        lambda runs: runs.cancel("t"),
        lambda runs: take_over(runs.keep, "t", lambda _: runs.list("t")),
    ],
)
def test_a_frozen_run_is_crashed_for_good_by_whoever_looks(keep, runs, other, by_hand, look):
    keep.conversation("t").add_messages(["Hi"])
    with pytest.raises(LockedError), runs.start("t") as run:  # noqa: PT012
        run.emit("stored")
        run.flush()
        with clock_ahead(31):
            elsewhere(look, other)
        with pytest.raises(LockedError):
            keep.conversation("t").add_messages(["late"])
        run.emit("late")
    assert shown(other.follow("t")) == [{}, "stored", "crashed"]
    assert statuses(other) == [keep.checkpointer.recent_threads().threads[0].status] == ["crashed"]


def test_a_batch_that_was_on_its_way_lands_after_no_end_event(runs, other, by_hand):
    def frozen_after_its_check(*_):
        checks.side_effect = None
        with clock_ahead(31):
            elsewhere(play, other, "next")

    with pytest.raises(LockedError), runs.start("t") as run:  # noqa: PT012
        cursor = next(runs.follow("t")).cursor
        run.emit("late")
        with patch("statekeep._api.owner_checks.check_locks") as checks:
            checks.side_effect = frozen_after_its_check
            with pytest.raises(LockedError, match="taken for crashed"):
                run.flush()
        with pytest.raises(LockedError):
            run.emit("later")
    assert shown(other.follow("t", cursor)) == ["crashed"]
    assert statuses(other) == ["finished", "crashed"]


def test_a_reader_that_may_not_write_still_sees_a_crash(runs, other):
    with runs.start("t"), clock_ahead(31):
        refuse = patch.object(Ledger, "_take_and_release_lock", side_effect=BackendError("Denied."))
        with refuse:
            assert statuses(other) == ["crashed"]


def test_a_follower_that_may_not_write_gets_the_end_of_a_crashed_run(runs, other):
    denied = {"side_effect": BackendError("Denied.")}
    with runs.start("t") as run:
        run.emit("a")
        run.flush()
        with (
            clock_ahead(31),
            patch.object(Ledger, "_take_and_release_lock", **denied),
            patch.object(Ledger, "end_events", **denied),
        ):
            events = list(other.follow("t"))
            assert shown(events) == [{}, "a", "crashed"]
            assert shown(other.follow("t", events[-1].cursor)) == ["crashed"]


@in_a_loop
async def test_a_start_and_a_cancel_arrive_although_nobody_announces_them(runs, other, monkeypatch):
    monkeypatch.setattr(_ledger, "RECHECK_SECONDS", 0.02)
    monkeypatch.setattr(Ledger, "announce", lambda _: None)
    first = asyncio.ensure_future(anext(other.afollow("t", across_runs=True)))
    await asyncio.to_thread(settled, other.keep, 1)

    async def wait_for_a_model():
        async with runs.start("t"):
            await asyncio.Event().wait()

    running = asyncio.create_task(wait_for_a_model())
    assert (await first).kind == "start"
    assert await other.acancel("t", wait=None)
    with pytest.raises(RunCancelledError):
        await running


def test_a_late_stop_does_not_bring_an_erased_user_back(keep):
    ann = keep.namespace("ann")
    with Runs(ann).start("t") as run:
        pass
    ann.erase()
    assert not Runs(ann).cancel("t", run.id)
    assert list(keep.namespaces()) == []


def test_a_run_outlasts_a_failure_that_passes(keep, runs, other, monkeypatch):
    monkeypatch.setattr(_writer, "_RETRY_SECONDS", 0)
    with (
        runs.start("t") as run,
        failing(keep, BackendError("Restarting.", retryable=True), times=3),
    ):
        run.emit("a")
        assert shown(islice(other.follow("t"), 2)) == [{}, "a"]


def test_values_that_cannot_be_stored_fail_the_run(keep, runs, by_hand):
    with pytest.raises(BackendError), runs.start("t") as run:  # noqa: PT012
        run.emit("a")
        with failing(keep), suppress(BackendError):
            run.flush()
    assert shown(runs.follow("t")) == [{}, "failed"]


@pytest.mark.parametrize("remove", [lambda ann: ann.erase(), lambda ann: ann.erase_thread("t")])
@in_a_loop
async def test_runs_go_with_their_thread_for_good(keep, other, by_hand, remove, monkeypatch):
    monkeypatch.setattr(waiting, "_NOTIFIED_PAUSE", 0.02)  # a removal is only found by a poll
    runs, order = Runs(keep.namespace("ann")), []
    play(runs, "earlier")
    with pytest.raises((ErasedError, LockedError)):  # noqa: PT012
        async with runs.start("t") as run:
            events = runs.afollow("t")
            cursor = (await anext(events)).cursor
            waiter = asyncio.create_task(take_turn(runs, order, "waiter"))
            await queued(runs, 1)
            elsewhere(remove, other.keep.namespace("ann"))
            run.emit("late")
    with pytest.raises(ErasedError):
        await waiter
    with pytest.raises(NotFoundError):
        await anext(events)
    assert runs.list("t") == list(runs.follow("t")) == order == []
    assert not any(keep.namespace("ann").usage().plugins.values())
    play(runs, "afresh")
    with pytest.raises(NotFoundError):
        list(runs.follow("t", cursor))


def test_cursors_hold_in_a_copy_where_a_live_run_has_crashed(keep, runs, sqlite_uri):
    keep.conversation("t").add_messages(["Hi"])
    play(runs, "a")
    cursor = next(runs.follow("t")).cursor
    with statekeep.open(sqlite_uri) as copy:
        with runs.start("t"):
            elsewhere(keep.copy_to, copy)
        assert shown(Runs(copy).follow("t", cursor)) == ["a", "finished"]
        assert shown(Runs(copy).follow("t")) == [{}, "crashed"]
        play(Runs(copy))
        assert statuses(Runs(copy)) == ["finished", "crashed", "finished"]


def test_a_run_may_delete_its_own_thread(keep, runs):
    with runs.start("t"):
        keep.checkpointer.delete_thread("t")
    assert runs.list("t") == []


def test_a_run_that_deletes_its_thread_and_starts_it_afresh_has_not_crashed(keep, runs):
    keep.checkpointer.save_state("t", "old")
    with runs.start("t"):
        keep.checkpointer.delete_thread("t")
        keep.checkpointer.save_state("t", "new")
    assert [each.status for each in keep.checkpointer.recent_threads().threads] == ["finished"]


def test_events_expire_and_the_record_stays(keep, runs):
    with Clock() as clock:
        play(runs, *["x" * 50] * 600, keep_events=60)
        slow = runs.follow("t")
        cursor = next(slow).cursor
        clock.advance(59)
        assert len(list(runs.follow("t", cursor))) == 601
        clock.advance(2)
        for events in (slow, runs.follow("t", cursor)):
            with pytest.raises(NotFoundError, match="expired"):
                list(events)
        assert (list(runs.follow("t")), statuses(runs)) == ([], ["finished"])
        keep.sweep()
        assert keep.usage().plugins["runevents"] < 1000


def test_a_crashed_runs_events_expire_even_if_nobody_looks(keep, runs):
    with Clock() as clock, runs.start("t", keep_events=60) as run:
        clock.advance(121)
        assert Logs(keep, "runevents", "t").length(run.id) == 0


def test_a_silent_run_keeps_its_events(keep, runs):
    with Clock() as clock:
        run = runs.start("t", ttl=3000, keep_events=1)
        run._writer._longest_silence = 0
        with run:
            logs = Logs(keep, "runevents", "t")
            for _ in range(3):
                clock.advance(2500)
                length = logs.length(run.id)
                until(lambda: logs.length(run.id) > length + 1)  # noqa: B023
            run.emit("at last")
        assert shown(runs.follow("t")) == [{}, "at last", "finished"]


def test_old_records_are_bounded(keep, runs, monkeypatch):
    monkeypatch.setattr(_ledger, "_MOST_CHANGES", 10)
    ids = [play(runs, metadata={"n": n}).id for n in range(105)]
    assert [info.id for info in runs.list("t")] == ids[:-21:-1]
    assert [info.metadata["n"] for info in runs.list("t", 1000)] == list(range(104, 4, -1))
    ledger = Ledger(keep, "t")
    assert len(list(ledger.rows.names())) == 101
    assert ledger.next_change().length <= 10
    for run_id in ids:
        runs.cancel("t", run_id)
    assert len(ledger.peek().cancelled) == 50


# Costs


def test_1000_values_over_3_seconds_take_at_most_80_writes(sqlite_uri, monkeypatch):
    """The run emits only while the writer pauses, as many values as are due in that time."""
    now, values, done = 0.0, list(range(1000)), threading.Event()

    def emit_for(seconds):
        nonlocal now
        now += seconds
        while values and values[0] * 0.003 <= now:
            run.emit(values.pop(0))
        if not values:
            done.set()

    monkeypatch.setattr(_writer, "time", SimpleNamespace(sleep=emit_for))
    with statekeep.open(sqlite_uri) as keep:
        with requests(keep, WRITES) as made, Runs(keep).start("t") as run:
            emit_for(0)
            assert done.wait(60)
        assert shown(Runs(keep).follow("t"))[1:-1] == list(range(1000))
    assert 50 < len(made) <= 80


def test_a_follower_that_stalls_costs_the_run_nothing(runs, other, by_hand, monkeypatch):
    monkeypatch.setattr(_writer, "_MOST_BYTES", 100_000)
    with runs.start("t") as run:
        next(stalled := other.follow("t"))
        for value in range(3000):
            run.emit(value)
            assert len(run._writer._pending) < 500
    assert shown(stalled) == [*range(3000), "finished"]


def test_a_cursor_at_event_100_000_reads_only_what_follows(runs, other, by_hand):
    with runs.start("t") as run:
        for value in range(1, 100_004):
            run.emit(value)
    with log_reads(other.keep) as sizes:
        assert shown(other.follow("t", f"{run.id}.0.100000"))[:-1] == [100_001, 100_002, 100_003]
    assert sum(sizes) < 2000


def connections(request, backend):
    server = request.getfixturevalue(backend)
    if backend == "redis":
        return len(server.client.client_list())
    return server.sql("SELECT count(*) FROM pg_stat_activity WHERE client_port > 0")[0][0]


@pytest.mark.parametrize("backend", ["postgres", "redis"])
@in_a_loop
async def test_1000_idle_followers_share_a_connection_and_their_requests(
    request, backend, monkeypatch
):
    assert 1 / waiting._NOTIFIED_PAUSE + 3 / 30 < 1  # its polls, and a look at each renewal
    without_polls(monkeypatch)
    uri = request.getfixturevalue(f"{backend}_uri")

    async def follow(thread_id):
        return shown([event async for event in Runs(keep).afollow(thread_id)])

    def outside_the_pools():
        return connections(request, backend) - runner.stats().pool.open - keep.stats().pool.open

    # There is one worker, so a follower that held it would keep the others from starting.
    with statekeep.open(uri) as runner, statekeep.open(uri, workers=1) as keep:
        keep.ping()
        with Runs(runner).start("t", ttl=3000) as run:
            settled(runner, listening=True)
            before = outside_the_pools()
            with patch.object(Host, "lease", autospec=True, side_effect=Host.lease) as lease:
                followers = [asyncio.create_task(follow("t")) for _ in range(1000)]
                await asyncio.to_thread(settled, keep, 1000, listening=True)
            assert lease.call_count == 1001  # one as each begins, and one for them all
            assert keep.stats().workers.busy == 0
            assert outside_the_pools() - before == 1
            assert keep.stats().pool.open <= 2  # for the worker and the poll
            with requests(keep, READS + WRITES) as made:
                waiters = keep._engine.waiters.get()
                waiters._inbox.put(waiters._poll_all)
                await asyncio.to_thread(settled, keep, 1000)
            assert made == ["read"]
            for follower in followers[10:]:
                follower.cancel()
            run.emit("a")
        assert await asyncio.gather(*followers[:10]) == [[{}, "a", "finished"]] * 10
