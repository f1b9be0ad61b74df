"""Where a repair keeps damaged bytes: Store keys of a child namespace, filed by thread or key."""

import os
from collections.abc import Sequence

from xxhash import xxh3_64_hexdigest

from statekeep._limits import utf8
from statekeep._storage.namespace import Namespace
from statekeep._storage.spaces import KEYS

LOST_AND_FOUND = "lost+found"


def new_key(noun: str, name: str, space: str) -> str:
    """Return a key for damaged bytes. `noun` is "thread", "group" or "key", and has `name`."""
    # Random, since keys are not encrypted, and a hash of the bytes would confirm a guess at them.
    return f"{_prefix(noun, name)}{space}/{os.urandom(8).hex()}"


def forget_thread(
    namespace: Namespace, thread_id: str, spaces: Sequence[str] | None = None
) -> None:
    """Remove what repairs have set aside from a thread, or from its parts in `spaces`.

    If that is nothing, it costs one scan.
    """
    forget(namespace, "thread", thread_id, spaces)


def forget(namespace: Namespace, noun: str, name: str, spaces: Sequence[str] | None) -> None:
    # Not `child`, which takes it that the program uses namespaces, and so costs each run a read.
    aside = Namespace(namespace.engine, namespace, LOST_AND_FOUND)
    prefix = _prefix(noun, name)
    for key in aside.names(KEYS, prefix):
        if spaces is None or key.removeprefix(prefix).partition("/")[0] in spaces:
            aside.remove(KEYS, key)


def _prefix(noun: str, name: str) -> str:
    """A digest, since a name may take all the room that a key has.

    It is not keyed: the name is visible anyway, and a copy in another store must be found too.
    """
    return f"{noun}/{xxh3_64_hexdigest(utf8(name, 'name'))}/"
