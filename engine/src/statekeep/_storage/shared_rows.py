"""Groups of a plugin's rows that stay for as long as anything holds them.

In a shared space, `+group/name` is a hold, and `group/name` is a row of the group. Whoever adds a
hold then rewrites the group's guard. Freeing a group starts by deleting the guard, on condition of
the version that it had before the holds were read. So one of the two always sees the other.

`=alias` names a group, whose guard names the alias in turn. `?group/name` says that a hold is on
trial. To a copy and a sweep, each of the two is a group of its own.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from statekeep._codec import PLAIN
from statekeep._errors import ConflictError, CorruptDataError
from statekeep._storage.lost_and_found import forget
from statekeep._storage.namespace import Namespace
from statekeep._storage.row_ownership import Owner, unwrap
from statekeep._storage.rows import NEVER, Row, Rows, open_row
from statekeep_core import ANY, Expected, in_parallel

# A copy goes in order of name, so it takes the holds first and each group's guard last.
HOLD, GUARD = "+", "~"
ALIAS, TRIAL = "=", "?"


def group_of(name: str) -> str:
    return name.removeprefix(HOLD).partition("/")[0]


def read(namespace: Namespace, space: str, name: str) -> tuple[Any, Expected]:
    """Return the value and the version of a guard or an alias. Damage gives None and `ANY`."""
    try:
        row = Rows(namespace, space).stored(name)
        return (_value(space, row), row.version) if row else (None, None)
    except CorruptDataError:
        return None, ANY


def holds(namespace: Namespace, space: str, group: str) -> Iterator[tuple[Owner | None, int]]:
    """Yield the owner and the expiry of each hold. One that cannot be read still holds."""
    if group.startswith(ALIAS):
        group = read(namespace, space, group)[0] or group
    for name in namespace.names(space, f"{HOLD}{group}/"):
        for _, row in Rows(namespace, space).each_or_error([name]):
            if isinstance(row, Row):
                yield unwrap(space, row.data)[0], row.expires
            else:
                yield None, NEVER


def free(namespace: Namespace, space: str, group: str) -> int:
    """Remove a group unless it is held, and return how many rows that was beside its guard."""
    if group.startswith(TRIAL):
        return sum(_judge(namespace, space, name) for name in namespace.names(space, f"{group}/"))
    if group.startswith(ALIAS):
        if not any(holds(namespace, space, group)):
            remove_alias(namespace, space, group.removeprefix(ALIAS))
        return 0
    guard = f"{group}/{GUARD}"
    alias, version = read(namespace, space, guard)
    if any(holds(namespace, space, group)):
        return 0
    # First, since the guard may be all that would lead a sweep to this group.
    forget(namespace, "group", group, [space])
    try:
        if version is not None:
            namespace.engine.store.delete(namespace.key(space, guard), version)
    except ConflictError:
        return 0
    if alias:
        remove_alias(namespace, space, alias)
    names = list(namespace.names(space, f"{group}/"))
    return len(list(in_parallel(partial(namespace.remove, space), names)))


def remove_alias(namespace: Namespace, space: str, alias: str) -> None:
    """Remove an alias, unless it names a group that is still there."""
    group, version = read(namespace, space, ALIAS + alias)
    if group and read(namespace, space, f"{group}/{GUARD}")[1] is None:
        with suppress(ConflictError):
            namespace.engine.store.delete(namespace.key(space, ALIAS + alias), version)


def _judge(namespace: Namespace, space: str, name: str) -> int:
    """End a trial whose time is up, and release its hold unless that was recorded."""
    store = namespace.engine.store
    with suppress(ConflictError, CorruptDataError):
        if (trial := Rows(namespace, space).stored(name)) and not trial.is_live:
            key, text = _value(space, trial)
            record = open_row(key, store.get(key))
            is_recorded = record is not None and text.encode() in record.data
            # A writer that confirms removes the trial too, and only one of the two can.
            if store.delete(namespace.key(space, name), trial.version) and not is_recorded:
                namespace.remove(space, hold := HOLD + name.removeprefix(TRIAL))
                return 1 + free(namespace, space, group_of(hold))
    return 0


def _value(space: str, row: Row) -> Any:
    return PLAIN.decode(unwrap(space, row.data)[1])
