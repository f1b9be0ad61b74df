"""What leaves an encrypted store stays encrypted, unless the caller says otherwise."""

import io
import json
import os
from random import Random

import pytest

import statekeep
from statekeep import ConfigError, CorruptDataError
from statekeep._admin.files import encrypted
from support.backends import KEY, require_plugin
from support.command import run, run_json
from support.formats import as_format_1
from support.secrets import everything_in
from support.stores import contents, fill

require_plugin("encryption")

from statekeep_encryption import _keyring, rotate  # noqa: E402
from statekeep_encryption._layer import EncryptedStore  # noqa: E402

OTHER_KEY = "B" * 42 + "A="
FIRST_LINE = b"statekeep backup encrypted\n"


@pytest.fixture
def keep(encrypted_uri, monkeypatch):
    monkeypatch.setenv("STATEKEEP_URI", f"{encrypted_uri}?sync=false")
    with statekeep.open() as keep:
        fill(keep)
        yield keep


@pytest.fixture
def backup(keep, tmp_path):
    run("export", tmp_path / "backup")
    return tmp_path / "backup"


def new_store(**options):
    return statekeep.open("encrypted+memory://", **options)


def test_a_backup_shows_neither_content_nor_names_and_restores(keep, backup, tmp_path):
    for text in (b"Hello", b"A trip", b"acme", b"order"):
        assert text not in backup.read_bytes()
    assert os.name == "nt" or backup.stat().st_mode & 0o777 == 0o600
    assert statekeep.check_file(backup) == len(list(keep.dump()))
    uri = f"encrypted+{(tmp_path / 'b').as_uri()}"
    run("import", "-", "--uri", uri, stdin=run("export", "-").data)
    assert contents(statekeep.open(uri)) == contents(keep)


