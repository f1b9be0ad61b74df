"""A repair keeps what a database still has of a log whose last record is gone."""

import sqlite3
from contextlib import closing

import pytest

import statekeep


def cut_sqlite(request, uri):
    with closing(sqlite3.connect(request.getfixturevalue("tmp_path") / "store.db")) as outsider:
        outsider.executescript("DELETE FROM statekeep_records WHERE id & 255 = 2")


def cut_postgres(request, uri):
    request.getfixturevalue("postgres").sql(
        "DELETE FROM statekeep_records WHERE position = 2", uri=uri
    )


def cut_redis(request, uri):
    server = request.getfixturevalue("redis")
    (log,) = (key for key in server.keys(uri) if b":logs:" in key)
    server.client.rpop(log)


CUTS = {"sqlite": cut_sqlite, "postgres": cut_postgres, "redis": cut_redis}


@pytest.mark.parametrize("layer", ["", "encrypted+"])
@pytest.mark.parametrize("backend", CUTS)
def test_a_repair_keeps_the_records_that_are_left(request, encryption_key, backend, layer):
    uri = request.getfixturevalue(f"{backend}_uri")
    with statekeep.open(layer + uri) as keep:
        for step in range(3):
            keep.conversation("chat").add_messages([step])
        CUTS[backend](request, uri)
        (damage,) = keep.verify(repair=True)
        assert (damage.name, damage.repaired, damage.kept) == ("chat", True, 2)
        keep.conversation("chat").add_messages(["after"])
        assert keep.conversation("chat").list_messages() == [0, 1, "after"]
