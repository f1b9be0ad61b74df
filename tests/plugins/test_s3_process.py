"""The client's connections, interrupts, and work after the main thread has returned."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from botocore.credentials import RefreshableCredentials
from urllib3.connection import HTTPConnection

import statekeep
from statekeep.backend import ANY, connect
from support.interrupts import Interrupter
from support.programs import but_slow_calls
from support.scale import scaled

# What holds or hands out a connection, or in a long run, every file.
FILES = re.compile(
    scaled(r"statekeep_s3|httpsession|connectionpool|response\.py|queue|threading", "")
)


class TimeLimitError(Exception):
    """As a task queue's signal handler raises."""


def test_an_interrupt_in_a_request_spoils_no_other(minio_uri):
    """On MinIO, which keeps connections open where moto does not."""
    interrupter, places = Interrupter(lambda filename: int(bool(FILES.search(filename)))), []
    with closing(connect(minio_uri)) as connection, ThreadPoolExecutor(1) as other:
        store = connection.store
        store.put_many({"keys/61": b"a", "keys/62": b"b"}, ANY)
        while interrupter.run(lambda: store.get("keys/61")):
            places.append(interrupter.where)
            assert other.submit(store.get, "keys/62").result(timeout=60).data == b"b", places[-1]
    assert any("connectionpool" in place for place in places)


@pytest.mark.parametrize("error", [TimeLimitError, TimeoutError])
def test_a_time_limit_is_not_taken_for_a_network_failure(s3_uri, monkeypatch, error):
    def time_is_up(*_):
        monkeypatch.undo()
        raise error("The task took too long.")

    with statekeep.open(s3_uri) as keep:
        monkeypatch.setattr(HTTPConnection, "getresponse", time_is_up)
        with pytest.raises(error, match="too long"):
            keep.store.get("k")
        assert keep.store.get("k") is None


def test_an_interrupt_while_credentials_are_renewed_spoils_no_later_call(
    s3_uri, monkeypatch, tmp_path
):
    def issue(minutes):
        expiry = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
        dummy = {"AccessKeyId": "dummy", "SecretAccessKey": "dummy", "Expiration": expiry}
        (tmp_path / "issued").write_text(json.dumps({"Version": 1, **dummy}))

    def interrupt_once_locked(frame, event, called):
        is_renewing = frame.f_code is RefreshableCredentials._refresh.__code__
        if is_renewing and event == "c_return" and called.__name__ == "acquire":
            raise KeyboardInterrupt

    issue(minutes=5)  # so soon that every request renews them
    (tmp_path / "config").write_text(f"[profile role]\ncredential_process = cat {tmp_path}/issued")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    with statekeep.open(s3_uri, profile="role") as keep:
        sys.setprofile(interrupt_once_locked)
        try:
            with pytest.raises(KeyboardInterrupt):
                keep.store.get("k")
        finally:
            sys.setprofile(None)
        keep.store.set("k", 1)
        assert keep.store["k"] == 1


def test_no_write_is_sent_on_the_connection_of_a_refused_one(minio_uri, monkeypatch, caplog):
    # As when MinIO's hang-up has not arrived yet.
    monkeypatch.setattr("urllib3.connectionpool.is_connection_dropped", lambda _: False)
    with closing(connect(minio_uri)) as connection:
        stale = connection.store.put("k", b"old", ANY)
        version = connection.store.put("k", b"new", stale)
        for _ in range(5):
            with pytest.raises(statekeep.ConflictError):
                connection.store.put("k", b"refused", stale)
            version = connection.store.put("k", b"next", version)
    assert but_slow_calls(caplog.text) == ""


LATE_PROGRAM = """
import atexit, os, sys, threading
import statekeep

def work(name):
    with statekeep.open(sys.argv[1]) as keep:
        keep.store.set_many({name + "1": 1, name + "2": 2})
        keep.conversation(name).add_messages([os.urandom(600_000)] * 2 + [os.urandom(600_000)])
        print(name, len(keep.store.get_many([name + "1", name + "2"])))

def outlive_main():
    threading.main_thread().join()
    work("thread")

atexit.register(work, "hook")
threading.Thread(target=outlive_main).start()
"""


def test_a_store_opens_and_works_after_the_main_thread_has_returned(s3_uri):
    command = [sys.executable, "-c", LATE_PROGRAM, s3_uri]
    child = subprocess.run(command, capture_output=True, text=True)
    assert (but_slow_calls(child.stderr), child.stdout) == ("", "thread 2\nhook 2\n")
    with statekeep.open(s3_uri) as keep:
        assert dict(keep.store.items()) == {"hook1": 1, "hook2": 2, "thread1": 1, "thread2": 2}
        assert len(keep.conversation("hook").list_messages()) == 3
