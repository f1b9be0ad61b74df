"""A primary with a synchronous standby, which takes its place."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import statekeep
from statekeep import BackendError
from support.postgres import postgres_server

WAITING = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture
def primary(postgres):
    with postgres_server() as server:
        yield server


@pytest.fixture
def standby(primary):
    with postgres_server(primary) as server:
        # With this, the standby has applied a write by the time that it returns.
        primary.configure("synchronous_commit", "remote_apply")
        primary.configure("synchronous_standby_names", "*")
        primary.wait_for("SELECT sync_state = 'sync' FROM pg_stat_replication")
        yield server


@pytest.fixture
def uri(primary, standby):
    both = f":{primary.port},127.0.0.1:{standby.port}/"
    uri = primary.new_uri().replace(f":{primary.port}/", both)
    return f"{uri}&target_session_attrs=read-write&timeout=90"


def crash(primary):
    primary.stop()


def turn_read_only(primary):
    """The server keeps its connections, so it is for the writers to leave."""
    primary.configure("default_transaction_read_only", "on")
    primary.wait_for("SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'writer'")


@pytest.mark.parametrize("demote", [crash, turn_read_only])
def test_a_promotion_under_load_loses_and_doubles_nothing(primary, standby, uri, demote):
    under_way, promoted = threading.Barrier(5, timeout=90), threading.Event()

    def write(worker):
        step, last = 0, False
        while not last:
            last = promoted.is_set()
            keep.store.modify("count", lambda count: count + 1, 0)
            keep.conversation("shared").add_messages([(worker, step)])
            keep.checkpointer.save_state(str(worker), step)
            if (step := step + 1) == 5:
                under_way.wait()
        return step

    with (
        statekeep.open(uri, application_name="writer") as keep,
        statekeep.open(uri) as reader,
        ThreadPoolExecutor(4) as pool,
    ):
        writers = [pool.submit(write, worker) for worker in range(4)]
        try:
            under_way.wait()
            demote(primary)
            assert standby.sql("SELECT pg_promote()") == [(True,)]
        finally:
            promoted.set()
        steps = [writer.result() for writer in writers]
        said = reader.conversation("shared").list_messages()
        assert reader.store["count"] == len(said) == sum(steps)
        for worker, count in enumerate(steps):
            assert [step for by, step in said if by == worker] == list(range(count))
            assert len(reader.checkpointer.history(str(worker), limit=None)) == count
        assert reader.verify() == []


def test_no_write_returns_before_the_standby_has_it(primary, standby, uri):
    on_standby = uri.partition("&")[0].replace(f":{primary.port},127.0.0.1:", ":")
    with statekeep.open(uri) as keep, statekeep.open(on_standby) as reader:
        standby.sql("SELECT pg_wal_replay_pause()")
        standby.wait_for("SELECT pg_get_wal_replay_pause_state() = 'paused'")
        with ThreadPoolExecutor(1) as pool:
            write = pool.submit(keep.conversation("t").add_messages, ["once"])
            try:
                # Either ends the wait, and leaves the write committed on the primary alone.
                stopped = 0
                for stop in ("pg_terminate_backend", "pg_cancel_backend"):
                    primary.wait_for(f"SELECT pid <> {stopped} {WAITING}")
                    ((stopped, _),) = primary.sql(f"SELECT pid, {stop}(pid) {WAITING}")
                primary.wait_for(f"SELECT pid <> {stopped} {WAITING}")
                assert not write.done()
            finally:
                standby.sql("SELECT pg_wal_replay_resume()")
            write.result()
        assert reader.conversation("t").list_messages() == ["once"]

    with (
        statekeep.open(on_standby, timeout=1) as keep,
        pytest.raises(BackendError, match=r"read-only.*target_session_attrs") as refused,
    ):
        keep.store["k"] = 1
    assert (refused.value.retryable, refused.value.outcome_unknown) == (True, False)


@pytest.mark.usefixtures("stopped_clock")
def test_a_write_that_only_the_primary_has_is_not_taken_for_done(primary):
    uri = primary.new_uri()
    with statekeep.open(uri) as keep:
        keep.conversation("t").add_messages(["safe"])
    primary.configure("synchronous_standby_names", "absent")
    with statekeep.open(uri, timeout=1) as keep, ThreadPoolExecutor(1) as pool:
        write = pool.submit(keep.conversation("t").add_messages, ["unsafe"])
        primary.wait_for(f"SELECT true {WAITING}")
        primary.configure("default_transaction_read_only", "on")
        primary.sql(f"SELECT pg_terminate_backend(pid) {WAITING}")
        with pytest.raises(BackendError, match=r"outcome .* unknown"):
            write.result()
        primary.configure("synchronous_standby_names", "")
        primary.configure("default_transaction_read_only", "off")
        assert keep.conversation("t").list_messages() == ["safe", "unsafe"]
