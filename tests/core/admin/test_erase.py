"""An erase costs what it removes, and leaves no copy of it."""

import os
from contextlib import closing
from itertools import islice

import pytest

import statekeep
from statekeep.backend import ANY, StoreBackend, connect, scan_all
from statekeep_s3._store import S3Store
from support.formats import as_format_1
from support.samples import texts
from support.stores import files_with

LONG_CHAT = list(islice(texts(1000), 160))
ERASES = {
    "a thread": lambda keep: keep.erase_thread("t"),
    "a namespace": lambda keep: keep.namespace("acme").erase(),
}


def add_others(keep, numbers):
    for number in numbers:
        for place in (keep, keep.namespace(f"other {number}")):
            place.conversation(f"t{number}").add_messages(["x"])


def costs(keep, erase, calls):
    """How many `calls` an erase makes beside one other tenant and thread, and beside ten."""
    for numbers in (range(1), range(1, 10)):
        add_others(keep, numbers)
        for place in (keep, keep.namespace("acme").namespace("eu")):
            place.conversation("t").add_messages(["mine"])
        calls.clear()
        ERASES[erase](keep)
        yield len(calls)


@pytest.mark.parametrize("erase", ERASES)
@pytest.mark.parametrize("layer", ["", "encrypted+"])
def test_on_a_folder_it_lists_no_more_in_a_larger_store(
    file_uri, encryption_key, monkeypatch, layer, erase
):
    seen, listdir, scandir = [], os.listdir, os.scandir

    def counted(original):
        def call(path):
            # The lock files are at most 256, in a store of any size.
            if not os.fspath(path).endswith(".locks"):
                seen.append(path)
                seen.extend(listdir(path))
            return original(path)

        return call

    with statekeep.open(layer + file_uri, sync=False) as keep:
        monkeypatch.setattr(os, "listdir", counted(listdir))
        monkeypatch.setattr(os, "scandir", counted(scandir))
        small, large = costs(keep, erase, seen)
    assert 0 < large <= small


@pytest.mark.parametrize("erase", ERASES)
def test_on_s3_it_lists_nothing_of_the_others(moto, s3_uri, monkeypatch, erase):
    listed, scan = [], S3Store.scan

    def counted(*arguments):
        listed.extend([arguments[1], *(keys := scan(*arguments))])
        return keys

    with statekeep.open(s3_uri) as keep:
        keep.conversation("with segments").add_messages(LONG_CHAT)
        monkeypatch.setattr(S3Store, "scan", counted)
        small, large = costs(keep, erase, listed)
    assert 0 < large <= small


@pytest.mark.parametrize(
    ("kind", "erase"),
    [
        ("plain", "a thread"),
        *((kind, "a namespace") for kind in ("format 1", "encrypted", "no tombstones")),
    ],
)
def test_segments_without_a_head_go_and_the_others_stay(
    s3_uri, encryption_key, monkeypatch, kind, erase
):
    uri = f"encrypted+{s3_uri}" if kind == "encrypted" else s3_uri
    if kind == "format 1":
        as_format_1(uri)
    if kind == "no tombstones":
        monkeypatch.setattr(S3Store, "sweep", StoreBackend.sweep)
    with statekeep.open(uri) as keep, closing(connect(uri)) as link:
        keep.conversation("other").add_messages(LONG_CHAT)
        others = set(scan_all(link.store))
        place = keep if erase == "a thread" else keep.namespace("acme").namespace("eu")
        place.conversation("t").add_messages(LONG_CHAT)
        # An earlier erase got this far, and crashed.
        for key in set(scan_all(link.store)) - others:
            if not key.startswith(("segments/", "namespaces/", "secret/")):
                link.store.delete(key, ANY)
        assert set(scan_all(link.store, "segments/")) - others
        ERASES[erase](keep)
        assert set(scan_all(link.store)) - set(scan_all(link.store, "meta/erased")) == others


@pytest.mark.parametrize("erase", ERASES)
@pytest.mark.parametrize("suffix", ["new", "tmp"])
def test_a_crashed_writers_scratch_file_goes(keep, folder, suffix, erase):
    keep.namespace("acme").store["k"] = 1
    for stripe in range(256):
        (folder / ".locks" / f"{stripe:02x}.{suffix}").write_bytes(b"half written")
    ERASES[erase](keep)
    assert not files_with(folder, b"half written")


@pytest.mark.parametrize("erase", ERASES)
def test_the_empty_folders_that_spell_a_long_name_go(keep, folder, erase):
    name, place = "n" * 300, keep if erase == "a thread" else keep.namespace("acme")
    place.conversation(name).add_messages(["x"])
    [log] = folder.rglob("*.log")
    log.unlink()
    place.erase_thread(name) if erase == "a thread" else place.erase()
    assert not list(folder.rglob("*6e6e6e*"))


def test_everything_includes_spaces_that_nobody_declared(uri):
    with statekeep.open(uri) as keep, closing(connect(uri)) as link:
        for key in ("future/74", f"future{'0' * 40}/74", f"keys{'0' * 40}/74", "secret/74"):
            link.store.put(key, b"x", ANY)
        if link.checkpointer:
            link.checkpointer.append("later/74", [b"x"], None)
        keep.erase(everything=True)
        left = [key for part in (link.store, link.checkpointer) if part for key in scan_all(part)]
    assert {key.partition("/")[0] for key in left} == {"meta", "secret"}


def test_everything_does_not_include_anothers_file(keep, folder):
    (folder / "logs").mkdir()
    (folder / "logs" / "2026.log").write_text("A line of another program's log.\n" * 9)
    keep.erase(everything=True)
    assert (folder / "logs" / "2026.log").exists()
