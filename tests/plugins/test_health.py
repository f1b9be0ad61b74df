"""`ping`, `stats` and the logger, with real servers that go away, freeze and come back."""

import asyncio
import logging
import shutil
import socket
import threading
from contextlib import suppress

import pytest

import statekeep
from statekeep import BackendError, ConfigError, NotFoundError
from statekeep._runtime import watching
from support.proxy import proxy_to
from support.redis import until


@pytest.fixture(params=["postgres", "redis"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def proxy(server):
    with proxy_to(server.port, b"") as proxy:
        yield proxy


@pytest.fixture
def through_proxy(server, proxy):
    """With so long a timeout, a call that waited for the backend to give up would hang the test."""
    return proxy.reroute(server.new_uri()) + "&timeout=600"


def freeze(proxy, requests):
    """Hold the coming requests unanswered, until the event that this returns is set."""
    thawed = threading.Event()
    proxy.faults += [lambda *_: thawed.wait()] * requests
    return thawed


def probes():
    return sum(thread.name == "statekeep-ping" for thread in threading.enumerate())


def test_a_sound_store_answers(uri):
    with statekeep.open(uri) as keep:
        assert 0 < keep.namespace("tenant").ping(60) < 60
        assert asyncio.run(keep.aping(60)) > 0
        assert keep.namespaces() == []
        has_pool = any(name in uri.partition(":")[0] for name in ("sqlite", "postgres", "redis"))
        pool = keep.stats().pool
        assert (pool and (pool.open, pool.in_use, pool.waiting)) == (
            (1, 0, 0) if has_pool else None
        )
    for call in (keep.ping, keep.stats):
        with pytest.raises(BackendError, match="closed"):
            call()


@pytest.mark.parametrize("timeout", [0, -1, None, "2", float("nan")])
def test_a_bad_timeout_is_refused(timeout):
    with pytest.raises(ConfigError, match="timeout"):
        statekeep.open("memory://").ping(timeout)


def test_a_store_that_was_removed_does_not_answer(tmp_path):
    with statekeep.open(tmp_path / "store") as keep:
        shutil.rmtree(tmp_path / "store")
        with pytest.raises((NotFoundError, BackendError), match="store"):
            keep.ping(60)


def test_pings_of_a_frozen_server_give_up_and_do_not_pile_up(through_proxy, proxy):
    with statekeep.open(through_proxy) as keep:
        thawed = freeze(proxy, 3)
        for _ in range(6):
            with pytest.raises(BackendError, match=r"did not answer within 0\.05 s") as caught:
                keep.ping(0.05)
        with pytest.raises(BackendError, match="did not answer"):
            asyncio.run(keep.aping(0.05))
        assert "password" not in str(caught.value)
        assert probes() == 3
        until(lambda: not proxy.faults)
        thawed.set()
        until(lambda: probes() == 0)
        keep.ping(60)


def test_a_ping_names_the_cause_at_once_if_the_server_is_down(through_proxy, proxy):
    with statekeep.open(through_proxy) as keep:
        proxy.close()
        with pytest.raises(BackendError, match="refused"):
            keep.ping(600)


def test_a_ping_gets_past_connections_that_were_broken(through_proxy, proxy, caplog):
    caplog.set_level(logging.INFO, "statekeep")
    with statekeep.open(through_proxy) as keep:
        for each in proxy._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        keep.ping(60)
    assert caplog.text.count("Reconnected to") == 1


def test_a_retry_and_a_reconnect_are_logged_and_counted(through_proxy, proxy, caplog):
    caplog.set_level(logging.INFO, "statekeep")
    events = []
    with statekeep.open(through_proxy, on_event=events.append, slow_after=300) as keep:
        keep.store["private"] = "private"
        assert caplog.records == []
        proxy.lose_reply()
        keep.store["private"] = "more private"
    assert [(event.retries, event.outcome) for event in events] == [(0, "ok"), (1, "ok")]
    logged = [(record.levelname, record.message.split()[0]) for record in caplog.records]
    assert logged == [("WARNING", "Retrying"), ("INFO", "Reconnected")]
    assert "private" not in caplog.text
    assert "password" not in caplog.text


def test_calls_to_a_server_are_timed_unasked(server, caplog, monkeypatch):
    monkeypatch.setattr(watching, "_SLOW_SECONDS", 0)
    with statekeep.open(server.new_uri()) as keep:
        keep.store.get("k")
    assert "Slow call: store.get took" in caplog.text
    assert "password" not in caplog.text


def test_stats_show_calls_that_wait_for_a_connection_or_a_worker(postgres):
    async def main(keep, proxy):
        thawed = freeze(proxy, 1)
        calls = asyncio.gather(*(keep.store.aget("k") for _ in range(5)))
        await asyncio.to_thread(until, lambda: keep.stats().pool.waiting == 2)
        stats = keep.stats()
        # It does not queue behind them.
        with pytest.raises(BackendError, match="did not answer"):
            await keep.aping(0.05)
        thawed.set()
        await calls
        return stats

    with proxy_to(postgres.port, b"") as proxy:
        uri = proxy.reroute(postgres.new_uri())
        with statekeep.open(uri, pool_size=1, workers=3, timeout=600) as keep:
            stats = asyncio.run(main(keep, proxy))
            until(lambda: probes() == 0)
            assert keep.stats().pool.model_dump() == {
                "limit": 1,
                "open": 1,
                "in_use": 0,
                "waiting": 0,
            }
    assert stats.pool.model_dump() == {"limit": 1, "open": 1, "in_use": 1, "waiting": 2}
    assert stats.workers.model_dump() == {"limit": 3, "busy": 3, "waiting": 2}


def test_stats_count_a_connection_that_is_in_use(through_proxy, proxy):
    with statekeep.open(through_proxy) as keep:
        thawed = freeze(proxy, 1)
        reader = threading.Thread(target=keep.store.get, args=["k"])
        reader.start()
        until(lambda: not proxy.faults)
        during = keep.stats().pool
        thawed.set()
        reader.join()
        assert (during.in_use, keep.stats().pool.in_use) == (1, 0)


def test_stats_follow_the_cache():
    keep = statekeep.open("memory://", cache_bytes=1_000_000)
    assert keep.stats().cache == statekeep.CacheStats(
        limit=1_000_000, bytes=0, entries=0, hits=0, misses=0
    )
    keep.checkpointer.save_state("t", "x" * 50_000)
    first = keep.stats().cache
    keep.checkpointer.load_state("t")
    second = keep.stats().cache
    assert first.entries > 0
    assert first.misses > 0
    assert 50_000 < first.bytes < 100_000
    assert (second.hits, second.misses) == (first.hits + 1, first.misses)
