"""Stores that the first release wrote open, whole, and can be written to."""

import json
import re
from pathlib import Path

import pytest

from support.format_contents import KEY, NAMES, TIME, every_type, open_keep, page, state
from support.programs import unpack


@pytest.fixture(params=["file", "sqlite", "encrypted", "s3", "postgres", "valkey"])
def keep(request, tmp_path):
    unpack(Path(__file__).with_name("format-1.tar.xz"), tmp_path)
    uri, options = tmp_path / "file", {}
    if request.param == "sqlite":
        uri = f"sqlite:///{tmp_path}/sqlite.db"
    elif request.param == "encrypted":
        uri, options = f"encrypted+sqlite:///{tmp_path}/encrypted.db", {"keys": KEY}
    elif request.param == "s3":
        server = request.getfixturevalue("moto")
        uri = server.new_uri()
        for file in (tmp_path / "s3").rglob("*.*"):
            key = file.relative_to(tmp_path / "s3").as_posix()
            server.client.put_object(Bucket=uri.split("/")[2], Key=key, Body=file.read_bytes())
    elif request.param == "postgres":
        server = request.getfixturevalue("postgres")
        # Lines that start with a backslash are for psql.
        server.sql(re.sub(r"(?m)^\\.*", "", (tmp_path / "postgres.sql").read_text()))
        uri = f"{server.uri}?schema=archived"
    elif request.param == "valkey":
        server = request.getfixturevalue("valkey")
        for key, dump in json.loads((tmp_path / "valkey.json").read_text()).items():
            server.client.restore(key, 0, bytes.fromhex(dump))
        uri = f"{server.uri}?prefix=archived"
    with open_keep(uri, create=False, **options) as keep:
        yield keep


def test_all_of_it_reads_back(keep):
    assert keep.verify() == []
    check_keys(keep)
    check_states(keep.checkpointer)
    check_messages(keep)

    keep.checkpointer.save_state("t", state(140))
    keep.conversation("long").add_messages(["later"])
    assert keep.sweep() == 1
    assert keep.checkpointer.load_state("t") == state(140)
    assert keep.conversation("long").list_messages(last=2) == [page(399), "later"]


def check_keys(keep):
    assert list(keep.store) == sorted([*NAMES, "types", "expiring"])
    assert keep.store.get_many(NAMES) == {name: name for name in NAMES}
    assert list(map(repr, keep.store["types"])) == list(map(repr, every_type()))
    assert keep.store.entry("expiring").expires_at.year == 2126
    assert (keep.namespaces(), keep.namespace("outer").namespaces()) == (["outer"], [NAMES[1]])
    assert keep.namespace("outer").namespace(NAMES[1]).store["k"] == "inner"


def check_states(graph):
    assert graph.list_threads() == ["long", "t", "types"]
    info = graph.get_thread("t")
    assert (info.name, info.metadata, info.updated_at) == ("T", {"a": 1}, TIME)
    history = graph.history("t")[::-1]
    assert [(c.metadata, c.created_at) for c in history] == [
        ({"step": n}, TIME) for n in range(140)
    ]
    assert [c.parent_id for c in history] == [None, *(c.id for c in history[:-1])]
    saved = graph.load_checkpoints("t", [c.id for c in history])
    assert [each.state for each in saved] == list(map(state, range(140)))
    child, parent = graph.lineage("t", track="sub")
    assert (child.state, child.attachments) == ("b1", {"early": state(200)})
    assert (child.checkpoint.needs_parent, parent.checkpoint.id, parent.state) == (True, "a", "a2")
    assert repr(graph.load_state("types")) == repr(every_type()[-2])


def check_messages(keep):
    entries = [(e.id, e.message, e.metadata) for e in keep.conversation("t").entries()]
    assert entries == [("b", 1, {"m": 1}), ("c", "replaced", {}), ("e", "new", {})]
    assert keep.conversation("long").list_messages() == list(map(page, range(400)))
