"""Making a key again, where its tombstone is."""

import os
from contextlib import closing

import pytest

from statekeep import ConflictError
from statekeep.backend import ANY, connect


def test_a_large_value_is_uploaded_only_when_it_can_land(moto, monkeypatch):
    with closing(connect(moto.new_uri())) as connection:
        store, data, sent = connection.store, os.urandom(300_000), []
        store.put("keys/6b", b"old", None)
        store.delete("keys/6b", ANY)
        request = store._bucket.request

        def noted(operation, **arguments):
            sent.append(operation)
            return request(operation, **arguments)

        monkeypatch.setattr(store._bucket, "request", noted)
        store.put("keys/6b", data, None)
        with pytest.raises(ConflictError):
            store.put("keys/6b", data, None)
        assert sent.count("put_object") == 1
        assert store.get("keys/6b").data == data
