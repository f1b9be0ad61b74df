import asyncio
import io
import os
import time

import pytest

import statekeep
from statekeep import CorruptDataError
from support.command import run, run_json
from support.stores import contents, damage, fill, fill_with_odd_names

GOLDEN = (
    "3900000000000000000000002ea16fd7feff47e785a6666f726d617401a46b696e64aa6e616d65737061636573"
    "a96e616d657370616365d40190a46e616d65a16eaa657870697265735f6174c036000000060000000000000095"
    "2651e266c7eba885a6666f726d617401a46b696e64a46b657973a96e616d657370616365c7030191a16ea46e61"
    "6d65a16baa657870697265735f6174c0d6019201a161000000000000000000000000d8d13f8b2da6c9ad"
)


@pytest.fixture
def backup(keep, tmp_path):
    fill(keep)
    run("export", tmp_path / "backup")
    return tmp_path / "backup"


def test_a_backup_restores_everything_once(keep, tmp_path):
    fill(keep)
    fill_with_odd_names(keep)
    written = asyncio.run(keep.aexport_file(tmp_path / "backup")).written
    other = statekeep.open("memory://")
    assert asyncio.run(other.aimport_file(tmp_path / "backup")).written == written
    again = other.import_file(tmp_path / "backup")
    assert (again.written, again.present) == (0, written)
    assert contents(other) == contents(keep)


def test_every_cut_and_every_changed_byte_is_refused_before_a_write(tmp_path):
    small, other, file = statekeep.open("memory://"), statekeep.open("memory://"), io.BytesIO()
    small.store["k"] = 1
    small.conversation("t").add_messages(["hi"])
    small.export_file(file)
    data, path = file.getvalue(), tmp_path / "backup"
    for at in range(1, len(data)):
        path.write_bytes(data[:at])
        with pytest.raises(CorruptDataError, match="cut short"):
            other.import_file(path)
        path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        with pytest.raises(statekeep.StatekeepError):
            other.import_file(path)
    assert list(other.dump()) == []


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda data: data.replace(b"backup 2\n", b"backup 12\n"), "has format '12'"),
        (lambda data: data + data, "goes on after its end mark"),
        (lambda data: data[:-20], "cut short"),
        (lambda data: data.replace(b"\n", b"\r\n"), "took it for text"),
        (lambda data: data.decode("cp437").encode("utf-16"), "took it for text"),
    ],
)
def test_a_bad_backup_does_not_even_create_the_store(backup, tmp_path, change, problem):
    backup.write_bytes(change(backup.read_bytes()))
    assert problem in run("import", backup, "--uri", tmp_path / "b", status=1).err
    assert problem in run("import", backup, "--dry-run", status=1).err
    assert not (tmp_path / "b").exists()


def test_format_1_stays_readable(tmp_path):
    (tmp_path / "backup").write_bytes(b"statekeep backup 1\n" + bytes.fromhex(GOLDEN))
    other = statekeep.open("memory://")
    other.import_file(tmp_path / "backup")
    assert other.namespace("n").store["k"] == (1, "a")


def test_keys_that_have_expired_since_stay_out(backup, monkeypatch):
    later = time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: later)
    other = statekeep.open("memory://")
    assert other.import_file(backup).written == 7
    assert list(other.store) == ["order"]


def test_damage_does_not_replace_a_good_backup(keep, folder, backup):
    good, expected = backup.read_bytes(), contents(keep)
    damage(folder, b"Hello")
    assert "'trip' is damaged" in run("export", backup, status=1).err
    assert backup.read_bytes() == good
    assert sorted(path.name for path in backup.parent.iterdir()) == ["backup", "kept"]
    report = run_json("export", backup.with_name("rest"), "--skip-damaged", status=1)
    assert (report["written"], len(report["damaged"])) == (7, 1)
    assert "In the destination" in run("import", backup, status=1).err
    run("import", backup, "--overwrite")
    assert contents(keep) == expected


def test_dump_gives_the_rest_before_it_raises(keep, folder):
    keep.store.set_many({"a": "spoiled", "b": "sound"})
    damage(folder, b"spoiled")
    records = keep.dump()
    assert next(records).name == "b"
    with pytest.raises(CorruptDataError, match="'a' is damaged"):
        next(records)


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions")
def test_only_its_owner_reads_a_backup(backup):
    assert backup.stat().st_mode & 0o077 == 0


def test_a_later_backup_format_is_newer_data(tmp_path):
    (tmp_path / "backup").write_bytes(b"statekeep backup 3\n")
    with pytest.raises(statekeep.NewerDataError, match=r"format '3'.*Upgrade"):
        statekeep.open("memory://").import_file(tmp_path / "backup")
