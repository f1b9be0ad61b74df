"""The rows that hold one namespace's memories.

A memory is named `collection/key`, and a row that is not to be indexed `collection:name`.
"""

from collections.abc import Callable, Iterator
from typing import Any

from statekeep import ConflictError, Keep
from statekeep.adapter import Retry, is_lost_race
from statekeep.plugin import Host, Owner, OwnerGoneError, Row, Rows

# With this, a name is cut to its longest, and sorts after all that start as it does.
_LAST = "\U0010ffff" * 100


class MemoryRows(Rows):
    def __init__(self, keep: Keep) -> None:
        super().__init__(keep, "memories", indexed=True)
        self.host = Host(keep)

    def decode(self, key: str, data: bytes, as_type: Any = None, raw: bool = False) -> Any:
        """Return the value of the memory `key`."""
        return self.host.decode(data, f"The memory {key!r}", as_type, raw)

    def owner(self, thread_id: str | None) -> Owner | None:
        """A memory may name a thread that is kept elsewhere, as ADK's sessions can be."""
        return None if thread_id is None else self.host.owner(thread_id, must_exist=False)

    def collections(self) -> Iterator[str]:
        """Yield the collections that have a memory, at one request for each."""
        after = None
        while name := next(self.names(after=after, page=1), None):
            collection, slash, _ = name.partition("/")
            if slash:
                yield collection
            after = f"{collection}/{_LAST}" if slash else f"{name.partition(':')[0]}:{_LAST}"

    def replace(self, name: str, row: Row) -> bool:
        """Store a row over the version that it names, and say whether that worked."""
        try:
            self.put_row(name, row, row.version or None)
        except ConflictError as error:
            if not (is_lost_race(error) or isinstance(error, OwnerGoneError)):
                raise
            return False
        return True

    def modify(
        self,
        name: str,
        change: Callable[[Any], Any],
        owner: Callable[[], Owner | None] = lambda: None,
    ) -> Any:
        """Store what `change` makes of a row's value, or of None, if that differs. Return it."""
        retry = Retry()
        while True:
            row = self.get(name) or Row(None)
            if (new := change(row.value)) == row.value:
                return new
            try:
                self.put_row(name, Row(new, owner()), row.version or None)
            except ConflictError as error:
                if not is_lost_race(error):
                    raise
                retry.after_conflict()
            else:
                return new
