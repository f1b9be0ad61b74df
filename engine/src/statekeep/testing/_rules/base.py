"""The fixtures that every rule draws on, and the naming of a broken rule."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import wraps
from typing import Any, TypeVar

import pytest

import statekeep
from statekeep._runtime.cache import Cache
from statekeep._storage.log_on_store import LogOverStore
from statekeep.backend import CheckpointerBackend, Connection, StoreBackend, connect

T = TypeVar("T")


def _naming_its_rule(test: Callable[..., None]) -> Callable[..., None]:
    @wraps(test)
    def run(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        try:
            test(*args, **kwargs)
        except (Exception, pytest.fail.Exception) as error:
            error.add_note(f"Broken rule: {test.__doc__}")
            raise

    return run


class Clock:
    """The wall clock, stopped until a test moves it."""

    def __init__(self) -> None:
        self.now = time.time()


class Rules:
    def __init_subclass__(cls) -> None:
        for name, test in vars(cls).items():
            if name.startswith("test_") and cls.__module__.startswith(__package__):
                setattr(cls, name, _naming_its_rule(test))

    @pytest.fixture
    def keep(self, uri: str) -> Iterator[statekeep.Keep]:
        with statekeep.open(uri) as keep:
            yield keep

    @pytest.fixture
    def other(self, uri: str) -> Iterator[statekeep.Keep]:
        """A second handle, which shares no cache with the first."""
        with statekeep.open(uri) as keep:
            yield keep

    # Not `connection`, which would hide an author's own fixture of that name from their `uri`.
    @pytest.fixture
    def opened_backends(self, uri: str) -> Iterator[Connection]:
        with closing(connect(uri)) as connection:
            yield connection

    @pytest.fixture
    def store(self, opened_backends: Connection) -> StoreBackend:
        return opened_backends.store

    @pytest.fixture
    def logs(self, opened_backends: Connection) -> CheckpointerBackend:
        """The backend's own log, or else the one that the core builds on its store."""
        cache = Cache(10_000_000)
        return opened_backends.checkpointer or LogOverStore(
            opened_backends.store, lambda: cache, limits=opened_backends._limits
        )

    @pytest.fixture
    def clock(self, monkeypatch: pytest.MonkeyPatch) -> Clock:
        clock = Clock()
        monkeypatch.setattr("statekeep._runtime.clock.now", lambda: int(clock.now * 1_000_000))
        return clock


def at_once(*calls: Callable[[], T]) -> list[T]:
    """Run calls on threads that start together and are switched between very often."""
    barrier = threading.Barrier(len(calls))

    def run(call: Callable[[], T]) -> T:
        barrier.wait()
        return call()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(calls)) as pool:
            return list(pool.map(run, calls))
    finally:
        sys.setswitchinterval(interval)


def unless_conflict(call: Callable[..., T], *args: Any, **kwargs: Any) -> T | None:
    try:
        return call(*args, **kwargs)
    except statekeep.ConflictError:
        return None


def contents(store: StoreBackend, prefix: str) -> dict[str, bytes | None]:
    keys = store.scan(prefix, "", 100)
    return {key: item and item.data for key, item in zip(keys, store.get_many(keys), strict=True)}
