"""Counting the requests that a Keep makes of its store."""

import threading
from contextlib import ExitStack, contextmanager
from unittest.mock import patch


@contextmanager
def store_requests(keep):
    """A list that gets the name of each call on the store. A lease on a listing never runs out."""
    store, names, within = keep._engine.store, [], threading.local()

    def counted(name, call):
        def request(*arguments):
            if getattr(within, "call", False):
                return call(*arguments)
            names.append(name)
            within.call = True
            try:
                return call(*arguments)
            finally:
                within.call = False

        return request

    with ExitStack() as stack:
        stack.enter_context(patch("statekeep._storage.listings.LEASE_SECONDS", 3600))
        reads = "get", "get_many", "peek_many", "scan"
        for name in (*reads, "put", "put_many", "commit", "delete", "discard"):
            stack.enter_context(patch.object(store, name, counted(name, getattr(store, name))))
        yield names
