"""Claims of starving writers are advice: whatever becomes of one, everyone gets on."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import statekeep
from statekeep import BackendError
from statekeep._storage import fairness
from statekeep.backend import ANY, connect
from statekeep_core._retry import Retry


@pytest.fixture
def store(memory_uri, monkeypatch):
    monkeypatch.setattr(fairness, "_CLAIM_AFTER_SECONDS", 0)
    monkeypatch.setattr(fairness, "_CHECK_EVERY_SECONDS", 0)
    return connect(memory_uri).store


def claims(store):
    return store.scan("turns/", "", 10)


def lose_until_claimed(keep, store, then):
    """A `modify` of "k" that is overtaken until it has a claim, and then calls `then`."""

    def change(value):
        if claims(store):
            return then(value)
        return keep.store.set("k", value)

    return keep.store.modify("k", change, default=0)


def test_a_busy_writer_waits_for_the_holder_of_a_claim(memory_uri, store):
    keep, rival = statekeep.open(memory_uri), statekeep.open(memory_uri)
    written, done = [], threading.Event()

    def write_a_hundred():
        written.extend(rival.store.set("k", n) for n in range(100))
        done.set()

    def hold(value):
        if not written:
            pool.submit(write_a_hundred)
            assert not done.wait(0.3)
            assert len(written) < 100
        return value

    with ThreadPoolExecutor(1) as pool:
        lose_until_claimed(keep, store, hold)
    assert len(written) == 100
    assert claims(store) == []


def test_a_claim_is_withdrawn_when_its_holder_fails(memory_uri, store):
    with pytest.raises(ZeroDivisionError):
        lose_until_claimed(statekeep.open(memory_uri), store, lambda value: value / 0)
    assert claims(store) == []


@pytest.mark.parametrize("left", [b"\x01dead one", b"", b"\xff" * 99])
@pytest.mark.parametrize("by", ["a writer", "a sweep"])
def test_a_dead_or_damaged_claim_is_cleared(memory_uri, store, monkeypatch, left, by):
    monkeypatch.setattr(fairness, "_LONGEST_LEASE", 0)
    keep = statekeep.open(memory_uri)
    [key] = lose_until_claimed(keep, store, lambda _: claims(store))
    store.put(key, left, ANY)
    if by == "a sweep":
        keep.sweep()
    else:
        for n in range(40):
            keep.store.set("k", n)
    assert claims(store) == []


def test_a_writer_that_can_never_win_gives_up_and_says_so(memory_uri, store, monkeypatch):
    monkeypatch.setattr(fairness, "Retry", lambda: Retry(0.01))
    monkeypatch.setattr(fairness, "_LONGEST_LEASE", 0)
    keep = statekeep.open(memory_uri)
    with pytest.raises(BackendError, match="Other writers kept changing") as caught:
        keep.store.modify("k", lambda _: keep.store.set("k", "rival"))
    assert (caught.value.retryable, caught.value.outcome_unknown) == (True, False)
    assert keep.store["k"] == "rival"
