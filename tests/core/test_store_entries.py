"""`Store.entries` lists every key, whether or not it can be read."""

import pytest

import statekeep
from statekeep import ConfigError, CorruptDataError, Entry
from support.folder_store import folder, keep
from support.stores import damage, under_two_keys

__all__ = ["folder", "keep"]


def test_a_damaged_key_comes_with_its_error_and_the_rest_with_their_entries(keep, folder):
    keep.store.set_many({f"k{n:03}": f"value {n:03}" for n in range(100)} | {"other": 1})
    keep.store.set("k100", 1, ttl=3600)
    damage(folder, b"value 070")
    found = dict(keep.store.entries("k"))
    assert list(found) == [f"k{n:03}" for n in range(101)]
    with pytest.raises(CorruptDataError, match="'k070'"):
        raise found.pop("k070")
    assert found == {key: keep.store.entry(key) for key in found}


def test_a_key_that_cannot_be_decrypted_is_not_called_damaged(sqlite_uri, monkeypatch):
    with statekeep.open(under_two_keys(sqlite_uri, monkeypatch)) as opened:
        found = {key: type(entry) for key, entry in opened.store.entries()}
    assert found == {"new": Entry, "old": ConfigError}
