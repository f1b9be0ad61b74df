"""Removing what a thread has beside its logs and its info."""

from statekeep._limits import check_name
from statekeep._storage.lost_and_found import forget_thread
from statekeep._storage.namespace import Namespace
from statekeep._storage.spaces import declared


def remove_declared(namespace: Namespace, thread_id: str) -> None:
    """Delete what repairs have set aside from a thread, and its rows and logs in every space."""
    check_name(thread_id, "thread id")
    forget_thread(namespace, thread_id)
    namespace.engine.declared()
    remove_owned(namespace, thread_id)


def remove_owned(namespace: Namespace, thread_id: str) -> None:
    """Delete a thread's rows and logs in the spaces that the marker had when it was last read."""
    if spaces := declared(namespace.engine.marker.details):
        from statekeep._storage import thread_rows  # noqa: PLC0415 (most stores have none)

        thread_rows.remove_of_thread(namespace, thread_id, spaces)
