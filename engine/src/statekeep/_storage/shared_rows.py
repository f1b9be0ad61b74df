"""Groups of a plugin's rows that stay for as long as anything holds them.

In a shared space, `+group/name` is a hold, and `group/name` is a row of the group. Whoever adds a
hold then rewrites the group's guard. Freeing a group starts by deleting the guard, on condition of
the version that it had before the holds were read. So one of the two always sees the other.
"""

from collections.abc import Iterator
from functools import partial

from statekeep._errors import ConflictError, CorruptDataError
from statekeep._storage.lost_and_found import forget
from statekeep._storage.namespace import Namespace
from statekeep._storage.row_ownership import Owner, unwrap
from statekeep._storage.rows import NEVER, Row, Rows
from statekeep_core import ANY, Expected, in_parallel

# A copy goes in order of name, so it takes the holds first and each group's guard last.
HOLD, GUARD = "+", "~"


def group_of(name: str) -> str:
    return name.removeprefix(HOLD).partition("/")[0]


def holds(namespace: Namespace, space: str, group: str) -> Iterator[tuple[Owner | None, int]]:
    """Yield the owner and the expiry of each hold. One that cannot be read still holds."""
    for name in namespace.names(space, f"{HOLD}{group}/"):
        for _, row in Rows(namespace, space).each_or_error([name]):
            if isinstance(row, Row):
                yield unwrap(space, row.data)[0], row.expires
            else:
                yield None, NEVER


def free(namespace: Namespace, space: str, group: str) -> int:
    """Remove a group unless it is held, and return how many rows that was beside its guard."""
    guard = f"{group}/{GUARD}"
    version: Expected
    try:
        version = row.version if (row := Rows(namespace, space).stored(guard)) else None
    except CorruptDataError:
        version = ANY
    if any(holds(namespace, space, group)):
        return 0
    # First, since the guard may be all that would lead a sweep to this group.
    forget(namespace, "group", group, [space])
    try:
        if version is not None:
            namespace.engine.store.delete(namespace.key(space, guard), version)
    except ConflictError:
        return 0
    names = list(namespace.names(space, f"{group}/"))
    return len(list(in_parallel(partial(namespace.remove, space), names)))
