"""Adding up what became of each part of a copy or an import."""

from collections import Counter
from collections.abc import Callable

from statekeep._admin.inventory import Part
from statekeep._errors import (
    ConflictError,
    CorruptDataError,
    ErasedError,
    LockedError,
    NewerDataError,
)
from statekeep._records import Damage, Location, Transfer
from statekeep._storage.spaces import NAMESPACES

#: Written or already there, a conflict, damage, or nothing to count.
Outcome = bool | Location | None


def attempt(target: Part, write: Callable[[], bool]) -> Outcome:
    try:
        written = write()
    except (ErasedError, LockedError):
        raise  # the caller's own run may not write, whatever the destination holds
    except ConflictError:
        return target.location()
    except (CorruptDataError, NewerDataError) as error:
        error.args = (f"In the destination: {error}",)
        return target.damage(error)
    return None if target.kind == NAMESPACES else written


class Tally:
    def __init__(self) -> None:
        self._counts = {True: 0, False: 0}
        self._conflicts: list[Location] = []
        self.changed: list[Location] = []
        self.damaged: list[Damage] = []
        self.only_in_destination: list[Location] = []
        self.removed: list[Location] = []
        self.left_out: Counter[str] = Counter()

    def add(self, outcome: Outcome) -> None:
        if isinstance(outcome, Damage):
            self.damaged.append(outcome)
        elif isinstance(outcome, Location):
            self._conflicts.append(outcome)
        elif outcome is not None:
            self._counts[outcome] += 1

    def report(self) -> Transfer:
        return Transfer(
            written=self._counts[True],
            present=self._counts[False],
            conflicts=self._conflicts,
            changed=self.changed,
            damaged=self.damaged,
            only_in_destination=self.only_in_destination,
            removed=self.removed,
            left_out=dict(+self.left_out),
        )
