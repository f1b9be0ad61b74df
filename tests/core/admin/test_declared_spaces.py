"""Spaces that a plugin declares while a process without it has the store open."""

from contextlib import closing

import pytest

import statekeep
from statekeep import ConfigError, CorruptDataError, DumpRecord, NewerDataError
from statekeep._storage.checksum import seal, seed_of
from statekeep._storage.journal import Body, Journal
from statekeep.backend import ANY, connect, scan_all
from support.command import run
from support.stores import damage

SPACES = {
    "notes": [],
    "tags": ["unheard"],
    "traces": ["log"],
    "vectors": ["derived"],
}
BODIES = [Body(b"any header", b"any payload"), Body(b"", b"more")]


def write_as_later_release(uri):
    with statekeep.open(uri) as later:
        engine = later._engine
        engine.marker.update(**{f"space:{name}": traits for name, traits in SPACES.items()})
        for place in (later._namespace, later._namespace.child("acme")):
            place.ensure_listed()
            for space, name in (("notes", "74"), ("tags", "74"), ("tags", "75"), ("vectors", "ff")):
                key = place.prefix(space) + name
                row = bytes(8) + b"\xc1 no MessagePack " + key.encode()[:7]
                engine.store.put(key, seal(seed_of(key), row), ANY)
            Journal(place.prefix("traces") + "74", engine.logs).append(BODIES)


def held(uri):
    """The content of each key in those spaces."""
    with closing(connect(uri)) as link:
        found = {key: link.store.get(key).data for key in scan_all(link.store)}
        for key in scan_all(link.checkpointer, "traces"):
            (journal := Journal(key, link.checkpointer)).refresh(10)
            found[key] = [body for _, body in journal.forward(0, journal.length)]
    return {key: found[key] for key in found if key.startswith(tuple(SPACES))}


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as keep:
        write_as_later_release(memory_uri)
        yield keep


def test_an_erase_empties_them(keep, memory_uri):
    keep.namespace("acme").erase()
    assert set(held(memory_uri)) == {"notes/74", "tags/74", "tags/75", "traces/74", "vectors/ff"}
    keep.erase(everything=True)
    assert held(memory_uri) == {}


def by_backup(source, target, path):
    source.export_file(path)
    target.import_file(path)


def by_json(source, target, _):
    target.restore(DumpRecord.model_validate_json(r.model_dump_json()) for r in source.dump())


def by_copy(source, target, _):
    assert source.copy_to(target).is_complete


@pytest.mark.parametrize("move", [by_copy, by_json, by_backup])
def test_all_but_derived_ones_are_copied_and_declared(keep, memory_uri, file_uri, tmp_path, move):
    with statekeep.open(file_uri, sync=False) as target:
        for _ in range(2):
            move(keep, target, tmp_path / "backup")
    expected = {key: data for key, data in held(memory_uri).items() if "vectors" not in key}
    assert (held(file_uri), len(expected)) == (expected, 8)
    with statekeep.open(file_uri) as target:
        assert list(target.dump()) == list(keep.dump())
        assert target.verify() == []


def test_another_declaration_in_the_destination_is_refused(keep):
    with statekeep.open("memory://") as target:
        target._engine.marker.update(**{"space:notes": ["log"]})
        with pytest.raises(ConfigError, match="'notes' in another way"):
            keep.copy_to(target)


@pytest.mark.parametrize("kind", ["meta", "cards", "a/b", "n" * 25])
def test_a_dump_cannot_declare_what_is_no_new_space(keep, kind):
    with pytest.raises(CorruptDataError, match="cannot be one"):
        keep.restore([DumpRecord(format=2, kind=kind, traits=(), namespace=(), name="x")])


def test_a_declaration_that_is_not_understood_stops_an_erase(keep):
    keep._engine.marker.update(**{"space:odd": {"log": True}})
    with pytest.raises(NewerDataError, match="'odd'"):
        keep.namespace("acme").erase()
    assert keep.namespaces() == ["acme"]


def test_damage_in_them_is_reported_and_set_aside(file_uri, tmp_path):
    write_as_later_release(file_uri)
    damage(tmp_path, b"notes/7")
    assert "notes entry 't'" in run("verify", "--uri", file_uri, status=1).out
    with statekeep.open(file_uri) as keep:
        [found] = keep.verify(repair=True)
        assert (found.repaired, bool(found.set_aside), keep.verify()) == (True, True, [])


def test_a_sweep_frees_only_the_unused_segments_of_a_declared_log(s3_uri):
    with statekeep.open(s3_uri) as keep, statekeep.open(s3_uri) as later:
        engine = later._engine
        engine.marker.update(**{"space:traces": ["log"]})
        engine.logs.append("traces/74", [bytes(100_000)] * 3, None)
        [used] = scan_all(engine.store, "segments/")
        engine.store.put(used[:-16] + "0" * 16, b"a crashed writer's", None)
        keep.sweep()
        assert list(scan_all(engine.store, "segments/")) == [used]
