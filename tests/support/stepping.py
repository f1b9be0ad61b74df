"""Stores in memory, whose requests a test can stop, fail and interleave one by one."""

import threading
import uuid
from contextlib import contextmanager
from functools import cache

import statekeep_memory
from statekeep_core import _connection
from statekeep_memory._backend import MemoryLogs, MemoryStore


class Stepper:
    def __init__(self, monkeypatch, is_plain):
        self.now, self.local, self.uri = 2 * 10**15, threading.local(), ""
        monkeypatch.setattr("statekeep._runtime.clock.now", lambda: self.now)
        monkeypatch.setattr("statekeep_core._retry.Retry._pause", lambda *_: None)
        # The caller then makes all the calls of a parallel map, in order.
        monkeypatch.setattr("statekeep_core._parallel._serve", lambda _: None)
        monkeypatch.setattr(statekeep_memory, "_named", {})
        # Finding the plugins would take most of the time.
        monkeypatch.setattr(_connection, "_load", cache(_connection._load))
        self.is_plain = is_plain
        # A database has these as one request each.
        whole = [] if is_plain else ["commit", "get_many", "discard"]
        for cls, names in (
            (MemoryStore, ["get", "put", "delete", "scan", *whole]),
            (MemoryLogs, ["read", "append", "rewrite", "delete", "scan"]),
        ):
            for name in names:
                monkeypatch.setattr(cls, name, self._stepped(name, getattr(cls, name)))

    def _stepped(self, name, method):
        def request(*arguments, **named):
            if not (step := getattr(self.local, "step", None)):
                return method(*arguments, **named)
            self.local.step = None
            try:
                return step(name, lambda: method(*arguments, **named))
            finally:
                self.local.step = step

        return request

    def new_store(self):
        name, store = uuid.uuid4().hex, MemoryStore()
        self.uri, store.logs = f"memory://{name}", None if self.is_plain else store.logs
        store.can_commit = not self.is_plain
        statekeep_memory._named = {name: store}
        return store

    @contextmanager
    def stepping(self, step):
        """Each request of this OS thread goes through `step(name, send)`."""
        self.local.step = step
        try:
            yield
        finally:
            self.local.step = None
