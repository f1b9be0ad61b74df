"""A namespace with data is listed, at the cost of few reads, whatever an erase does meanwhile."""

from types import SimpleNamespace

import pytest

import statekeep
from statekeep._storage import listings
from statekeep.backend import ANY, connect


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only when told to, and a list of what `sleep` was asked."""
    clock = SimpleNamespace(now=0.0, suspended=0.0, slept=[], during_sleep=lambda: None)

    def sleep(seconds):
        clock.slept.append(seconds)
        clock.during_sleep()
        clock.now += seconds

    clock.sleep, clock.monotonic = sleep, lambda: clock.now
    clock.time = lambda: clock.now + clock.suspended
    monkeypatch.setattr(listings, "time", clock)
    return clock


@pytest.fixture
def keep(sqlite_uri, clock):
    with statekeep.open(sqlite_uri) as keep:
        yield keep


def user(keep):
    return keep.namespace("acme").namespace("eu")


def assert_listed(keep):
    assert (keep.namespaces(), keep.namespace("acme").namespaces()) == (["acme"], ["eu"])


def count_reads(keep, monkeypatch):
    reads, store = [], keep._engine.store
    for name in ("get", "get_many"):
        read = getattr(store, name)
        monkeypatch.setattr(store, name, lambda key, read=read: reads.append(key) or read(key))
    return reads


def as_process(process, work):
    """Run `work` with another process's id and leases."""
    own, listings._process.made = listings._process.get(), process
    try:
        return work()
    finally:
        listings._process.made = own


def erase_elsewhere(uri):
    with statekeep.open(uri) as other:
        as_process(listings._Process(), other.namespace("acme").erase)


def test_a_set_reads_nothing_during_a_lease_and_once_to_renew_it(keep, clock, monkeypatch):
    user(keep).store["first"] = 0
    reads = count_reads(keep, monkeypatch)
    for renewals in range(3):
        for number in range(20):
            user(keep).store[f"{renewals} {number}"] = number
        assert len(reads) == renewals
        clock.now += listings.LEASE_SECONDS


def test_processes_share_a_lease(keep, sqlite_uri, monkeypatch):
    user(keep).store["first"] = 0
    with statekeep.open(sqlite_uri) as other:
        process = listings._Process()
        as_process(process, lambda: user(other).store.set("second", 0))
        reads = count_reads(other, monkeypatch)
        as_process(process, lambda: user(other).store.set("third", 0))
    assert reads == []


def test_an_erase_waits_once_for_all_leases_and_takes_what_they_wrote(keep, sqlite_uri, clock):
    user(keep).store["before"] = 0
    own = listings._process.get()
    clock.during_sleep = lambda: as_process(own, lambda: user(keep).store.set("during", 1))
    erase_elsewhere(sqlite_uri)
    assert len(clock.slept) == 1
    assert (keep.namespaces(), list(user(keep).store)) == ([], [])
    user(keep).store["after"] = 2
    assert_listed(keep)


def test_an_erase_ends_its_own_processs_leases_without_a_wait(keep, sqlite_uri, clock):
    user(keep).store["before"] = 0
    with statekeep.open(sqlite_uri) as other:
        other.namespace("acme").erase()
    user(keep).store["after"] = 1
    assert_listed(keep)
    assert clock.slept == []


@pytest.mark.parametrize("is_suspended", [False, True])
def test_a_write_that_stalls_past_an_erase_lists_again(
    keep, sqlite_uri, clock, monkeypatch, is_suspended
):
    user(keep).store["before"] = 0
    store, put = keep._engine.store, keep._engine.store.put

    def stalled(*arguments):
        monkeypatch.setattr(store, "put", put)
        erase_elsewhere(sqlite_uri)
        if is_suspended:
            clock.now, clock.suspended = 0.0, clock.now
        return put(*arguments)

    monkeypatch.setattr(store, "put", stalled)
    user(keep).store["late"] = 1
    assert_listed(keep)


def test_an_interrupted_erase_hides_nothing_and_the_next_waits_too(keep, sqlite_uri, clock):
    def interrupt():
        raise KeyboardInterrupt

    user(keep).store["before"] = 0
    clock.during_sleep = interrupt
    with pytest.raises(KeyboardInterrupt):
        erase_elsewhere(sqlite_uri)
    assert_listed(keep)
    assert keep.verify() == []
    clock.during_sleep = lambda: None
    erase_elsewhere(sqlite_uri)
    assert (len(clock.slept), keep.namespaces()) == (2, [])


@pytest.mark.parametrize("is_repaired", [False, True])
def test_a_damaged_listing_counts_as_leased(memory_uri, clock, is_repaired):
    with statekeep.open(memory_uri) as keep:
        keep.namespace("acme").store["before"] = 0
        connect(memory_uri).store.put(f"namespaces/{b'acme'.hex()}", b"?", ANY)
        assert len(keep.verify(repair=is_repaired)) == 1
        erase_elsewhere(memory_uri)
        keep.namespace("acme").store["after"] = 1
        assert keep.namespaces() == ["acme"]
