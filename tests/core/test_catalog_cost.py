"""What the thread catalog costs, in requests."""

import threading
from contextlib import contextmanager
from itertools import count

import pytest

import statekeep
from statekeep._storage.catalog import RecordUpdater
from support.proxy import proxy_to

REQUESTS = ["get", "get_many", "scan", "put", "commit", "delete", "discard", "read", "append"]


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Each look at the clock is two seconds after the last, so every write moves its thread."""
    monkeypatch.setattr("statekeep._runtime.clock.now", count(2 * 10**15, 2_000_000).__next__)


def is_adas(name):
    return int(name) % 8 != 7


def fill(keep, threads, moves):
    """Returns their ids, newest first."""
    names = list(map(str, range(threads)))
    for name in filter(is_adas, names):
        keep.checkpointer.update_thread(name, owner="ada")
    for name in names + names[-4:] * moves:
        keep.conversation(name).add_messages(["hello"])
    return names[::-1]


def assert_newest_20_cost(uri, requests, most, threads=50, moves=15):
    with statekeep.open(uri) as keep:
        names = fill(keep, threads, moves)
    for owner, wanted in ((statekeep.ANY, names[:20]), ("ada", list(filter(is_adas, names))[:20])):
        with statekeep.open(uri) as cold:
            before = requests()
            page = cold.checkpointer.recent_threads(owner, limit=20)
            assert 0 < requests() - before <= most
        assert [thread.thread_id for thread in page.threads] == wanted
        assert page.cursor


@pytest.mark.parametrize("layer", ["", "encrypted+"])
@pytest.mark.parametrize("kind", ["postgres", "redis"])
def test_the_newest_20_take_4_round_trips(request, kind, layer, encryption_key):
    server = request.getfixturevalue(kind)
    with proxy_to(server.port, b"") as proxy:
        uri = layer + proxy.reroute(server.new_uri())
        assert_newest_20_cost(uri, lambda: proxy.requests, 4)


def test_the_newest_20_take_25_requests_on_s3(moto, s3_uri, encryption_key):
    uri = f"encrypted+{s3_uri}"
    assert_newest_20_cost(uri, lambda: len(moto.requests), 25, threads=24, moves=3)
    # A move leaves not even a tombstone, so the cost stays the same after any number of them.
    assert sum("/recent/" in name for name in moto.objects(s3_uri)) == 24 + 21


@contextmanager
def counting(keep):
    """The requests to a database's backends, which has each of these as one."""
    names, connection = [], keep._engine.connection

    def counted(name, method):
        return lambda *arguments: (names.append(name), method(*arguments))[1]

    with pytest.MonkeyPatch.context() as patch:
        for backend in (connection.store, connection.checkpointer):
            for name in filter(lambda name, b=backend: hasattr(b, name), REQUESTS):
                patch.setattr(backend, name, counted(name, getattr(backend, name)))
        yield names


def test_an_expiry_with_nothing_to_remove_is_one_scan_of_the_catalog(sqlite_uri):
    with statekeep.open(sqlite_uri) as keep:
        fill(keep, 50, 3)
        with counting(keep) as names:
            assert keep.expire_threads(10**6).threads == 0
    assert names == ["scan", "scan"]  # the other is for namespaces


def test_an_expiry_cleans_up_once_at_the_end(memory_uri, monkeypatch):
    with statekeep.open(memory_uri) as keep:
        for tenant in (keep, keep.namespace("acme")):
            fill(tenant, 5, 0)
        left = []

        def sweep(*_):
            left.append(keep.checkpointer.list_threads() + tenant.checkpointer.list_threads())

        monkeypatch.setattr(keep._engine, "sweep", sweep)
        monkeypatch.setattr(keep._engine, "sweep_deleted", sweep)
        assert keep.expire_threads(10**6).threads == 0
        assert keep.expire_threads(0).threads == 10
    assert left == [[]]


def test_what_the_catalog_adds_to_a_write(sqlite_uri, monkeypatch):
    with statekeep.open(sqlite_uri) as keep:
        chat = keep.conversation("t")
        with counting(keep) as first:
            chat.add_messages(["first"])
        with counting(keep) as later:
            chat.add_messages(["after a pause"])
        monkeypatch.setattr("statekeep._runtime.clock.now", lambda: 3 * 10**15)
        chat.add_messages(["after another"])
        with counting(keep) as at_once:
            chat.add_messages(["within the second"])
    assert first == ["read", "commit"]
    assert (later, at_once) == (["commit"], ["append"])


def test_verify_checks_several_threads_at_once(memory_uri, monkeypatch):
    """One after another, each would cost three round trips."""
    pair, refreshed = threading.Barrier(2, timeout=60), RecordUpdater.refreshed
    with statekeep.open(memory_uri) as keep:
        fill(keep, 2, 0)
        monkeypatch.setattr(
            RecordUpdater, "refreshed", lambda *given: (pair.wait(), refreshed(*given))[1]
        )
        assert keep.verify() == []
