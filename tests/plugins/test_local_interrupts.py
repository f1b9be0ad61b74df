"""After an interrupt, a folder or a SQLite file is as free as before, and nothing is left open."""

import gc
import os
import sqlite3
from contextlib import closing, suppress

import pytest

import statekeep
from statekeep import ANY, ConflictError
from support.interrupts import Interrupter


def open_files(folder):
    with os.scandir("/proc/self/fd") as entries:
        return [name for entry in entries if (name := os.readlink(entry)).startswith(str(folder))]


def work(store, logs):
    """Each path of a plugin, the handling of a failure included."""
    return [
        lambda: store.put("space/a", b"a", ANY),
        lambda: store.get("space/a"),
        lambda: logs.append("space/b", [b"b"], None),
        lambda: logs.append("space/b", [b"b"], logs.read("space/b", 0, None).version),
        lambda: logs.rewrite("space/b", [b"b"], "stale"),
        lambda: logs.delete("space/b", ANY),
        store.sweep,
    ]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="Open files are listed in /proc")
@pytest.mark.parametrize("scheme", ["file", "sqlite"])
def test_an_interrupt_leaves_nothing_held(tmp_path, scheme):
    path = tmp_path / "store"
    connection = statekeep.backend.connect(f"{scheme}:///{path}", sync=scheme == "file")
    caught = []

    def attempt():
        with suppress(ConflictError):
            call()

    for call in work(connection.store, connection.checkpointer):  # noqa: B007
        # A TimeoutError is an OSError, and must not be taken for the disk's.
        interrupter = Interrupter(lambda name: "statekeep_" in name, errors=(TimeoutError,))
        while interrupter.run(attempt):
            caught.append(interrupter.caught[-1])
            if scheme == "file":
                assert open_files(tmp_path) == [], interrupter.where
                continue
            with closing(sqlite3.connect(path, isolation_level=None, timeout=0)) as outsider:
                outsider.executescript("PRAGMA synchronous = OFF; PRAGMA user_version = 1")
                # Any open transaction or unfinished query would hold this up.
                (busy, _, _) = outsider.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
                assert not busy, interrupter.where
    assert len(caught) > 100
    assert {type(error) for error in caught} == {TimeoutError}
    connection.close()
    gc.collect()
    assert open_files(tmp_path) == []
