"""A log in a space that a later release has declared, whose records this one only moves."""

from collections.abc import Iterator, Sequence
from functools import cache

from statekeep._storage.cached_log import CachedLog
from statekeep._storage.catalog import Times
from statekeep._storage.journal import Body


class _DeclaredLog(CachedLog):
    def rewrite(self, bodies: Sequence[Body], times: Times | None = None) -> None:
        # The thread catalog knows nothing of this space.
        self.namespace.before_create()
        self.journal.rewrite(bodies)
        self.namespace.after_create(lambda: self.journal.rewrite([]))

    def times(self) -> list[int]:
        return []

    def values(self) -> Iterator[bytes]:
        return iter(())

    def reset(self) -> None:
        """It has no index."""

    def weight(self) -> int:
        return self.journal.weight


@cache
def declared_log(space: str) -> type[CachedLog]:
    return type("DeclaredLog", (_DeclaredLog,), {"space": space})
