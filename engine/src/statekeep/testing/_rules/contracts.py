"""The two backend contracts, called directly."""

import threading
from functools import partial
from itertools import product

import pytest

from statekeep.backend import (
    ANY,
    CheckpointerBackend,
    ConflictError,
    Item,
    StoreBackend,
    scan_all,
)
from statekeep.testing._rules.base import Rules, at_once, contents, unless_conflict
from statekeep.testing._rules.samples import noise

KEY = "keys/a"
LOG = "states/a"
# Around the places where paths are cut and where indexes stop, and up to the longest key.
KEYS = sorted(
    [
        *("keys/0", "keys/9", "keys/a", "keys/a0", "keys/aa", "keys/ab", "keys/z", "keys0/a"),
        *(f"keys/{'b' * n}{end}" for n in (199, 200, 400, 600, 799) for end in ("", "0", "z")),
        f"{'keys':z<64}/{'z' * 800}",
    ]
)


def _records(logs: CheckpointerBackend, start: int = 0, stop: int | None = None) -> list[bytes]:
    found = logs.read(LOG, start, stop)
    assert found is not None
    return list(found.records)


def _check_scans(backend: StoreBackend | CheckpointerBackend) -> None:
    prefixes = ["k", "keys/", "keys/a", "keys0", "keys/" + "b" * 200, "keys/" + "b" * 600, "x"]
    for prefix in prefixes:
        assert backend.scan(prefix, "", 100) == [key for key in KEYS if key.startswith(prefix)]
    for after in ["a", "keys", "keys/", "keys/a1", *KEYS, "keyz"]:
        assert backend.scan("k", after, 3) == [key for key in KEYS if key > after][:3]
    assert [key for key in backend.scan("", "", 100) if key.startswith("k")] == KEYS


