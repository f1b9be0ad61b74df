"""Requests that reach the server after their call has ended, and after later writes."""

from collections.abc import Callable
from contextlib import closing
from itertools import count
from typing import Any

import pytest

from statekeep._runtime.cache import Cache
from statekeep._storage.log_on_store import LogOverStore
from statekeep.backend import ANY, BackendError, CheckpointerBackend, StoreBackend, connect
from statekeep.testing._rules.base import Rules
from statekeep.testing._rules.network import holding_request

# Each is given a key and its version, which is None for the writes in `_OF_NEW_KEYS`.
_WRITES: dict[str, Callable[[StoreBackend, str, str | None], object]] = {
    "put": lambda store, key, version: store.put(key, b"old", version),
    "put any": lambda store, key, _: store.put(key, b"old", ANY),
    "put_many any": lambda store, key, _: store.put_many({key: b"old"}, ANY),
    "delete": lambda store, key, version: store.delete(key, version),
    "delete any": lambda store, key, _: store.delete(key, ANY),
}
_OF_NEW_KEYS = ["put", "put any", "put_many any"]
_LOG_WRITES: dict[str, Callable[[CheckpointerBackend, str, str | None], object]] = {
    "append": lambda logs, key, version: logs.append(key, [b"old"], version),
    "rewrite": lambda logs, key, version: logs.rewrite(key, [b"old"], version),
    "delete any": lambda logs, key, _: logs.delete(key, ANY),
}


def check_each_request(
    prepare: Callable[[str], Any],
    write: Callable[[str, Any], object],
    overtake: Callable[[str], object],
    look: Callable[[str], object],
) -> None:
    """Hold back each request of `write` in turn, on a new name, until `overtake` has returned."""
    for number in count():
        prepared = prepare(name := str(number))
        with holding_request(number) as held:
            try:
                write(name, prepared)
            except BackendError as error:
                if not error.outcome_unknown:
                    raise
        if not held:
            return
        overtake(name)
        before = look(name)
        held[0].deliver()
        assert look(name) == before, f"Request {number} arrived late, and changed the store."


class LateRules(Rules):
    @pytest.mark.parametrize(
        ("write", "is_new"),
        [(name, False) for name in _WRITES] + [(name, True) for name in _OF_NEW_KEYS],
    )
    def test_a_late_request_changes_no_key(
        self, store: StoreBackend, uri: str, write: str, is_new: bool
    ) -> None:
        """A request that arrives late neither undoes a later write nor revives a deleted key.

        Send each request once, and leave retries to the core, or else use Resender.
        """
        store.put("keys/first", b"", None)  # so that the requests of setting up are not counted
        with closing(connect(uri)) as connection:
            other = connection.store

            def overtake(name: str) -> None:
                version = other.put(f"keys/{name}", b"new", ANY)
                if is_new:
                    other.delete(f"keys/{name}", version)

            check_each_request(
                lambda name: None if is_new else store.put(f"keys/{name}", b"first", None),
                lambda name, version: _WRITES[write](store, f"keys/{name}", version),
                overtake,
                lambda name: (other.get(f"keys/{name}"), other.scan("keys/", "", 100)),
            )

    def test_a_late_request_revives_no_discarded_key(self, store: StoreBackend) -> None:
        """A request that arrives late does not bring back a key that was discarded."""
        store.put("keys/first", b"", None)
        check_each_request(
            lambda _: None,
            lambda name, _: store.put_many({f"keys/{name}a": b"", f"keys/{name}b": b""}, None),
            lambda name: store.discard([f"keys/{name}a", f"keys/{name}b"]),
            lambda _: store.scan("keys/", "", 100),
        )

    @pytest.mark.parametrize(
        ("write", "is_new"), [*((name, False) for name in _LOG_WRITES), ("append", True)]
    )
    def test_a_late_request_changes_no_log(
        self, logs: CheckpointerBackend, uri: str, write: str, is_new: bool
    ) -> None:
        """A request that arrives late neither changes a later log nor revives a deleted one.

        A log of your own on a server needs Resender or tombstones for this.
        """
        logs.append("states/first", [b""], None)
        with closing(connect(uri)) as connection:
            other = connection.checkpointer or LogOverStore(connection.store, lambda: Cache(0))

            def overtake(name: str) -> None:
                found = other.read(key := f"states/{name}", 0, 0)
                version = other.rewrite(key, [b"new"], found.version if found else None)
                if is_new:
                    other.delete(key, version)

            def look(name: str) -> object:
                found = other.read(f"states/{name}", 0, None)
                return found and list(found.records), other.scan("states/", "", 100)

            check_each_request(
                lambda name: None if is_new else logs.append(f"states/{name}", [b"first"], None),
                lambda name, version: _LOG_WRITES[write](logs, f"states/{name}", version),
                overtake,
                look,
            )