def test_a_value_of_many_blocks_comes_back_with_the_store_s_own_keys(tmp_path):
    source, target = new_store(keys=OTHER_KEY, on_event=repr), new_store(keys=OTHER_KEY)
    source.store["k"] = value = Random(0).randbytes(encrypted.BLOCK_BYTES * 5 // 2)
    source.export_file(tmp_path / "backup")
    target.import_file(tmp_path / "backup")
    assert target.store["k"] == value


@pytest.mark.parametrize("format", ["chat", "rows"])
def test_chats_and_rows_need_decrypt(keep, tmp_path, format):
    path = tmp_path / "out"
    assert "decrypt=True or --decrypt" in run("export", path, "-f", format, status=1).err
    assert not path.exists()
    run("export", path, "-f", format, "--decrypt")
    assert b"Hello" in path.read_bytes()


def test_a_decrypted_backup_needs_no_key(keep, tmp_path, monkeypatch):
    keep.export_file(tmp_path / "backup", decrypt=True)
    monkeypatch.delenv("STATEKEEP_KEYS")
    (plain := statekeep.open("memory://")).import_file(tmp_path / "backup")
    assert contents(plain) == contents(keep)


@pytest.mark.parametrize("way", ["copy", "import"])
def test_a_plain_store_gets_the_data_only_with_decrypt(keep, encrypted_uri, backup, tmp_path, way):
    def move(**options):
        copy = way == "copy"
        return keep.copy_to(plain, **options) if copy else plain.import_file(backup, **options)

    plain = statekeep.open("memory://")
    with pytest.raises(ConfigError, match=r"is encrypted.*encrypted\+.*decrypt=True"):
        move()
    assert list(plain.dump()) == []
    assert move(decrypt=True).is_complete
    assert contents(plain) == contents(keep)

    command = ["copy", encrypted_uri] if way == "copy" else ["import", backup, "--uri"]
    assert "--decrypt" in run(*command, tmp_path / "b", status=1).err
    assert not (tmp_path / "b").exists()
    assert run_json(*command, tmp_path / "b", "--decrypt")["written"] == 8


def test_a_copy_to_other_keys_needs_no_flag(keep):
    assert keep.copy_to(other := new_store(keys=OTHER_KEY)).is_complete
    assert contents(other) == contents(keep)


def test_after_a_rotation_a_backup_needs_its_old_key(keep, encrypted_uri, backup, monkeypatch):
    expected = contents(keep)
    monkeypatch.setattr(_keyring, "TRUSTED_SECONDS", 0)
    rotate(encrypted_uri, keys=[OTHER_KEY, KEY])
    monkeypatch.setenv("STATEKEEP_KEYS", OTHER_KEY)
    with statekeep.open() as rotated:
        rotated.erase(everything=True)
        for read in (rotated.import_file, statekeep.check_file):
            with pytest.raises(ConfigError, match=r"key with id \w{8}.*Add that key") as caught:
                read(backup)
            assert OTHER_KEY not in everything_in(caught.value)
        assert rotated.namespace("acme").import_file(backup, keys=KEY).written == 2
        monkeypatch.setenv("STATEKEEP_KEYS", f"{OTHER_KEY},{KEY}")
        run("import", backup)
        assert contents(rotated) == expected


def test_a_missing_key_is_named(backup, monkeypatch):
    monkeypatch.delenv("STATEKEEP_KEYS")
    assert "needs a key, in STATEKEEP_KEYS" in run("import", backup, "--dry-run", status=1).err
    assert statekeep.check_file(backup, keys=KEY) > 0


def test_a_layer_that_hides_the_cipher_gets_no_plain_backup(keep, monkeypatch):
    monkeypatch.delattr(EncryptedStore, "cipher")
    with pytest.raises(ConfigError, match="cannot encrypt"):
        keep.export_file(io.BytesIO())


def in_blocks(keep):
    """A backup's start, and its blocks."""
    keep.export_file(file := io.BytesIO())
    file.seek(0)
    start, blocks = file.read(len(FIRST_LINE) + 16), []
    while length := file.read(4):
        blocks.append(length + file.read(int.from_bytes(length, "little")))
    return start, blocks


def test_no_cut_change_or_rearrangement_is_imported(encryption_key, tmp_path, monkeypatch):
    monkeypatch.setattr(encrypted, "BLOCK_BYTES", 40)
    source, target, path = new_store(), new_store(), tmp_path / "backup"
    source.store["k"] = "value"
    (start, blocks), (_, of_another) = in_blocks(source), in_blocks(source)
    first, second, third, *rest = blocks
    whole = start + b"".join(blocks)
    arrangements = [
        [first, third, second, *rest],
        [first, third, *rest],
        [first, second, second, third, *rest],
        [first, of_another[1], third, *rest],
        of_another,
        [*blocks, blocks[-1]],
    ]
    for data in [start + b"".join(each) for each in arrangements]:
        path.write_bytes(data)
        with pytest.raises(CorruptDataError, match="fails authentication"):
            target.import_file(path)
    # Finding the plugin takes longer than all the rest.
    monkeypatch.setattr("statekeep._admin.decryption.layer_of", lambda _: "encrypted")
    for at in range(1, len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(CorruptDataError, match="cut short"):
            target.import_file(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(statekeep.StatekeepError):
            target.import_file(path)
    assert list(target.dump()) == []
    path.write_bytes(whole)
    assert target.import_file(path).written == 1


@pytest.fixture
def chats(tmp_path, encryption_key):
    """Two equal chats and another, with no ids."""
    lines = [json.dumps([{"role": "user", "content": f"PIN {pin}"}]) for pin in (4821, 4821, 7)]
    (tmp_path / "chats").write_text("\n".join(lines))
    return tmp_path / "chats"


def imported(keep, path):
    assert keep.import_file(path).is_complete
    threads = keep.checkpointer.list_threads()
    assert len(threads) == 3
    return set(threads)


@pytest.mark.parametrize("format", [1, 2])
def test_an_id_made_from_messages_confirms_no_guess(chats, memory_uri, format):
    uri = f"encrypted+{memory_uri}"
    keep = statekeep.open(as_format_1(uri) if format == 1 else uri)
    ids = imported(keep, chats)
    assert imported(keep, chats) == ids
    for guesser in (statekeep.open("memory://"), new_store(), keep.namespace("mallory")):
        assert ids.isdisjoint(imported(guesser, chats))


def test_importing_again_after_a_move_doubles_nothing(chats, tmp_path):
    for source in (new_store(), statekeep.open("memory://")):
        ids = imported(source, chats)
        source.export_file(tmp_path / "backup")
        (restored := new_store()).import_file(tmp_path / "backup")
        restored.copy_to(plain := statekeep.open("memory://"), decrypt=True)
        assert imported(restored, chats) == imported(plain, chats) == ids


def test_a_damaged_key_for_ids_is_repaired(chats):
    ids = imported(keep := new_store(), chats)
    store = keep._engine.store
    store.put(store.scan("chatkeys/", "", 1)[0], b"spoiled", statekeep.ANY)
    assert [found.repaired for found in keep.verify(repair=True)] == [True]
    assert imported(keep, chats) == ids
