"""Waiting for a plugin's log: who is woken, what it costs, and what it survives."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from unittest.mock import patch

import pytest

import statekeep
from statekeep import BackendError, ConfigError, CorruptDataError
from statekeep._runtime import waiting
from statekeep.plugin import Logs
from statekeep.testing import Clock, failing
from support.children import in_child
from support.interrupts import Interrupter
from support.redis import PASSWORD, redis_server, until
from support.waiting import LONG, append, events, is_listening, settled, waiter_on, without_polls


@pytest.fixture
def no_polls(monkeypatch):
    without_polls(monkeypatch)


@pytest.fixture
def quick_polls(monkeypatch):
    monkeypatch.setattr(waiting, "_NOTIFIED_PAUSE", 0.02)
    monkeypatch.setattr(waiting, "pause_after", lambda _: 0.02)


def in_a_loop(test):
    return wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


def spy(backend, name):
    return patch.object(backend, name, wraps=getattr(backend, name))


@pytest.mark.parametrize("layer", ["", "encrypted+"])
@pytest.mark.parametrize("backend", ["memory", "postgres", "redis", "valkey"])
def test_a_notification_wakes_a_waiter(request, backend, layer, encryption_key, no_polls):
    uri = layer + request.getfixturevalue(f"{backend}_uri")
    with waiter_on(uri, listening=True) as (_, result):
        append(uri) if backend == "memory" else in_child(append, uri)
        assert result() == 1


def test_a_keeps_own_append_wakes_its_waiter_on_any_backend(sqlite_uri, no_polls):
    with waiter_on(sqlite_uri) as (keep, result):
        events(keep).append("a", [1, 2])
        assert result() == 2


def test_a_lost_notification_costs_only_time(redis_uri, quick_polls):
    with waiter_on(redis_uri, listening=True) as (_, result), statekeep.open(redis_uri) as other:
        Logs(other, "events").append("a", [1])
        assert result() == 1


def test_only_writes_to_watched_logs_notify(memory_uri):
    with statekeep.open(memory_uri) as keep, spy(keep._engine.logs, "notify") as notify:
        keep.store["k"] = 1
        keep.conversation("t").add_messages(["hello"])
        keep.checkpointer.save_state("t", 1)
        Logs(keep, "events", "t").append("a", [1])
        events(keep, "t").append("a", [])
        assert notify.call_count == 0
        events(keep, "t").append("a", [2, 3])
        assert notify.call_count == 1


def test_a_topic_says_nothing_of_the_name_and_differs_between_stores():
    topics = []
    for _ in range(2):
        with statekeep.open("memory://") as keep, spy(keep._engine.logs, "notify") as notify:
            events(keep).append("secret", [1])
            events(keep.namespace("ann")).append("secret", [1])
            topics += (call.args[0] for call in notify.call_args_list)
    assert len(set(topics)) == 4
    assert all(len(topic) == 32 and b"secret".hex() not in topic for topic in topics)


@pytest.mark.parametrize("logs", [1, 1000])
@pytest.mark.parametrize("backend", ["postgres", "redis"])
@in_a_loop
async def test_idle_waiters_share_one_connection_and_no_worker(request, backend, logs, no_polls):
    server, uri = map(request.getfixturevalue, (backend, f"{backend}_uri"))
    name = f"idle{logs}"

    def connections():
        if backend == "redis":
            return sum(client["name"] == name for client in server.client.client_list())
        return len(server.sql("SELECT 1 FROM pg_stat_activity WHERE application_name = %s", [name]))

    option = "client_name" if backend == "redis" else "application_name"
    with statekeep.open(uri, **{option: name}) as keep, spy(keep._engine.logs, "read") as read:
        assert connections() == 1
        before, ours = set(threading.enumerate()), events(keep)
        tasks = [asyncio.create_task(ours.await_past(str(n % logs), 0)) for n in range(1000)]
        await asyncio.sleep(0)
        settled(keep, 1000, listening=True)
        assert connections() == 2
        assert len(set(threading.enumerate()) - before) == 2
        assert keep.stats().workers.busy == 0
        # One look at each log, and another if it began before the server listened.
        assert logs <= read.call_count <= 2 * logs
        with statekeep.open(uri) as other:
            events(other).append("0", [1])
        assert await asyncio.gather(*tasks[::logs]) == [1] * (1000 // logs)
        assert sum(task.done() for task in tasks) == 1000 // logs
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    until(lambda: connections() == 0)


def test_an_idle_log_is_polled_less_than_once_a_second_and_an_active_one_often():
    assert waiting.pause_after(6) > 1
    assert waiting._NOTIFIED_PAUSE > 1
    assert waiting.pause_after(0.5) < 0.2


def test_a_poll_of_an_unchanged_log_is_one_request_for_no_records(memory_uri):
    with statekeep.open(memory_uri) as keep:
        keep.conversation("t").add_messages(["hello"])
        events(keep, "t").append("a", ["x" * 1000] * 100)
        measure = events(keep, "t")._waiter("a", 0, None)[0].measure
        assert measure() == 100
        engine = keep._engine
        with spy(engine.logs, "read") as read, spy(engine.store, "get") as get:
            assert measure() == 100
        assert ([call.args[1] for call in read.call_args_list], get.call_count) == ([100], 0)


def test_a_waiter_who_knows_more_or_less_than_the_shared_poll_gets_the_truth(sqlite_uri, no_polls):
    with waiter_on(sqlite_uri) as (keep, result):
        Logs(keep, "events").append("a", [1, 2])
        assert events(keep).wait_past("a", 2, 0) == 2
        assert events(keep).wait_past("a", 1, LONG) == 2
        assert result() == 2
        Logs(keep, "events").delete("a")
        assert events(keep).wait_past("a", 0, 0.02) == 0


def test_a_wait_ends_when_the_thread_goes(memory_uri, quick_polls):
    with ThreadPoolExecutor(1) as pool, statekeep.open(memory_uri) as keep:
        keep.conversation("t").add_messages(["hello"])
        events(keep, "t").append("a", [1])
        found = pool.submit(events(keep, "t").wait_past, "a", 1, LONG)
        settled(keep)
        keep.erase_thread("t")
        assert found.result() == 0


def test_a_wait_ends_when_the_log_expires(memory_uri, quick_polls):
    with statekeep.open(memory_uri) as keep, Clock() as clock:
        events(keep).append("a", [1], ttl=3600)
        assert events(keep).wait_past("a", 0, LONG) == 1
        clock.advance(3601)
        assert events(keep).wait_past("a", 1, LONG) == 0


@pytest.mark.parametrize(("length", "timeout"), [(-1, 1), ("0", 1), (0, -1), (0, "1")])
def test_bad_arguments(length, timeout):
    with statekeep.open("memory://") as keep, pytest.raises(ConfigError, match=r"length|timeout"):
        events(keep).wait_past("a", length, timeout)


def test_waiters_sit_out_a_passing_failure_and_hear_of_damage(memory_uri, quick_polls):
    with waiter_on(memory_uri) as (keep, result):
        down = BackendError("It is down.", retryable=True)
        with failing(keep, down, when="any_request", times=None):
            settled(keep, 0)
            with pytest.raises(BackendError, match="down"):
                events(keep).wait_past("a", 0, 0.01)
        append(memory_uri)
        assert result() == 1
        keep._engine.logs.append(events(keep)._key("b"), [b"damage"], None)
        with pytest.raises(CorruptDataError, match="'b'"):
            events(keep).wait_past("b", 0, LONG)


@in_a_loop
async def test_closing_fails_the_waiters_and_ends_their_threads(memory_uri, no_polls):
    before = set(threading.enumerate())
    with waiter_on(memory_uri, listening=True) as (keep, result):
        ours = events(keep)
        task = asyncio.create_task(ours.await_past("a", 0))
        await asyncio.sleep(0)
    for wait in (result, partial(ours.wait_past, "a", 0)):
        with pytest.raises(BackendError, match="closed"):
            wait()
    with pytest.raises(BackendError, match="closed"):
        await task
    until(lambda: set(threading.enumerate()) <= before)


def test_the_connection_goes_after_the_last_waiter(redis, redis_uri, quick_polls, monkeypatch):
    monkeypatch.setattr(waiting, "_LINGER_SECONDS", 0)
    channel = f"{redis_uri.partition('prefix=')[2]}:*"
    with waiter_on(redis_uri, listening=True) as (keep, result):
        assert redis.client.pubsub_channels(channel)
        append(redis_uri)
        assert result() == 1
        until(lambda: not redis.client.pubsub_channels(channel))
        assert events(keep).wait_past("a", 0, LONG) == 1


@pytest.mark.parametrize("backend", ["postgres", "redis"])
def test_a_forked_child_waits_on_its_own_and_spares_its_parent(request, backend, no_polls):
    uri = request.getfixturevalue(f"{backend}_uri")

    def in_the_child():
        with ThreadPoolExecutor(1) as pool, keep, statekeep.open(uri) as other:
            found = pool.submit(events(keep).wait_past, "b", 0, LONG)
            settled(keep, listening=True)
            events(other).append("b", [1, 2])
            return found.result()

    with waiter_on(uri, listening=True) as (keep, result):
        assert in_child(in_the_child) == 2
        append(uri)
        assert result() == 1


def test_an_interrupt_spoils_no_later_wait(memory_uri, no_polls):
    interrupter = Interrupter(lambda name: "statekeep" in name or "threading" in name)
    was_interrupted = True
    while was_interrupted:
        with statekeep.open(memory_uri) as keep:
            ours = Logs(keep, "events")
            was_interrupted = interrupter.run(partial(ours.wait_past, "a", 1, LONG))
            assert ours.wait_past("a", 1, LONG) == 0, interrupter.where
    assert len(interrupter.caught) > 20


def test_postgres_listens_again_and_looks_at_what_it_missed(postgres, postgres_uri, no_polls):
    cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'cut'"
    with waiter_on(f"{postgres_uri}&application_name=cut", listening=True) as (keep, result):
        with statekeep.open(postgres_uri) as other:
            Logs(other, "events").append("a", [1])
        assert len(postgres.sql(cut)) == 2
        assert result() == 1
        until(lambda: is_listening(keep))


def test_redis_listens_again_after_a_restart(tmp_path, no_polls):
    with (
        redis_server("redis-server", tmp_path) as server,
        waiter_on(server.uri, listening=True) as (keep, result),
    ):
        server.stop()
        until(lambda: not is_listening(keep))
        server.start()
        settled(keep, listening=True)
        append(server.uri)
        assert result() == 1


def test_behind_a_pooler_nothing_listens(postgres, pooled_uri, quick_polls):
    with waiter_on(pooled_uri) as (keep, result):
        until(lambda: not keep._engine.waiters.get()._listener._thread.is_alive())
        append(pooled_uri)
        assert result() == 1


def test_a_redis_user_without_channels_polls_and_is_refused_once(redis, redis_uri, quick_polls):
    name = redis_uri.partition("prefix=")[2]
    redis.do(f"ACL SETUSER {name} on >dummy ~{name}:* resetchannels +@all -@pubsub")
    uri = redis_uri.replace(f":{PASSWORD}@", f"{name}:dummy@")
    with waiter_on(uri) as (keep, result), statekeep.open(uri) as other:
        with spy(other._engine.logs, "notify") as notify:
            assert [events(other).append(log, [1]) for log in "abc"] == [1, 1, 1]
        assert (result(), notify.call_count, is_listening(keep)) == (1, 1, False)


def test_the_rights_in_the_manual_let_a_redis_user_listen(redis, redis_uri, no_polls):
    name = redis_uri.partition("prefix=")[2]
    rights = "+@read +@write +eval +evalsha +ping +select -@dangerous +info +wait"
    redis.do(f"ACL SETUSER {name} on >dummy ~{name}:* {rights} &{name}:* +publish +subscribe")
    uri = redis_uri.replace(f":{PASSWORD}@", f"{name}:dummy@")
    with waiter_on(uri, listening=True) as (_, result):
        append(uri)
        assert result() == 1


def test_a_postgres_role_that_may_not_notify_still_appends(postgres, quick_polls):
    uri = f"{postgres.new_database()}?schema=agents"
    statekeep.open(uri).close()
    postgres.sql("REVOKE EXECUTE ON FUNCTION pg_notify FROM PUBLIC", uri=uri)
    worker = postgres.new_worker(uri)
    with waiter_on(worker, listening=True) as (_, result):
        assert (append(worker), result()) == (1, 1)
