"""An import into a namespace restores that namespace, and never mixes in another."""

import pytest

import statekeep
from statekeep import ConfigError, NotFoundError
from support.command import run, run_json
from support.format_archives import ARCHIVES
from support.programs import unpack
from support.stores import contents, fill

EMPTY = {"keys": {}, "threads": {}, "namespaces": {}}


@pytest.fixture
def nightly(keep, tmp_path):
    fill(keep)
    keep.export_file(tmp_path / "nightly")
    return tmp_path / "nightly"


@pytest.fixture
def of_acme(keep, nightly):
    run("export", path := nightly.with_name("acme"), "-n", "acme")
    return path


def test_one_namespace_is_restored_from_a_backup_of_all(keep, nightly):
    before = contents(keep)
    keep.namespace("acme").erase()
    keep.namespace("acme-corp").erase()
    del before["namespaces"]["acme-corp"]
    assert run_json("import", nightly, "-n", "acme", "--dry-run") == {"records": 3}
    assert run_json("import", nightly, "-n", "acme")["written"] == 2
    assert contents(keep) == before


@pytest.mark.parametrize("backup", ["nightly", "of_acme"])
def test_a_nested_namespace_is_chosen_by_its_whole_path(request, backup):
    other, steps = statekeep.open("memory://"), []
    eu = other.namespace("acme").namespace("eu")
    eu.import_file(request.getfixturevalue(backup), progress=lambda *step: steps.append(step))
    assert [(r.namespace, r.name) for r in other.dump() if r.data] == [(("acme", "eu"), "deep")]
    assert steps == [(1, 1)]


def test_a_name_that_the_backup_lacks_is_refused(nightly, tmp_path):
    for options in (["--uri", tmp_path / "b"], ["--dry-run"], []):
        error = run("import", nightly, "-n", "acm", *options, status=1).err
        assert "no namespace 'acm'" in error
        assert "--nest" in error
    assert not (tmp_path / "b").exists()


def test_a_whole_store_without_namespaces_is_not_one_user_s(keep, tmp_path):
    keep.conversation("bob's").add_messages(["private"])
    keep.export_file(tmp_path / "nightly")
    with pytest.raises(NotFoundError, match="nest=True"):
        keep.namespace("ann").import_file(tmp_path / "nightly")
    assert keep.namespaces() == []


def test_a_namespace_s_backup_goes_elsewhere_only_on_request(keep, of_acme, tmp_path):
    other = statekeep.open("memory://")
    for place in (other, other.namespace("bob")):
        with pytest.raises(ConfigError, match=r"of the namespace 'acme'.*nest=True"):
            place.import_file(of_acme)
    assert contents(other) == EMPTY
    for options in (["--uri", tmp_path / "b"], ["--dry-run"]):
        assert "namespace 'acme'" in run("import", of_acme, *options, status=1).err
    assert not (tmp_path / "b").exists()
    other.namespace("acme").import_file(of_acme)
    other.namespace("renamed").import_file(of_acme, nest=True)
    acme = contents(keep.namespace("acme"))
    assert contents(other)["namespaces"] == {"acme": acme, "renamed": acme}


def test_a_backup_that_does_not_say_where_it_is_from_is_not_guessed_at(tmp_path):
    unpack(ARCHIVES / "format-2.tar.xz", tmp_path)
    other = statekeep.open("memory://")
    with pytest.raises(NotFoundError, match="nest=True"):
        other.namespace("users").import_file(tmp_path / "backup-of-users")
    other.namespace("users").import_file(tmp_path / "backup")
    assert other.namespaces() == ["users"]
    assert other.namespace("users").checkpointer.list_threads() == ["ann's", "bob's", "mended"]


def test_chats_of_several_namespaces_are_chosen_from_too(keep, nightly):
    keep.export_file(nightly, format="chat", recursive=True)
    other = statekeep.open("memory://")
    other.namespace("acme").import_file(nightly)
    assert other.namespace("acme").namespaces() == []
    assert list(other.namespace("acme").conversation("trip")) == ["acme's own"]
