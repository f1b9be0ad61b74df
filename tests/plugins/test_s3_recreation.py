"""Making a key again, where its tombstone is."""

import os
from contextlib import closing

import pytest

from statekeep import ConflictError
from statekeep.backend import ANY, connect


def test_a_large_value_is_uploaded_only_when_it_can_land(moto):
    with closing(connect(moto.new_uri())) as connection:
        store, data = connection.store, os.urandom(300_000)
        store.put("keys/6b", b"old", None)
        store.delete("keys/6b", ANY)
        moto.requests.clear()
        store.put("keys/6b", data, None)
        with pytest.raises(ConflictError):
            store.put("keys/6b", data, None)
        assert [method for method, _ in moto.requests].count("PUT") == 1
        assert store.get("keys/6b").data == data
