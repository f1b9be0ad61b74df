"""What passes its checksum and is not understood is a newer release's, and is left alone."""

from contextlib import closing

import pytest
from ormsgpack import packb, unpackb

import statekeep
from statekeep import NewerDataError
from statekeep._runtime.cache import Cache
from statekeep._storage.checksum import seal, seed_of
from statekeep._storage.journal import Body, Journal
from statekeep._storage.log_on_store import LogOverStore
from statekeep.backend import ANY, connect, scan_all

NAME = b"t".hex()


def change_last_record(backends, space, change):
    journal = Journal(f"{space}/{NAME}", backends.checkpointer)
    journal.refresh(100)
    *bodies, last = (body for _, body in journal.forward(0, journal.length))
    fields, payload = change(unpackb(last.header), last.payload)
    journal.rewrite([*bodies, Body(packb(fields), payload)])


def put_row(backends, space, payload):
    key = f"{space}/{NAME}"
    backends.store.put(key, seal(seed_of(key), bytes(8) + payload), ANY)


def stored(backends):
    logs, store = backends.checkpointer, backends.store
    return [logs.read(key, 0, None) for key in scan_all(logs)], store.get_many([*scan_all(store)])


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri, cache_bytes=0) as keep:
        for step in range(3):
            keep.checkpointer.save_state("t", step)
            keep.conversation("t").add_messages([step])
        yield keep


@pytest.fixture
def backends(memory_uri, keep):
    return connect(memory_uri)


def assert_left_alone(keep, backends, read):
    before = stored(backends)
    with pytest.raises(NewerDataError, match=r"'t'.* newer release.*Upgrade"):
        read()
    [found] = keep.verify(repair=True)
    assert (found.name, found.is_newer, found.repaired) == ("t", True, False)
    keep.sweep()
    assert stored(backends) == before


CHANGES = {
    "an unknown kind": lambda fields, payload: ([7, *fields[1:]], payload),
    "one more field": lambda fields, payload: ([*fields, 1], payload),
    "another header": lambda fields, payload: ({"fields": fields}, payload),
}
READS = {
    "states": lambda keep: keep.checkpointer.load_state("t"),
    "messages": lambda keep: keep.conversation("t").list_messages(),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("space", READS)
def test_a_record(keep, backends, space, change):
    change_last_record(backends, space, CHANGES[change])
    assert_left_alone(keep, backends, lambda: READS[space](keep))
    before = stored(backends)
    keep.prune(keep_last=1 if space == "states" else None)
    assert stored(backends) == before


@pytest.mark.parametrize("space", READS)
def test_a_last_map_in_a_header_may_be_skipped(keep, backends, space):
    expected = READS[space](keep)
    change_last_record(backends, space, lambda fields, payload: ([*fields, {"a": 1}], payload))
    assert READS[space](keep) == expected


def test_a_thread_with_one_more_field(keep, backends):
    info = {"name": None, "metadata": {}, "updated_at": None, "colour": "red"}
    put_row(backends, "threads", packb(info))
    assert_left_alone(keep, backends, lambda: keep.checkpointer.get_thread("t"))


@pytest.mark.parametrize("space", READS)
def test_a_damaged_log_is_not_repaired_at_the_cost_of_its_newer_records(keep, backends, space):
    change_last_record(backends, space, CHANGES["an unknown kind"])
    key = f"{space}/{NAME}"
    records, _, version = backends.checkpointer.read(key, 0, None)
    backends.checkpointer.rewrite(key, [records[0][:-1] + b"?", *records[1:]], version)
    before = stored(backends)
    [found] = keep.verify(repair=True)
    assert not found.repaired
    assert stored(backends) == before


def test_a_sweep_leaves_the_segments_of_an_unknown_space_and_of_an_unknown_head(s3_uri):
    records = [bytes([n]) * 100_000 for n in range(4)]
    with statekeep.open(s3_uri) as keep, closing(connect(s3_uri)) as backends:
        store, logs = backends.store, LogOverStore(backends.store, lambda: Cache(0))
        for key in ("future/74", "states/74"):
            logs.append(key, records, None)
        head = [*unpackb(store.get(key).data[8:]), "more"]
        store.put(key, seal(seed_of(key), packb(head)), ANY)
        segments = store.scan("segments/", "", 100)
        keep.sweep()
        assert store.scan("segments/", "", 100) == segments != []
        assert logs.read("future/74", 0, None).records == records
        with pytest.raises(NewerDataError):
            keep.checkpointer.load_state("t")
