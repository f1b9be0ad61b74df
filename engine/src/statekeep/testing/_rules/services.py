"""What goes wrong with a remote service: pages, limits, stale reads and lost replies."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

import pytest

import statekeep
from statekeep.backend import (
    ANY,
    Connection,
    Item,
    Limits,
    StoreBackend,
    StoreLayer,
    connect,
    scan_all,
)
from statekeep.testing._rules.base import Rules, at_once, unless_conflict
from statekeep.testing._rules.network import losing_reply
from statekeep.testing._rules.samples import noise


def _bare(connection: Connection) -> StoreBackend:
    """The plugin's own store, without layers or the core's help."""
    store = connection._marker._store
    while isinstance(store, StoreLayer):
        store = store.inner
    return store


class ServiceRules(Rules):
    @pytest.fixture
    def stored_bytes(self, opened_backends: Connection) -> Callable[[], int]:
        """Override this to ask the service, if your backend stores more than `scan` shows."""
        store = _bare(opened_backends)

        def total() -> int:
            spaces = store.spaces()
            starts = [""] if spaces is None else [f"{space}/" for space in spaces]
            items = (store.get(key) for start in starts for key in scan_all(store, start))
            return sum(len(item.data) for item in items if item)

        return total

    def test_reads_are_never_stale(self, store: StoreBackend, uri: str) -> None:
        """Once a write has returned, get, get_many and scan show it on every connection."""
        with closing(connect(uri)) as connection:
            reader = connection.store
            for turn in range(12):
                item = None
                if turn % 3 == 2:
                    store.delete("keys/a", ANY)
                else:
                    item = Item(bytes([turn]), store.put("keys/a", bytes([turn]), ANY))
                assert reader.get("keys/a") == item
                assert reader.get_many(["keys/a", "keys/b"]) == [item, None]
                assert reader.scan("keys/", "", 9) == (["keys/a"] if item else [])

    def test_large_values_end_no_scan_or_batch(self, store: StoreBackend) -> None:
        """scan and get_many go on past a page that the service ended for its size."""
        values = {f"keys/{n:02}": noise(100_000, n) for n in range(30)}
        store.put_many(values, None)
        assert store.scan("keys/", "", 100) == list(values)
        assert [item and item.data for item in store.get_many(list(values))] == [*values.values()]

    def test_conditional_delete_is_atomic(self, store: StoreBackend) -> None:
        """Of the deletes and puts that expect the same version at once, exactly one succeeds."""
        for turn in range(12):
            version = store.put("keys/a", b"old", ANY)
            delete = partial(unless_conflict, store.delete, "keys/a", version)
            put = partial(unless_conflict, store.put, "keys/a", b"new", version)
            calls: list[Callable[[], object]] = [delete] * 3
            calls.insert(turn % 4, put)
            results = at_once(*calls)
            assert results.count(None) == 3
            assert bool(store.get("keys/a")) == bool(results[turn % 4])

    def test_the_declared_limits_hold(self, opened_backends: Connection) -> None:
        """The backend takes a value of max_value_bytes, and a batch of max_batch keys."""
        store = _bare(opened_backends)
        limits = store.limits if isinstance(store.limits, Limits) else Limits()
        key, data = f"{'keys':z<64}/{'z' * 800}", bytes(limits.max_value_bytes or 1_000_000)
        version = store.put(key, data, None)
        assert store.get(key) == Item(data, version)
        keys = [f"keys/{n}" for n in range(limits.max_batch or 20)]
        store.put_many(dict.fromkeys(keys, b"x"), ANY)
        assert all(store.get_many(keys))
        store.discard(keys)
        assert not any(store.get_many(keys))

    def test_an_erase_leaves_no_parts(
        self, keep: statekeep.Keep, stored_bytes: Callable[[], int]
    ) -> None:
        """Nothing of a large value is left once it has been replaced or erased."""
        before, user = stored_bytes(), keep.namespace("user")
        for seed in range(2):
            user.store.set("k", noise(900_000, seed))
            user.conversation("t").add_messages([noise(500_000, seed)])
        user.erase()
        assert stored_bytes() - before < 10_000

    def test_a_lost_reply_changes_nothing(self, keep: statekeep.Keep) -> None:
        """A write whose reply is lost succeeds once. Raise a retryable BackendError for it.

        The kit can only drop the replies that come through Python's own sockets, without TLS.
        """
        chat = keep.conversation("t")
        keep.store.set("count", 0)
        for number in range(40):
            with losing_reply(number) as replies:
                keep.store.modify("count", lambda count: count + 1)
                chat.add_messages([number])
            assert keep.store.get("count") == number + 1
            assert chat.list_messages() == list(range(number + 1))
            if not any(replies):
                break