class ContractRules(Rules):
    def test_get_returns_what_was_put(self, store: StoreBackend) -> None:
        """get gives exactly the bytes and the version of the last put, or None."""
        assert store.get(KEY) is None
        for data in (b"", b"x", bytes(range(256)), noise(3_000_000), *(bytes(n) for n in (10, 11))):
            version = store.put(KEY, data, ANY)
            assert isinstance(version, str)
            assert version
            assert store.get(KEY) == Item(data, version)

    def test_put_honours_its_condition(self, store: StoreBackend) -> None:
        """A put whose if_version does not hold raises ConflictError and changes nothing."""
        first = store.put(KEY, b"1", None)
        second = store.put(KEY, b"2", first)
        for stale in (None, first, "nonsense", "", "\x00\u00e9'"):
            with pytest.raises(ConflictError):
                store.put(KEY, b"3", stale)
        with pytest.raises(ConflictError):
            store.put("keys/missing", b"3", second)
        assert store.get_many([KEY, "keys/missing"]) == [Item(b"2", second), None]

    def test_delete_honours_its_condition(self, store: StoreBackend) -> None:
        """delete checks if_version as put does, and says whether the key was there."""
        first = store.put(KEY, b"1", None)
        second = store.put(KEY, b"2", first)
        for stale in (None, first):
            with pytest.raises(ConflictError):
                store.delete(KEY, stale)
        assert store.delete(KEY, second) is True
        assert (store.get(KEY), store.scan("keys/", "", 10)) == (None, [])
        assert (store.delete(KEY, ANY), store.delete(KEY, None)) == (False, False)
        with pytest.raises(ConflictError):
            store.delete(KEY, second)

    def test_versions_never_recur(self, store: StoreBackend) -> None:
        """A key never has the same version twice, even for equal bytes or after a delete."""
        versions = []
        for _ in range(3):
            versions += [store.put(KEY, data, ANY) for data in (b"a", b"b", b"a")]
            store.delete(KEY, ANY)
        assert len(set(versions)) == len(versions)
        with pytest.raises(ConflictError):
            store.put(KEY, b"late", versions[-1])

    def test_conditional_put_is_atomic(self, store: StoreBackend) -> None:
        """Of several puts that expect the same version at once, exactly one succeeds."""
        for round_number in range(8):
            key, version = f"keys/{round_number}", None
            for _ in range(2):
                put = partial(unless_conflict, store.put, key, if_version=version)
                results = at_once(*(partial(put, data=bytes([n])) for n in range(6)))
                winners = [Item(bytes([n]), won) for n, won in enumerate(results) if won]
                assert winners == [store.get(key)]
                version = winners[0].version

    def test_scan_is_sorted_and_paged(self, store: StoreBackend) -> None:
        """scan gives the first keys after `after` that start with `prefix`, in ASCII order."""
        for key in [*KEYS[::2], *KEYS[1::2]]:
            store.put(key, key.encode(), None)
        _check_scans(store)
        assert [item and item.data.decode() for item in store.get_many(KEYS)] == KEYS

    def test_scan_is_complete(self, store: StoreBackend) -> None:
        """scan returns fewer than `limit` keys only when there are no more."""
        keys = [f"keys/{n:04}" for n in range(1003)]
        store.put_many(dict.fromkeys(keys, b"x"), None)
        for deleted in (keys.pop(0), keys.pop(1)):
            store.delete(deleted, ANY)
        assert store.scan("keys/", "", 2000) == keys
        assert list(scan_all(store, "keys/", page=2)) == keys
        store.discard(keys)
        assert store.scan("keys/", "", 10) == []

    def test_put_many_honours_its_condition(self, store: StoreBackend) -> None:
        """put_many with None refuses a key that exists, and with ANY replaces it."""
        store.put(KEY, b"old", None)
        with pytest.raises(ConflictError):
            store.put_many({KEY: b"new"}, None)
        assert [item and item.data for item in store.get_many([KEY])] == [b"old"]
        store.put_many({KEY: b"new", "keys/b": b"b"}, ANY)
        found = store.get_many(["keys/b", "keys/c", KEY, KEY])
        assert [item and item.data for item in found] == [b"b", None, b"new", b"new"]

    def test_peek_many_gives_the_start_and_the_size(self, store: StoreBackend) -> None:
        """peek_many gives the first `width` bytes of each value, its size and version, or None."""
        values = {f"keys/{size}": noise(size, size) for size in (0, 1, 15, 16, 17, 70_000)}
        store.put_many({**values, KEY: b"deleted"}, None)
        store.delete(KEY, ANY)
        keys = [KEY, *values, "keys/missing", "keys/1"]
        items = store.get_many(keys)
        for width in (1, 16, 100_000):
            excerpts = {key: (data[:width], len(data)) for key, data in values.items()}
            found = store.peek_many(keys, width)
            assert [each and each[:2] for each in found] == [excerpts.get(key) for key in keys]
            for each, item in zip(found, items, strict=True):
                assert not each or each.version in ("", item and item.version)
        assert store.peek_many([], 16) == []

    def test_discard_removes_only_its_keys(self, store: StoreBackend) -> None:
        """discard removes the keys that it is given, and passes over those that are missing."""
        store.put_many({KEY: b"a", "keys/a0": b"a0", "keys/b": b"b"}, None)
        store.discard([])
        store.discard(["keys/missing", KEY, "keys/b"])
        assert contents(store, "keys/") == {"keys/a0": b"a0"}
        assert store.get_many([KEY, "keys/b"]) == [None, None]

    def test_log_reads_any_slice(self, logs: CheckpointerBackend) -> None:
        """read gives records[start:stop] as Python would, with the log's length and version."""
        assert logs.read(LOG, 0, None) is None
        records = [b"", *(noise(size, size) for size in (1, 300, 70_000, 900_000, 5, 60_000, 9))]
        version = None
        for batch in (records[:1], records[1:5], records[5:]):
            version = logs.append(LOG, batch, version)
        for start in (0, 1, 4, 7, 8, 20, -1, -4, -20):
            for stop in (None, 0, 2, 5, 20, -1):
                found = logs.read(LOG, start, stop)
                assert found is not None
                assert list(found.records) == records[start:stop], (start, stop)
                assert (found.length, found.version) == (len(records), version)

    def test_read_many_agrees_with_read(self, logs: CheckpointerBackend) -> None:
        """read_many gives what read gives, within `limit` bytes a log, or leaves the log out."""
        sizes = {"states/a": [5], "states/b": [0, 300, 7] * 4, "states/c": [9, 200_000, 3]}
        for key, wanted in sizes.items():
            logs.append(key, [noise(size, size + n) for n, size in enumerate(wanted)], None)
        for start, width in product((0, 2, 20, -1, -20), (None, 8)):
            found = logs.read_many([*sizes, "states/missing"], start, 10_000, width)
            assert found.keys() <= sizes.keys()
            for key, (records, length, version) in found.items():
                whole = logs.read(key, start, None)
                assert whole is not None
                assert (length, version) == (whole.length, whole.version)
                assert sum(len(record.data) for record in records) <= 10_000
                for (data, size, _), record in zip(records, whole.records, strict=True):
                    assert size == len(record)
                    assert data in (record, record[:width])
        assert logs.read_many([], 0, 10_000, None) == {}

    def test_log_writes_honour_their_condition(self, logs: CheckpointerBackend) -> None:
        """A stale append, rewrite or delete raises ConflictError and applies no part of itself."""
        first = logs.append(LOG, [b"1"], None)
        second = logs.append(LOG, [b"2"], first)
        for stale in (None, first, "nonsense"):
            for write in (logs.append, logs.rewrite):
                with pytest.raises(ConflictError):
                    write(LOG, [b"x", b"y"], stale)
            with pytest.raises(ConflictError):
                logs.delete(LOG, stale)
        assert _records(logs) == [b"1", b"2"]
        third = logs.rewrite(LOG, [b"3"], second)
        assert _records(logs) == [b"3"]
        assert (logs.delete(LOG, third), logs.delete(LOG, ANY)) == (True, False)
        for write in (logs.append, logs.rewrite):
            with pytest.raises(ConflictError):
                write(LOG, [b"late"], third)
        assert (logs.read(LOG, 0, None), logs.scan("states/", "", 10)) == (None, [])

    def test_log_versions_never_recur(self, logs: CheckpointerBackend) -> None:
        """A log never has the same version twice, even after a rewrite or a delete."""
        versions = []
        for _ in range(2):
            versions.append(logs.rewrite(LOG, [b"a"], None))
            for write in (logs.append, logs.rewrite, logs.append):
                versions.append(write(LOG, [b"a"], versions[-1]))
            assert _records(logs) == [b"a", b"a"]
            logs.delete(LOG, ANY)
        assert len(set(versions)) == len(versions)

    def test_log_append_is_atomic(self, logs: CheckpointerBackend) -> None:
        """Of several writes that expect the same version of a log, exactly one succeeds."""
        version = None
        for _ in range(10):
            writes = (logs.append, logs.append, logs.append, logs.rewrite)
            results = at_once(
                *(
                    partial(unless_conflict, write, LOG, [bytes([n])] * 2, version)
                    for n, write in enumerate(writes)
                )
            )
            winners = [(n, won) for n, won in enumerate(results) if won]
            assert len(winners) == 1
            winner, version = winners[0]
            assert _records(logs, -2) == [bytes([winner])] * 2

    def test_log_batch_is_all_or_nothing(self, logs: CheckpointerBackend) -> None:
        """A reader sees all the records of an append or a rewrite, or none of them."""
        done = threading.Event()

        def write() -> None:
            try:
                version = None
                for number in range(30):
                    call = logs.rewrite if number % 5 == 4 else logs.append
                    version = call(LOG, [bytes([number]) * 500] * 7, version)
            finally:
                done.set()

        def read() -> None:
            while not done.is_set():
                if found := logs.read(LOG, 0, None):
                    assert len(found.records) == found.length == 7 * len(set(found.records))

        at_once(write, read)
        assert _records(logs) == [bytes([29]) * 500] * 7

    def test_log_scan_is_sorted_and_paged(self, logs: CheckpointerBackend) -> None:
        """Logs are listed by the same rules as keys."""
        for key in reversed(KEYS):
            logs.append(key, [b"x"], None)
        _check_scans(logs)
