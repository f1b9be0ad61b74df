"""Nothing that the first release cannot read gets into a format-1 store, or its backup."""

from fractions import Fraction

import pytest
from ormsgpack import packb, unpackb

import statekeep
from statekeep import ConfigError, ConflictError, NewerDataError
from support.formats import as_format_1
from support.released import run_script
from support.stores import contents, fill

THIRD = Fraction(1, 3)
NEWER = {
    "a key": lambda keep: keep.store.set("k", THIRD),
    "a message": lambda keep: keep.conversation("t").add_messages([THIRD]),
    "its metadata": lambda keep: keep.conversation("t").add_messages([1], metadata={"a": THIRD}),
    "a state": lambda keep: [keep.checkpointer.save_state("t", state) for state in (THIRD, 1)],
    "an attachment": lambda keep: keep.checkpointer.save_state("t", 1, attachments={"a": THIRD}),
    "a thread's info": lambda keep: keep.checkpointer.update_thread("t", metadata={"a": THIRD}),
    "an owner": lambda keep: keep.checkpointer.update_thread("t", owner="u1"),
}


@pytest.fixture
def new():
    with statekeep.open("memory://") as keep:
        yield keep


@pytest.fixture
def old(memory_uri):
    with statekeep.open(as_format_1(memory_uri)) as keep:
        yield keep


@pytest.mark.parametrize("what", NEWER)
def test_what_needs_format_2_is_refused(new, old, tmp_path, what):
    NEWER[what](new)
    new.export_file(tmp_path / "backup")
    for move in (
        lambda: new.copy_to(old),
        lambda: old.restore(new.dump()),
        lambda: old.import_file(tmp_path / "backup"),
    ):
        with pytest.raises(ConfigError, match=r"'[kt]' holds .*statekeep upgrade"):
            move()
    assert list(old.dump()) == []
    old._engine.marker.update()
    assert new.copy_to(old).written == 1


def test_a_headers_optional_fields_stay_out(new, old):
    new.checkpointer.save_state("t", 1)
    [record] = new.dump()
    [(header, payload)] = unpackb(record.data)
    fields = [field for field in unpackb(header) if type(field) is not dict]
    later = record.model_copy(update={"data": packb([[packb([*fields, {"a": 1}]), payload]])})
    assert [old.restore([later]) for _ in range(2)] == [1, 0]
    assert [unpackb(stored.data) for stored in old.dump()] == [[[packb(fields), payload]]]


def test_a_refused_import_writes_nothing(new, old, tmp_path):
    fill(new)
    NEWER["a key"](new.namespace("zulu"))
    new.export_file(tmp_path / "backup")
    with pytest.raises(ConfigError, match="statekeep upgrade"):
        old.import_file(tmp_path / "backup")
    assert list(old.dump()) == []


@pytest.mark.parametrize("what", ["a message", "its metadata"])
def test_a_serialized_conversation_is_refused_too(new, old, what):
    NEWER[what](new)
    state = new.conversation("t").serialize()
    with pytest.raises(ConfigError, match="statekeep upgrade"):
        old.conversation("t").update_from_state(state)
    new.conversation("other").update_from_state(state)
    assert (len(old.conversation("t")), len(new.conversation("other"))) == (0, 1)


def test_the_release_reads_a_copy_and_its_backup_and_refuses_format_2s(
    new, sqlite_uri, tmp_path, released_python
):
    fill(new)
    new.export_file(tmp_path / "2")
    with statekeep.open(as_format_1(sqlite_uri)) as old:
        assert new.copy_to(old).is_complete
        assert new.copy_to(old).written == 0
        assert contents(old) == contents(new)
        old.export_file(tmp_path / "1")
    script = """
import statekeep, sys
from support.stores import contents
keep, other = statekeep.open(sys.argv[1]), statekeep.open("memory://")
assert keep.verify() == []
other.import_file("1")
assert contents(other) == contents(keep)
try:
    other.import_file("2")
except statekeep.ConfigError as error:
    print(error)
"""
    assert "backup has format '2'" in run_script(released_python, script, sqlite_uri, cwd=tmp_path)


def test_a_later_backup_format_is_newer_data(new, tmp_path):
    (tmp_path / "backup").write_bytes(b"statekeep backup 3\n")
    with pytest.raises(NewerDataError, match=r"format '3'.*Upgrade"):
        new.import_file(tmp_path / "backup")


def test_a_dump_that_an_upgrade_overtakes_does_not_pass_for_format_1(old):
    old.store["k"] = 1
    records = old.dump()
    assert next(records).format == 1
    old._engine.marker.update()
    with pytest.raises(ConflictError, match="upgraded"):
        next(records)
