"""What someone who has a store's bytes, and none of its encryption keys, can read of memories."""

from statekeep._storage.spaces import KEYS, LOOKUPS
from statekeep.backend import scan_all

SPACES = {KEYS, LOOKUPS, "memories", "memoryindex", "memorycursors", "lives"}


def visible_names(keep):
    """The backend's keys for memories, Store keys and their indexes, with hex read as text too."""
    names = set()
    for namespace in keep._namespace.walk():
        for space in SPACES:
            for key in scan_all(keep._engine.store, namespace.prefix(space)):
                names.add(f"{key} {bytes.fromhex(key.partition('/')[2]).decode('latin-1')}")
    return names


def remains_of(keep, *path):
    """The same keys of one namespace, whether or not it is listed, and its listing."""
    for name in path[:-1]:
        keep = keep.namespace(name)
    namespace = keep.namespace(path[-1])._namespace
    keys = [
        key for space in SPACES for key in scan_all(keep._engine.store, namespace.prefix(space))
    ]
    return keys + [name for name in keep.namespaces() if name == path[-1]]
