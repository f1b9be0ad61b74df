"""Pruning and erasing leave nothing behind in the backend."""

import asyncio
import time
from contextlib import closing
from itertools import islice

import pytest

import statekeep
from statekeep.backend import connect, scan_all
from support.command import run
from support.samples import texts
from support.stores import files_with, fill


def test_prune_frees_expired_keys(keep, folder, monkeypatch):
    keep.namespace("acme").store.set("brief", "fleeting", ttl=60)
    keep.store["lasting"] = 1
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert "and 1 expired key." in run("prune", "--dry-run").out
    assert files_with(folder, b"fleeting")
    assert asyncio.run(keep.aprune()).expired_keys == 1
    assert not files_with(folder, b"fleeting")
    assert list(keep.store) == ["lasting"]


@pytest.mark.parametrize("backend", ["file", "sqlite"])
def test_erase_leaves_no_content_on_disk(request, backend, tmp_path):
    uri = request.getfixturevalue(f"{backend}_uri")
    with statekeep.open(uri) as keep:
        fill(keep)
        keep.conversation("other").add_messages(["bystander"])
        secrets = [b"Hello", b"u-7", b"input", b"acme's own"]
        assert all(files_with(tmp_path, text) for text in secrets)
        run("erase", "trip", "--yes", "--uri", uri)
        run("erase", "-n", "acme", "--yes", "--uri", uri)
        assert not any(files_with(tmp_path, text) for text in secrets)
        assert (keep.checkpointer.list_threads(), keep.namespaces()) == (["other"], ["acme-corp"])


def test_erase_leaves_only_settings_in_any_backend(uri):
    with statekeep.open(uri) as keep, closing(connect(uri)) as link:
        for place in (keep, keep.namespace("acme").namespace("eu")):
            place.conversation("t").add_messages(list(islice(texts(1000), 400)))
            place.checkpointer.save_state("t", 1)
            place.checkpointer.put_thread(statekeep.ThreadInfo(thread_id="t"))
        run("erase", "t", "--yes", "--uri", uri)
        run("erase", "-n", "acme", "--yes", "--uri", uri)
        left = [key for part in (link.store, link.checkpointer) if part for key in scan_all(part)]
    assert {key.partition("/")[0] for key in left} == {"meta"}
