"""Calls that do not return a value do not read it, and still never take damage for absence."""

import tracemalloc
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import statekeep
from statekeep import ConflictError, CorruptDataError
from statekeep._storage import rows
from statekeep.backend import ANY
from statekeep.testing import Clock
from statekeep.testing._rules.samples import noise

SIZE = 2_000_000
IO = Path("/proc/self/io")


def read_from_files():
    return int(IO.read_text().split()[1]) if IO.exists() else 0


@contextmanager
def reading_no_value(size, *, files=True):
    """Whatever the backend, a value that is read takes memory here or comes from a file."""
    before = read_from_files()
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size / 2
    assert not files or read_from_files() - before < size / 2


def test_listing_counting_and_removing_read_no_value(uri):
    def fill(keep, value):
        keep.store.set_many({"a": value, "b": value, "c": value})
        keep.store.set_many({"brief": value, "short": value}, ttl=60)
        keep.conversation("t").add_messages([value])
        keep.checkpointer.save_state("t", value)
        return keep.store.entry("b").version

    def look(keep):
        store = keep.store
        assert (list(store.keys()), len(store), store.count("b")) == (["a", "b", "c"], 3, 1)
        assert (store.has("a"), "brief" in store, "missing" in store) == (True, False, False)
        with pytest.raises(ConflictError):
            store.delete("b", if_version="stale")

    def remove(keep, version):
        assert keep.store.delete("a")
        assert keep.store.delete("b", if_version=version)
        assert not keep.store.delete("short")
        keep.checkpointer.delete_thread("t")
        assert keep.prune(dry_run=True).expired_keys == keep.sweep() == 1
        keep.erase(everything=True)

    # Azure's client takes 3 MB for itself.
    size = 5 * SIZE if uri.startswith("az:") else SIZE
    # So that what is imported on first use is not counted.
    with Clock() as clock, statekeep.open("memory://") as keep:
        version = fill(keep, b"")
        clock.advance(61)
        remove(keep, version)
    with Clock() as clock, statekeep.open(uri) as keep:
        version = fill(keep, noise(size))
        clock.advance(61)
    with Clock(clock.now()), statekeep.open(uri) as keep:
        with reading_no_value(size):
            look(keep)
        # SQLite reads each page that it frees, to overwrite it.
        with reading_no_value(size, files="sqlite" not in uri):
            remove(keep, version)
        assert len(keep.store) == 0


def stored(keep):
    key = keep._namespace.key("keys", "k")
    return key, keep._engine.store.get(key).data


@pytest.mark.parametrize("size", [10, 1000, 50_000])
@pytest.mark.parametrize("ttl", [None, 60])
def test_damage_to_the_start_of_a_row_never_reads_as_absent(size, ttl):
    with statekeep.open("memory://") as keep:
        keep.store.set("k", noise(size), ttl=ttl)
        key, sound = stored(keep)
        for bit in range(8 * 26):
            damaged = bytearray(sound)
            damaged[bit // 8] ^= 1 << bit % 8
            keep._engine.store.put(key, bytes(damaged), ANY)
            for look in (lambda: "k" in keep.store, lambda: len(keep.store)):
                with suppress(CorruptDataError):
                    assert look()
            assert rows.Rows(keep._namespace, "keys").sweep() == 0
        assert keep.store.delete("k")


def test_a_large_row_without_a_checksum_of_its_expiry_still_expires(monkeypatch):
    with Clock() as clock, statekeep.open("memory://") as keep:
        with monkeypatch.context() as earlier_release:
            earlier_release.setattr(rows, "_expiry_check", lambda *_: b"")
            keep.store.set("k", noise(50_000), ttl=60)
        assert (keep.store["k"], len(keep.store)) == (noise(50_000), 1)
        clock.advance(61)
        assert ("k" in keep.store, len(keep.store), keep.sweep()) == (False, 0, 1)
