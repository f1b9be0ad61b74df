"""What a thread has beside its logs and its info."""

from statekeep._limits import check_name
from statekeep._storage import memories
from statekeep._storage.lost_and_found import forget_thread
from statekeep._storage.namespace import Namespace


def remove_declared(namespace: Namespace, thread_id: str) -> None:
    """Delete a thread's memories, what repairs set aside, and what later releases keep of it."""
    check_name(thread_id, "thread id")
    forget_thread(namespace, thread_id)
    for space in namespace.engine.declared():
        if space.is_by_thread:
            namespace.remove(space.name, thread_id)
    memories.remove_thread(namespace, thread_id)
