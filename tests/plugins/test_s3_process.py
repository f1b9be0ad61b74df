"""Interrupts inside botocore and urllib3, and work after the main thread has returned."""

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
from support.scale import scaled

# What holds or hands out a connection, or in a long run, every file.
FILES = re.compile(
    scaled(r"statekeep_s3|httpsession|connectionpool|response\.py|queue|threading", "")
)


class TimeLimitError(Exception):
    """As a task queue's signal handler raises."""


def interrupted(action, is_the_place, error=KeyboardInterrupt):
    """Raise `error` at the first point of `action` that `is_the_place`. Says if there was one."""
    raised = []

    def profile(frame, event, called):
        if event in ("call", "c_return") and is_the_place(frame, event, called):
            raised.append(error())
            raise raised[0]

    sys.setprofile(profile)
    try:
        action()
    except BaseException:
        if not raised:
            raise
    finally:
        sys.setprofile(None)
    return bool(raised)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("error", scaled([KeyboardInterrupt], [KeyboardInterrupt, TimeoutError]))
def test_an_interrupt_in_a_request_spoils_no_other(minio_uri, error):
    """On MinIO, which keeps connections open where moto does not."""
    seen = set()

    def is_new(frame, event, _):
        place = (frame.f_code, frame.f_lineno, event, frame.f_back.f_code)
        if place in seen or not FILES.search(frame.f_code.co_filename):
            return False
        seen.add(place)
        return True

    with closing(connect(minio_uri)) as connection, ThreadPoolExecutor(1) as other:
        store = connection.store
        store.put_many({"keys/61": b"a", "keys/62": b"b"}, ANY)
        while interrupted(lambda: store.get("keys/61"), is_new, error):
            assert other.submit(store.get, "keys/62").result(timeout=60).data == b"b"
    assert {"_get_conn", "_put_conn", "release_conn"} <= {code.co_name for code, *_ in seen}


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

    def has_just_locked(frame, event, called):
        is_renewing = frame.f_code is RefreshableCredentials._refresh.__code__
        return is_renewing and event == "c_return" and called.__name__ == "acquire"

    issue(minutes=5)  # so soon that every request renews them
    (tmp_path / "config").write_text(f"[profile role]\ncredential_process = cat {tmp_path}/issued")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    with statekeep.open(s3_uri, profile="role") as keep:
        assert interrupted(lambda: keep.store.get("k"), has_just_locked)
        keep.store.set("k", 1)
        assert keep.store["k"] == 1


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
    assert (child.stderr, child.stdout) == ("", "thread 2\nhook 2\n")
    with statekeep.open(s3_uri) as keep:
        assert dict(keep.store.items()) == {"hook1": 1, "hook2": 2, "thread1": 1, "thread2": 2}
        assert len(keep.conversation("hook").list_messages()) == 3
