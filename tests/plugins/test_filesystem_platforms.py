"""Windows and macOS, as stand-ins that fail the way those systems are documented to."""

import errno
import fcntl
import os
import runpy
import sys
import time
from types import SimpleNamespace

import pytest

import statekeep
from statekeep import BackendError
from statekeep_filesystem import _failures, _locks, _syncing


def is_locked(path):
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.fixture
def keep(tmp_path):
    with statekeep.open(tmp_path) as keep:
        keep.store["k"] = "old"
        yield keep


@pytest.fixture
def pauses(tmp_path, monkeypatch):
    """For each pause, whether a lock was held during it."""
    held = []

    def sleep(_):
        held.append(any(map(is_locked, tmp_path.glob(".locks/??"))))

    monkeypatch.setattr(time, "sleep", sleep)
    return held


def deny(monkeypatch, name, times):
    """Refuse a call on a key's file, as Windows does while a reader has it open."""
    real, left = getattr(os, name), iter(range(times))

    def call(*paths):
        if paths[-1].endswith(".value") and next(left, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied", paths[-1])
        real(*paths)

    monkeypatch.setattr(os, name, call)
    monkeypatch.setattr(_failures, "sys", SimpleNamespace(platform="win32"))


def test_windows_waits_for_a_reader_without_holding_the_lock(keep, monkeypatch, pauses):
    deny(monkeypatch, "replace", 5)
    assert keep.store.modify("k", lambda old: old + "er") == "older"
    assert keep.store["k"] == "older"
    deny(monkeypatch, "unlink", 5)
    del keep.store["k"]
    assert "k" not in keep.store
    assert set(pauses) == {False}


def test_windows_reports_a_file_that_stays_in_use(keep, monkeypatch):
    deny(monkeypatch, "replace", 10**9)
    monkeypatch.setattr(_failures, "_IN_USE_SECONDS", 0.02)
    with pytest.raises(BackendError, match=r"Access is denied.*6b\.value") as caught:
        keep.store["k"] = "new"
    assert (caught.value.retryable, caught.value.outcome_unknown) == (True, False)
    assert keep.store["k"] == "old"


@pytest.mark.usefixtures("pauses")
def test_windows_outlasts_collisions_on_a_lock(keep, monkeypatch):
    class LockError(Exception):
        pass

    class CollisionError(LockError):
        pass

    def lock(file, flags):
        assert flags & fcntl.LOCK_NB
        if errors:
            raise errors.pop()
        fcntl.flock(file, flags)

    portalocker = SimpleNamespace(
        LOCK_EX=fcntl.LOCK_EX,
        LOCK_NB=fcntl.LOCK_NB,
        LockException=LockError,
        AlreadyLocked=CollisionError,
        lock=lock,
        unlock=_locks._unlock,
    )
    with monkeypatch.context() as windows:
        windows.setitem(sys.modules, "portalocker", portalocker)
        windows.setattr(sys, "platform", "win32")
        windows.delattr(os, "register_at_fork")
        monkeypatch.setattr(_locks, "_lock", runpy.run_path(_locks.__file__)["_lock"])

    errors = [CollisionError()] * 50
    keep.store["k"] = "new"
    assert (keep.store["k"], errors) == ("new", [])
    errors = [LockError("Incorrect function")]
    with pytest.raises(BackendError, match="cannot be locked: Incorrect function"):
        keep.store["k"] = "newer"


@pytest.mark.parametrize(
    ("number", "syncs"),
    [
        (None, ["full", "full"]),
        (errno.ENOTSUP, ["full", "plain", "full", "plain"]),
        (errno.ENOTTY, ["full", "plain", "full", "plain"]),
        (errno.EIO, ["full", "failed"]),
    ],
)
def test_macos_falls_back_to_fsync_only_where_the_mount_has_no_more(
    keep, monkeypatch, number, syncs
):
    seen = []

    def full_sync(*_):
        seen.append("full")
        if number:
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(_syncing, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    monkeypatch.delattr(os, "fdatasync", raising=False)
    monkeypatch.setattr(os, "fsync", lambda _: seen.append("plain"))
    try:
        keep.store["k"] = "new"
    except BackendError:
        seen.append("failed")
    assert seen == syncs
    assert keep.store["k"] == ("old" if "failed" in syncs else "new")
