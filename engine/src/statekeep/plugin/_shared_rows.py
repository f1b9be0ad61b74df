"""Groups of rows that several threads may hold."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

from statekeep._api import owner_checks
from statekeep._errors import (
    ConfigError,
    NotFoundError,
)
from statekeep._keep import Keep
from statekeep._runtime.twins import twin
from statekeep._storage import rows, shared_rows
from statekeep._storage.row_ownership import RowLinks
from statekeep._storage.shared_rows import ALIAS, GUARD, HOLD, TRIAL
from statekeep.plugin._rows import Row, Rows, Space
from statekeep_core import ANY, Expected, Put


class Trial(NamedTuple):
    """Makes a hold depend on a later write, which a crash may prevent.

    Unless the hold is confirmed before it `expires`, a sweep looks for `text` in the row that has
    this `Rows.store_key`, and releases the hold if it is not there.
    """

    store_key: str
    text: str
    expires: int


class SharedRows(Rows):
    """Rows that several threads share, in groups. A group stays for as long as it has a hold.

    A group's name is letters and digits, and is never used again. Its rows are named `group/...`,
    and have no owner or expiry. A hold is a row that may have both.
    """

    def __init__(self, keep: Keep, space: str) -> None:
        Space.__init__(self, keep, space, None, shared=True)
        self._rows = rows.Rows(self._namespace, space)

    def hold(
        self,
        group: str,
        name: str,
        row: Row,
        *,
        new: bool = False,
        if_version: Expected = ANY,
        trial: Trial | None = None,
    ) -> None:
        """Add or replace the hold `group/name`. Begin a group with `new`, before its first row.

        Raises:
            NotFoundError: The group has been freed, or is being freed.
            ConflictError: The hold does not have `if_version`, or exists though that is None.
        """
        for trial_name, note in self._notes(_checked(group), name, trial).items():
            self.put_row(trial_name, note)
        self.put_row(f"{HOLD}{group}/{name}", row, if_version)
        try:
            self._rewrite_guard(group, new=new)
        except NotFoundError:
            self.release(group, name)
            raise

    def create(
        self,
        group: str,
        values: Mapping[str, Any],
        hold: tuple[str, Row],
        alias: tuple[str, Expected],
        trial: Trial | None = None,
    ) -> None:
        """Store a small group whole: the rows `group/...`, a named hold, and as in `set_alias`.

        On a database that is one commit. If it raises, `release` the hold.

        Raises:
            ConflictError: The alias does not have that version.
            NotFoundError: A sweep came between two of the writes. Try again with a new group.
        """
        namespace, space, (name, row) = self._namespace, self._space, hold
        members = {f"{group}/{n}": Row(value) for n, value in values.items()}
        members |= self._notes(group, name, trial)
        guard = {f"{_checked(group)}/{GUARD}": Row(alias[0])}
        alias_put = self._as_put(ALIAS + alias[0], Row(group))._replace(if_version=alias[1])
        if not self._engine.can_commit:
            # The guard is first, so a sweep that finds the rest without a hold fails the hold.
            self.put_many(guard)
            self.put_many(members)
            namespace.put(*alias_put)
            try:
                return self.hold(group, name, row)
            except NotFoundError:
                shared_rows.remove_alias(namespace, space.name, alias[0])
                raise
        held = f"{HOLD}{group}/{name}"
        new = members | guard | {held: row}
        undo = partial(self.release, group, name)

        def commit() -> None:
            self._engine.declare(space)
            threads = owner_checks.threads_of({held: row.owner})
            links = RowLinks(namespace).items(space.name, threads).items()
            puts = [alias_put, *starmap(self._as_put, new.items()), *starmap(Put, links)]
            namespace.before_create()
            self._engine.store.commit(puts, ())
            namespace.after_create(undo)

        owners = [row.owner] if row.owner else []
        return owner_checks.write_for(namespace, owners, commit, undo, is_new=True)

    def set_alias(self, group: str, alias: str, if_version: Expected) -> None:
        """Give a group that you hold its one alias, to `find` it by. That goes with the group.

        Raises:
            ConflictError: The alias does not have `if_version`, or exists though that is None.
            NotFoundError: The group has been freed.
        """
        put = self._as_put(ALIAS + alias, Row(_checked(group)))
        self._rewrite_guard(group, alias=alias)
        self._namespace.put(put.key, put.data, if_version)

    def find(self, alias: str) -> tuple[str | None, Expected]:
        """Return an alias's group, which may have been freed, or None. And the alias's version."""
        return shared_rows.read(self._namespace, self._space.name, ALIAS + alias)

    def confirm(self, group: str, name: str) -> bool:
        """End a hold's trial. False means that a sweep did so first, and may release the hold."""
        return self._engine.store.delete(self.store_key(f"{TRIAL}{group}/{name}"), ANY)

    def release(self, group: str, name: str, if_version: Expected = ANY) -> bool:
        """Remove a hold, and say whether it was there. Free the group if it has no other."""
        was_there = self.delete(f"{HOLD}{group}/{name}", if_version)
        shared_rows.free(self._namespace, self._space.name, group)
        return was_there

    def hold_names(self, prefix: str = "", thread_id: str | None = None) -> list[str]:
        """List holds as `group/name`, or only a thread's. Some may have gone already."""
        start = HOLD + prefix
        names = self.names(start) if thread_id is None else sorted(self.owned_by(thread_id))
        return [name.removeprefix(HOLD) for name in names if name.startswith(start)]

    def holds(self, names: Iterable[str]) -> dict[str, Row]:
        """Return by `group/name` those holds that are in force, on a group that is all there."""
        guards = {name: f"{shared_rows.group_of(name)}/{GUARD}" for name in names}
        found = self.get_many([*(HOLD + name for name in guards), *set(guards.values())])
        return {n: found[HOLD + n] for n in guards if HOLD + n in found and guards[n] in found}

    def _notes(self, group: str, name: str, trial: Trial | None) -> dict[str, Row]:
        if not trial:
            return {}
        if not re.fullmatch(f"[a-z]+{self._namespace.digest}/[0-9a-f]+", str(trial.store_key)):
            raise ConfigError(f"{trial.store_key!r} is not the store_key of a row of this Keep.")
        return {f"{TRIAL}{group}/{name}": Row([*map(str, trial[:2])], None, trial.expires)}

    def _as_put(self, name: str, row: Row) -> Put:
        key = self.store_key(name)
        return Put(key, rows.seal_row(key, self._encode(row), row.expires))

    def _rewrite_guard(self, group: str, *, new: bool = False, alias: str | None = None) -> None:
        guard = f"{group}/{GUARD}"

        def attempt() -> None:
            if not (old := self._rows.stored(guard)) and not new:
                raise NotFoundError(f"{self._subject(group)} has been freed.")
            data = old.data if old and alias is None else self._encode(Row(alias))
            self._rows.replace(guard, old, data, rows.NEVER)

        self._rows.contend(guard, attempt)

    ahold = twin(hold)
    acreate = twin(create)
    aset_alias = twin(set_alias)
    afind = twin(find)
    aconfirm = twin(confirm)
    arelease = twin(release)
    ahold_names = twin(hold_names)
    aholds = twin(holds)


def _checked(group: str) -> str:
    if not (group.isascii() and group.isalnum()):
        raise ConfigError(f"A group's name must be letters and digits, not {group!r}.")
    return group
