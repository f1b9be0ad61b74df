"""The clock and the failures that an application's own tests use."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import statekeep
from statekeep import BackendError, ConfigError, LockedError
from statekeep.testing import Clock, failing

START = datetime(2001, 2, 3, tzinfo=UTC)
WRITES = {
    "set": (lambda k: k.store.set("k", 1), lambda k: "k" in k.store),
    "set_many": (lambda k: k.store.set_many({"k": 1}), lambda k: "k" in k.store),
    "add": (lambda k: k.conversation("t").add_messages([1]), lambda k: len(k.conversation("t"))),
    "save": (lambda k: k.checkpointer.save_state("t", 1), lambda k: k.checkpointer.load_state("t")),
    "info": (
        lambda k: k.checkpointer.update_thread("t", name="n"),
        lambda k: k.checkpointer.get_thread("t"),
    ),
}


@pytest.fixture
def keep():
    with statekeep.open("memory://") as keep:
        yield keep


def test_it_imports_without_pytest_or_the_kit():
    code = "import sys, statekeep.testing; print('pytest' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_the_clock_holds_for_async_calls_and_nowhere_outside_its_context(keep):
    with Clock(START) as clock, ThreadPoolExecutor(1) as outside:
        asyncio.run(keep.store.aset("k", 1, ttl=60))
        assert keep.store.entry("k").expires_at == START + timedelta(seconds=60)
        assert not outside.submit(keep.store.has, "k").result()
        clock.advance(59)
        assert asyncio.run(keep.store.ahas("k"))
        with Clock(clock.now()) as inner:
            inner.advance(1)
            assert not asyncio.run(keep.store.ahas("k"))
        assert "k" in keep.store
    assert "k" not in keep.store


def test_a_lock_is_renewed_by_its_holders_clock(keep):
    with Clock(START) as clock, keep.lock("t", ttl=300) as lock, ThreadPoolExecutor(1) as renewer:
        clock.advance(200)
        (renew,) = lock._blocks.values()
        renewer.submit(renew).result()
        clock.advance(299)
        with pytest.raises(LockedError), keep.lock("t"):
            pass
        clock.advance(1)
        with keep.lock("t"):
            pass
        with pytest.raises(LockedError):
            keep.conversation("t").add_messages(["late"])


@pytest.mark.parametrize("uri", ["memory://", "file://{}", "sqlite:///{}/db"])
@pytest.mark.parametrize("when", ["before_write", "after_write"])
def test_one_write_fails_before_or_after_it_lands(tmp_path, uri, when):
    with statekeep.open(uri.format(tmp_path)) as keep:
        for name, (write, is_stored) in WRITES.items():
            tenant = keep.namespace(name)
            with failing(keep, when=when):
                with pytest.raises(BackendError, match="A test made") as caught:
                    asyncio.run(tenant.arun(write, tenant))
                landed = when == "after_write"
                assert (caught.value.outcome_unknown, bool(is_stored(tenant))) == (landed, landed)
                write(tenant)
        assert keep.verify() == []


def test_an_outage_fails_every_call_on_that_store_until_the_block_ends(keep):
    keep.conversation("t").add_messages([1])
    calls = [keep.conversation("t").list_messages, keep.ping, keep.checkpointer.recent_threads]
    with failing(keep, BackendError("down", retryable=True), when="any_request", times=None):
        for call in calls:
            with pytest.raises(BackendError, match="down") as caught:
                call()
            assert caught.value.retryable
        with statekeep.open("memory://") as other:
            other.store["k"] = 1
    assert all(call() for call in calls)


def test_keeps_on_one_named_memory_store_fail_and_recover_together(tmp_path):
    uri = f"memory://{tmp_path}"
    with statekeep.open(uri) as keep, statekeep.open(uri, on_event=lambda _: None) as other:
        for value in range(2):
            with failing(keep, times=None), pytest.raises(BackendError):
                other.store["k"] = value
            other.store["k"] = value
            assert keep.store["k"] == value


def test_an_unknown_moment_is_refused(keep):
    with pytest.raises(ConfigError, match="'after'"), failing(keep, when="after"):
        pass
