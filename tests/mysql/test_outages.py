"""Lost replies, late requests, dropped connections, deadlocks and restarts."""

import gc
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest

import statekeep
from plugins import test_servers as shared
from statekeep import BackendError
from statekeep.backend import ANY, Append, Put, connect
from support.interrupts import Interrupter
from support.mysql import USER, table
from support.proxy import Proxy

SESSIONS = f"FROM information_schema.processlist WHERE user = '{USER}'"
IS_WAITING = f"SELECT COUNT(*) {SESSIONS} AND info LIKE 'REPLACE%' AND time > 0"

keep, other = shared.keep, shared.other
test_one_round_trip = shared.test_each_operation_is_one_round_trip
test_every_write_counts_once = shared.test_every_kind_of_write_counts_once
test_a_conflict_whose_reply_is_lost = shared.test_a_conflict_is_still_one_when_its_reply_is_lost
test_a_commit_counts_once = shared.test_a_commit_is_one_round_trip_and_counts_once
test_a_late_request_does_nothing = shared.test_a_request_that_arrives_late_does_nothing
test_silent_connections_are_replaced = shared.test_connections_that_died_in_silence_are_replaced
test_an_unsettled_write_says_so = shared.test_a_write_that_cannot_be_settled_says_so


@pytest.fixture
def proxy(server):
    class WholeTransactions(Proxy):
        def _exchange(self, request, connection):
            """The first reply is only to the first statement."""
            super()._exchange(request, connection)
            server.wait_for(f"SELECT COUNT(*) = 0 {SESSIONS} AND command <> 'Sleep'")

    with closing(WholeTransactions(server.port, b"START TRANSACTION")) as proxy:
        yield proxy


def test_a_resent_write_undoes_no_later_one(keep, proxy, other):
    proxy.lose_reply(lambda: other.store.set("k", "later"))
    keep.store.set("k", "earlier")
    assert other.store["k"] == "later"


def test_an_idle_connection_that_the_server_dropped_is_replaced(server, uri):
    with server.setting("wait_timeout", 1), statekeep.open(uri) as keep:
        keep.conversation("t").add_messages(["before"])
        server.wait_for(f"SELECT COUNT(*) = 0 {SESSIONS} AND time < 5")
        keep.conversation("t").add_messages(["after"])
        assert keep.conversation("t").list_messages() == ["before", "after"]


def test_the_loser_of_a_deadlock_writes_once(server, uri):
    items = table(uri, "items")
    counter = "SELECT count FROM information_schema.innodb_metrics WHERE name = 'lock_deadlocks'"
    with closing(connect(uri)) as ours, ThreadPoolExecutor(1) as pool, server.connect() as rival:
        # InnoDB rolls back the transaction that has changed less.
        ours.store.put_many({"keys/a": b"", **{f"keys/z{n}": b"" for n in range(50)}}, None)
        [(before,)] = server.sql(counter)
        rival.begin()
        for number in range(50):
            rival.query(f"UPDATE {items} SET size = 1 WHERE name = 'keys/z{number}'")
        puts = [Put("keys/a", b"new"), Put("keys/z0", b"new")]
        commit = pool.submit(ours.store.commit, puts, [], Append("logs/a", [b"once"], None))
        server.wait_for(IS_WAITING)
        rival.query(f"UPDATE {items} SET size = 1 WHERE name = 'keys/a'")
        rival.rollback()
        version = commit.result()
        assert server.sql(counter) == [(before + 1,)]
        assert ours.store.get_many(["keys/a", "keys/z0"]) == [(b"new", version)] * 2
        assert ours.checkpointer.read("logs/a", 0, None) == ([b"once"], 1, version)


def test_a_crash_and_a_restart_under_load_lose_and_double_nothing(server, uri):
    with statekeep.open(uri, timeout=120) as keep, ThreadPoolExecutor(3) as pool:
        is_back = []

        def write(thread):
            sent, was_back = [], False
            while not was_back:
                was_back = bool(is_back)
                sent.append(len(sent))
                keep.conversation(thread).add_messages(sent[-1:])
            return sent

        written = pool.map(write, "abc")
        try:
            server.wait_for(f"SELECT COUNT(*) > 30 FROM {table(uri, 'records')}")
            server.stop()
            server.start()
        finally:
            is_back.append(True)
        written = list(written)
    with statekeep.open(uri) as keep:
        assert [keep.conversation(thread).list_messages() for thread in "abc"] == written


def test_a_writer_that_vanishes_within_a_large_write_leaves_no_lock_and_no_data(server, uri, proxy):
    large = random.Random(0).randbytes(1_500_000)
    with (
        server.setting("max_allowed_packet", 2**20),
        closing(connect(proxy.reroute(uri), timeout=2)) as ours,
        closing(connect(uri)) as theirs,
    ):
        version = theirs.store.put("keys/a", b"old", None)
        seen = []

        def vanish(request, client, connection):
            """The server's end stays open, with the transaction's first request carried out."""
            seen.append(theirs.store.get("keys/a").data)
            theirs.store.put("keys/a", b"theirs", version)

        proxy.marker = b"COMMIT"
        proxy.faults.append(vanish)
        with pytest.raises(statekeep.ConflictError):
            ours.store.put("keys/a", large, version)
        assert [*seen, theirs.store.get("keys/a").data] == [b"old", b"theirs"]


def test_a_read_only_server_is_read_and_a_write_waits_for_its_promotion(server, uri):
    with statekeep.open(uri) as keep:
        keep.store["k"] = 1
    worker = server.new_user(uri, "SELECT, INSERT, UPDATE, DELETE")
    with statekeep.open(worker, timeout=0.3) as keep:
        with server.setting("read_only", 1):
            assert keep.store["k"] == 1
            with pytest.raises(BackendError, match=r"read.only") as caught:
                keep.store["k"] = 2
        assert (caught.value.retryable, caught.value.outcome_unknown) == (True, False)
        keep.store["k"] = 3


def test_a_reader_leaves_a_primary_that_was_demoted(server, uri, keep, proxy):
    keep.store["k"] = 1
    connections = f"SELECT id {SESSIONS} AND command = 'Sleep'"
    before = server.sql(connections)
    with server.setting("read_only", 1):
        assert keep.store["k"] == 1
        assert set(server.sql(connections)) - set(before)


def test_an_interrupt_anywhere_fails_only_its_call(uri, monkeypatch):
    with closing(connect(uri, pool_size=1)) as connection, ThreadPoolExecutor(1) as elsewhere:
        store, interrupter = connection.store, Interrupter()
        for number in count():
            was_interrupted = interrupter.run(lambda: store.put("keys/a", b"interrupted", ANY))
            version = elsewhere.submit(store.put, "keys/a", b"%d" % number, ANY).result(60)
            assert store.get("keys/a") == (b"%d" % number, version), interrupter.where
            if not was_interrupted:
                break
    assert {type(error) for error in interrupter.caught} == {KeyboardInterrupt}
    # PyMySQL's finalizer complains of a result that was stopped in its `__init__`.
    monkeypatch.setattr("sys.unraisablehook", lambda _: None)
    interrupter.caught.clear()
    gc.collect()
