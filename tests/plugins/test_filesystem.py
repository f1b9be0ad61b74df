"""What is a folder's own: wrong paths, others' files, and what reaches the disk."""

import os
import shutil
import stat

import pytest

import statekeep
from statekeep import BackendError, ConfigError, NotFoundError

STRAYS = [
    "README",
    "lost+found/#12",
    ".git/objects/61.value",
    ".locks/editor.tmp",
    "keys/.DS_Store",
    "keys/61.value~",
    "keys/6B.value",
    "keys/6.value",
    "keys/zz.value",
    "keys/ff.value",
    "keys/61 (copy).value",
    "keys/backup/61.value",
    "keys/" + "/".join(["61" * 100] * 5) + ".value",
    "keys/no-suffix",
    "messages/Thumbs.db",
    "states/notes.log",
    "logs/server.log",
    "segments/notes.value",
    "turns/notes.value",
]


def test_stray_files_are_neither_listed_nor_removed(tmp_path):
    for name in STRAYS:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("stray")
    with statekeep.open(tmp_path) as keep:
        keep.store.set("k", 1)
        keep.checkpointer.save_state("t", 1)
        assert list(keep.store) == ["k"]
        assert keep.checkpointer.list_threads() == ["t"]
        assert keep.verify() == []
        assert len(list(keep.dump())) == 2
        keep.sweep()
        keep.erase(everything=True)
        assert list(keep.dump()) == []
    assert [name for name in STRAYS if not (tmp_path / name).exists()] == []


def test_a_file_is_not_a_folder(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(ConfigError, match="is a file"):
        statekeep.open(tmp_path / "file")
    with pytest.raises(BackendError, match=r"Not a directory.*file"):
        statekeep.open(tmp_path / "file" / "below")
    assert (tmp_path / "file").read_text() == "mine"


def test_without_create_nothing_is_made(tmp_path):
    for folder in (tmp_path, tmp_path / "missing"):
        with pytest.raises(NotFoundError, match="There is no statekeep store"):
            statekeep.open(folder, create=False)
    assert list(tmp_path.iterdir()) == []


def test_a_link_to_nowhere_is_an_error(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "unmounted")
    with pytest.raises(BackendError, match="link"):
        statekeep.open(tmp_path / "link")
    assert not (tmp_path / "unmounted").exists()


@pytest.mark.parametrize("obstacle", ["keys/6b.value/", "keys"])
def test_something_in_the_way_of_a_key_is_an_error_that_names_it(tmp_path, obstacle):
    path = tmp_path / obstacle
    path.mkdir(parents=True) if obstacle.endswith("/") else path.touch()
    with statekeep.open(tmp_path) as keep:
        for call in (lambda: keep.store.get("k"), lambda: keep.store.set("k", 1)):
            with pytest.raises(BackendError, match="keys/6b"):
                call()


def assert_calls_fail(keep, words):
    for call in (
        lambda: keep.conversation("t").add_messages(["new"]),
        keep.conversation("t").list_messages,
        keep.checkpointer.list_threads,
        lambda: keep.store.get("k"),
        lambda: keep.store.set("k", 1),
    ):
        with pytest.raises(BackendError, match=words):
            call()


def test_a_folder_that_was_removed_while_open_does_not_read_as_empty(tmp_path):
    with statekeep.open(tmp_path / "store") as keep:
        keep.conversation("t").add_messages(["old"])
        shutil.rmtree(tmp_path / "store")
        assert_calls_fail(keep, "No such file or directory")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("refill", [lambda _: None, lambda root: statekeep.open(root).close()])
def test_a_folder_that_was_emptied_or_replaced_while_open_is_refused(tmp_path, refill):
    with statekeep.open(tmp_path) as keep:
        keep.conversation("t").add_messages(["old"])
        # As `rm -r *` does, which leaves the folder itself and its locks.
        for path in tmp_path.glob("[!.]*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        refill(tmp_path)
        before = set(tmp_path.rglob("*"))
        assert_calls_fail(keep, "removed or replaced")
        assert set(tmp_path.rglob("*")) == before


def test_another_stores_content_is_not_read_as_this_ones(tmp_path):
    with statekeep.open(tmp_path / "other") as other:
        other.store["k"] = "other"
        other.conversation("t").add_messages(["other"])
    with statekeep.open(tmp_path / "store") as keep:
        shutil.rmtree(tmp_path / "store")
        (tmp_path / "other").rename(tmp_path / "store")
        assert_calls_fail(keep, "removed or replaced")


def test_a_copy_of_the_same_store_may_take_its_place(tmp_path):
    with statekeep.open(tmp_path / "store") as keep:
        keep.conversation("t").add_messages([1])
        shutil.copytree(tmp_path / "store", tmp_path / "backup")
        keep.conversation("t").add_messages([2])
        shutil.rmtree(tmp_path / "store")
        (tmp_path / "backup").rename(tmp_path / "store")
        keep.conversation("t").add_messages([3])
        assert keep.conversation("t").list_messages() == [1, 3]


def test_no_name_reaches_outside_or_depends_on_case(tmp_path):
    names = [
        "../../outside",
        "/absolute",
        "CON",
        "con",
        "a\\b",
        ".",
        "\0",
        "é",
        "e\u0301",
        "é" * 200,
    ]
    with statekeep.open(tmp_path / "store") as keep:
        keep.store.set_many({name: name for name in names})
        assert dict(keep.store.items()) == {name: name for name in names}
        paths = [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")]
        assert all(path.startswith("store") and path.isascii() and path.islower() for path in paths)
        keep.erase(everything=True)
    assert list((tmp_path / "store" / "keys").iterdir()) == []


@pytest.fixture
def events(monkeypatch):
    """The syncs and renames that are made, in order."""
    seen = []

    def spy(name, describe):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *args: (seen.append(describe(*args)), real(*args))[1])

    for name in ("fsync", "fdatasync"):
        spy(name, lambda fd: "sync folder" if stat.S_ISDIR(os.fstat(fd).st_mode) else "sync file")
    spy("replace", lambda *_: "rename")
    return seen


@pytest.mark.skipif(not hasattr(os, "fdatasync"), reason="macOS syncs through fcntl")
@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.usefixtures("stopped_clock")
def test_a_write_is_synced_before_it_returns_unless_sync_is_off(tmp_path, events, sync):
    with statekeep.open(tmp_path, sync=sync) as keep:
        keep.store.set("k", 0)
        keep.checkpointer.save_state("t", 0)
        replacing = ["sync file", "rename", "sync folder"]
        for write, expected in [
            (lambda: keep.store.set("k", 1), replacing),
            (lambda: keep.checkpointer.save_state("t", 1), ["sync file"]),
            (lambda: keep.checkpointer.prune("t", keep_last=1), replacing),
            (lambda: keep.store.delete("k"), ["sync folder"]),
        ]:
            events.clear()
            write()
            assert events == [event for event in expected if sync or event == "rename"]
