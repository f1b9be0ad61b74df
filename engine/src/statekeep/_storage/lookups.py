"""An adapter's own index over a namespace's Store keys. It is derived data, so no copy has it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from statekeep._codec import PLAIN
from statekeep._errors import ConflictError, CorruptDataError, suppress_lost_race
from statekeep._records import Entry
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import NEVER, Row, Rows
from statekeep._storage.run_starts import RunStart
from statekeep._storage.spaces import DECLARATION, KEYS, LOOKUPS, Declared
from statekeep_core import ANY

_SPACE = Declared(LOOKUPS, ("derived",))
# The row that lists the indexes that are complete.
_BUILT = "\0built"


class Lookups:
    """Plain data by name, in order, apart from the Store. Get one from `lookups`.

    Begin each name with that of your index. Write an entry before the key that it leads to, and
    check it against that key when you read it.
    """

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._rows = Rows(namespace, LOOKUPS)
        namespace.engine.spaces.setdefault(LOOKUPS, _SPACE.space)

    def ensure(self, index: str, build: Callable[[], object], *, always: bool = False) -> None:
        """Call `build`, unless it has been since a copy or an import last wrote keys here.

        Where there are no keys it does nothing, unless `always` says that some will be written.

        Raises:
            ErasedError: The namespace was erased during this call, or during the caller's run.
        """
        entry = self.get([_BUILT]).get(_BUILT)
        if entry and index in entry.value:
            return

        def build_and_note() -> None:
            # A read must not list a namespace that has nothing, such as one that was just erased.
            if not (always or next(self._namespace.names(KEYS, page=1), None)):
                return
            self._namespace.engine.declare(_SPACE)
            built, empty = entry.value if entry else [], PLAIN.encode([])
            version = entry.version if entry else self._rows.put(_BUILT, empty, NEVER, ANY)
            build()
            self.replace(_BUILT, [*built, index], version)

        RunStart(self._namespace.engine).call(build_and_note)

    def put(self, entries: Mapping[str, Any]) -> None:
        """Store entries, in one request where the backend can."""
        self._namespace.engine.declare(_SPACE)
        self._rows.put_many({name: PLAIN.encode(value) for name, value in entries.items()}, NEVER)

    def replace(self, name: str, value: Any, version: str) -> None:
        """Store an entry, unless it has been written again or removed."""
        with suppress_lost_race():
            self._rows.put(name, PLAIN.encode(value), NEVER, version)

    def names(self, prefix: str, after: str | None, limit: int) -> list[str]:
        """The first `limit` names with this prefix that follow `after`, in one request."""
        return list(islice(self._namespace.names(LOOKUPS, prefix, after, limit), limit))

    def get(self, names: Iterable[str]) -> dict[str, Entry]:
        """Those that exist. If one is damaged, the next `ensure` builds every index again."""
        found = {}
        for name, row in self._rows.each_or_error(names):
            if isinstance(row, Row):
                found[name] = Entry(
                    value=PLAIN.decode(row.data), version=row.version, expires_at=None
                )
            elif isinstance(row, CorruptDataError):
                self._namespace.remove(LOOKUPS, name)
                self._outdate()
            else:
                raise row
        return found

    def discard(self, names: Iterable[str]) -> None:
        """Remove entries whose names will not be used again, in one request."""
        if keys := [self._namespace.key(LOOKUPS, name) for name in names]:
            self._namespace.engine.store.discard(keys)

    def delete(self, name: str, version: str) -> None:
        """Remove an entry, unless it has been written again."""
        with suppress(ConflictError):
            self._namespace.engine.store.delete(self._namespace.key(LOOKUPS, name), version)

    def _outdate(self) -> None:
        if DECLARATION + LOOKUPS in self._namespace.engine.marker.details:
            self._namespace.remove(LOOKUPS, _BUILT)
