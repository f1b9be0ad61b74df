import statekeep
from support.command import run
from support.stores import contents, fill


def test_one_namespace_keeps_its_name_or_takes_another(keep, folder, tmp_path):
    fill(keep)
    run("copy", folder, tmp_path / "b", "-n", "acme")
    run("copy", folder, tmp_path / "b", "-n", "acme", "--to-namespace", "renamed")
    acme = contents(keep.namespace("acme"))
    copied = contents(statekeep.open(tmp_path / "b"))
    assert copied == {"keys": {}, "threads": {}, "namespaces": {"acme": acme, "renamed": acme}}


def test_a_backup_goes_through_pipes(keep, tmp_path):
    fill(keep)
    run("export", backup := tmp_path / "backup")
    data = run("export", "-").data
    assert data == backup.read_bytes()
    run("import", "-", "--uri", tmp_path / "b", "-n", "restored", "--nest", stdin=data)
    assert contents(statekeep.open(tmp_path / "b").namespace("restored")) == contents(keep)
