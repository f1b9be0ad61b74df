"""Who can read a folder or a SQLite store."""

import os
import shutil
import stat
import subprocess

import pytest

import statekeep
from support import missing


@pytest.fixture(autouse=True)
def _generous_umask():
    before = os.umask(0o002)
    yield
    assert os.umask(before) == 0o002


def modes_after_use(uri, folder):
    """Those of the folders and of the files in `folder`, while the store is open."""
    with statekeep.open(uri, sync=False) as keep:
        keep.store.set_many({f"key {number}": number for number in range(200)})  # enough for groups
        keep.store["long" * 100] = 1
        keep.conversation("chat").add_messages(["hello"])
        paths = list(folder.rglob("*"))
        assert len(paths) >= 3  # a database, its -wal and its -shm
        return tuple(
            {path.stat().st_mode & 0o777 for path in paths if path.is_dir() == is_folder}
            for is_folder in (True, False)
        )


def test_a_new_folder_is_for_its_owner_alone(tmp_path):
    folder = tmp_path / "stores" / "new"
    assert modes_after_use(folder, folder) == ({0o700}, {0o600})
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("mode", "expected"),
    [(0o2770, ({0o770}, {0o660})), (0o755, ({0o755}, {0o644})), (0o700, ({0o700}, {0o600}))],
)
def test_a_folder_that_exists_decides(tmp_path, mode, expected):
    tmp_path.chmod(mode)
    assert modes_after_use(tmp_path, tmp_path) == expected
    assert stat.S_IMODE(tmp_path.stat().st_mode) == mode


@pytest.mark.parametrize(
    ("mode", "expected"), [(0o755, 0o600), (0o1777, 0o600), (0o770, 0o660), (0o2775, 0o660)]
)
def test_a_new_database_is_private_unless_its_folder_is_a_groups(tmp_path, mode, expected):
    tmp_path.chmod(mode)
    assert modes_after_use(f"sqlite:///{tmp_path}/a.db", tmp_path) == (set(), {expected})


def test_a_database_makes_a_private_folder_and_keeps_a_mode_that_it_was_given(tmp_path):
    uri = f"sqlite:///{tmp_path}/new/a.db"
    assert modes_after_use(uri, tmp_path) == ({0o700}, {0o600})
    (tmp_path / "new/a.db").chmod(0o640)
    assert modes_after_use(uri, tmp_path) == ({0o700}, {0o640})


def test_git_ignores_the_default_folder_and_no_other(tmp_path, monkeypatch):
    if not shutil.which("git"):
        missing("git is missing: apt-get install git")
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "-q"], check=True)
    for uri in (None, "chosen"):
        with statekeep.open(uri) as keep:
            keep.store["key"] = 1
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b"?? chosen/\n"
