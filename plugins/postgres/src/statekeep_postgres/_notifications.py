"""NOTIFY and LISTEN, on one channel for each schema.

A notification is a statement of its own. Within a write, it would hold the server's one lock for
notifications until that write had reached the disk.
"""

import hashlib
import time
from collections.abc import Callable, Sequence

import psycopg

from statekeep_postgres._connection import PgConnection, failure
from statekeep_postgres._options import PostgresOptions

_TICK_SECONDS = 0.1
# A connection that only listens would not notice a dead server, and might be closed as idle.
_PING_SECONDS = 30


def channel_of(schema: str) -> str:
    return f"statekeep_{hashlib.blake2b(schema.encode(), digest_size=8).hexdigest()}"


def listen(options: PostgresOptions, channel: str, hear: Callable[[Sequence[str]], bool]) -> None:
    """The contract's `watch`, on a connection outside the pool."""
    conn = PgConnection.open(options)
    conn.patience = options.timeout + _TICK_SECONDS
    try:
        # A pooler greets with a process id of its own. Behind one, LISTEN would stay with a
        # connection that others are given, and they would get the notifications.
        if conn.ask("SELECT pg_backend_pid()", ()) != [(conn.info.backend_pid,)]:
            return
        conn.execute(f"LISTEN {channel}")
        topics: list[str] = []
        pinged_at = time.monotonic()
        while hear(topics):
            topics = [each.payload for each in conn.notifies(timeout=_TICK_SECONDS, stop_after=1)]
            if time.monotonic() - pinged_at > _PING_SECONDS:
                conn.ask("SELECT 1", ())
                conn.check_reply()
                pinged_at = time.monotonic()
    except psycopg.Error as error:
        raise failure(error) from None
    finally:
        conn.close()
