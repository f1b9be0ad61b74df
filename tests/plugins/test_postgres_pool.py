"""How many connections a Keep uses, and that none is lost or left in a bad state."""

import gc
import itertools
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import statekeep
from statekeep import BackendError
from support.postgres import PASSWORD
from support.programs import but_slow_calls
from support.proxy import proxy_to

SESSIONS = "FROM pg_stat_activity WHERE application_name = %s"


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.fixture
def uri(postgres_uri, name):
    return f"{postgres_uri}&application_name={name}"


@contextmanager
def items_locked(postgres, uri):
    """Until the block ends, whoever changes an existing item waits."""
    import psycopg  # noqa: PLC0415 (not every environment has it)

    schema = uri.partition("schema=")[2].partition("&")[0]
    with psycopg.connect(postgres.uri) as outsider:
        outsider.execute(f"SELECT FROM {schema}.statekeep_items FOR UPDATE")
        yield


def wait_until_blocked(postgres, name, count=1):
    postgres.wait_for(f"SELECT count(*) = {count} {SESSIONS} AND wait_event_type = 'Lock'", [name])


def test_opening_takes_one_connection_two_statements_and_no_thread(postgres, uri, name):
    import psycopg  # noqa: PLC0415

    threads = set(threading.enumerate())
    with statekeep.open(uri) as keep:
        keep.store["k"] = 1
        assert set(threading.enumerate()) <= threads
    with proxy_to(postgres.port, b"") as proxy, psycopg.connect(proxy.reroute(postgres.uri)):
        logging_in = proxy.requests
        with statekeep.open(proxy.reroute(uri)):
            assert proxy.requests == 2 * logging_in + 2


def test_connections_end_with_close_or_with_the_keep(postgres, uri, name):
    closed, dropped = statekeep.open(uri), statekeep.open(uri)
    assert postgres.sql(f"SELECT count(*) {SESSIONS}", [name]) == [(2,)]
    closed.close()
    del dropped
    gc.collect()
    postgres.wait_for(f"SELECT count(*) = 0 {SESSIONS}", [name])


@pytest.mark.parametrize("limit", ["_IDLE_SECONDS", "_LIFETIME_SECONDS"])
def test_an_old_connection_is_replaced(postgres, uri, name, monkeypatch, limit):
    with statekeep.open(uri) as keep:
        ((old,),) = postgres.sql(f"SELECT pid {SESSIONS}", [name])
        monkeypatch.setattr(f"statekeep_postgres._pool.{limit}", 0)
        keep.store["k"] = 1
        postgres.wait_for(f"SELECT pid <> {old} {SESSIONS}", [name])


@pytest.mark.parametrize("option", ["pool_size", "connection_limit"])
def test_callers_share_the_connections_allowed(postgres, uri, name, option):
    with statekeep.open(uri, timeout=90, **{option: 2}) as keep, ThreadPoolExecutor(6) as pool:
        keep.store["k"] = 0
        with items_locked(postgres, uri):
            writes = pool.map(keep.store.set, "k" * 6, range(6))
            wait_until_blocked(postgres, name, 2)
        assert len(set(writes)) == 6
        assert postgres.sql(f"SELECT count(*) {SESSIONS}", [name]) == [(2,)]


def test_a_busy_thread_does_not_keep_the_only_connection(uri):
    reads, done = [], threading.Event()

    def read():
        while not done.is_set():
            reads.append(keep.store.get("k"))

    with statekeep.open(uri, pool_size=1) as keep, ThreadPoolExecutor(1) as pool:
        busy = pool.submit(read)
        try:
            for step in range(100):
                keep.store["k"] = step
        finally:
            done.set()
        busy.result()
    assert len(set(reads)) > 10


def test_open_connections_serve_after_the_password_has_changed(postgres, postgres_uri, name):
    statekeep.open(postgres_uri).close()
    uri = postgres.new_worker(postgres_uri)
    role = uri.partition("//")[2].partition(":")[0]
    with (
        proxy_to(postgres.port, b"") as proxy,
        statekeep.open(proxy.reroute(uri), application_name=name, timeout=90) as keep,
        ThreadPoolExecutor(2) as pool,
    ):
        keep.store["k"] = 0
        postgres.sql(f"ALTER ROLE {role} PASSWORD 'not-{PASSWORD}'")
        with items_locked(postgres, uri):
            write = pool.submit(keep.store.set, "k", 1)
            wait_until_blocked(postgres, name)
            before, read = proxy.requests, pool.submit(keep.store.get, "absent")
            while proxy.requests < before + 10 and not read.done():  # two refused logins
                time.sleep(0.01)
        assert write.result()
        assert read.result() is None
        postgres.sql(f"SELECT pg_terminate_backend(pid, 5000) {SESSIONS}", [name])
        with pytest.raises(BackendError, match="password") as refused:
            keep.store.get("k")
        assert not refused.value.retryable


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_an_interrupted_wait_for_a_lock_does_not_hold_up_later_writes(postgres, uri, name, error):
    def interrupt(*_):
        raise error

    def signal_when_blocked():
        wait_until_blocked(postgres, name)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with statekeep.open(uri, pool_size=1) as keep, ThreadPoolExecutor(1) as pool:
            keep.store["locked"] = 0
            with items_locked(postgres, uri):
                pool.submit(signal_when_blocked)
                with pytest.raises(error):
                    keep.store["locked"] = 1
                keep.store["free"] = 2
            assert dict(keep.store.items()) == {"locked": 0, "free": 2}
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_an_interrupt_anywhere_in_the_pool_leaves_its_one_connection_free(uri):
    used, caught = set(), []

    def interrupt_at_a_new_point(frame, event, _):
        point = frame.f_code, frame.f_lasti, event
        in_pool = frame.f_code.co_filename.endswith("_pool.py")
        if in_pool and event in ("call", "c_return") and point not in used:
            used.add(point)
            raise TimeoutError

    with statekeep.open(uri, pool_size=1) as keep, ThreadPoolExecutor(1) as elsewhere:
        for step in itertools.count():
            keep._engine.store.server._pool.get().drain()  # so that one call has to connect
            try:
                sys.setprofile(interrupt_at_a_new_point)
                keep.store["k"] = keep.store.get("k")
                break
            except TimeoutError as error:
                caught.append(error)  # with its frames, so that the collector cannot help
            finally:
                sys.setprofile(None)
            elsewhere.submit(keep.store.set, "after", step).result()
            assert keep.store["after"] == step
    assert len(caught) > 10


def test_it_works_after_the_main_thread_has_returned(uri):
    program = """
import atexit, statekeep, sys, threading

def write(when):
    early.store[f"{when}, opened before"] = 1
    statekeep.open(sys.argv[1]).store[f"{when}, opened then"] = 1

atexit.register(write, "at exit")
early = statekeep.open(sys.argv[1])
threading.Thread(target=lambda: (threading.main_thread().join(), write("in a thread"))).start()
"""
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", program, uri]
    child = subprocess.run(command, capture_output=True, text=True)
    assert (child.returncode, but_slow_calls(child.stderr)) == (0, "")
    with statekeep.open(uri) as keep:
        assert len(keep.store) == 4
