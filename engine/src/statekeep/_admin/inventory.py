"""Everything in a namespace and below it, and work on all of it in bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, TypeVar, cast

from statekeep._admin.plugin_data import log_class
from statekeep._errors import CorruptDataError, NewerDataError
from statekeep._messages.log import MessageLog
from statekeep._records import Damage, Kind, Location, Status
from statekeep._states.log import StateLog
from statekeep._storage.bulk import pages
from statekeep._storage.cached_log import CachedLog
from statekeep._storage.held_locks import as_bulk_work
from statekeep._storage.namespace import Namespace
from statekeep._storage.spaces import NAMESPACES, SPACES, STATES, THREADS, Declared
from statekeep_core import in_parallel

T = TypeVar("T")
R = TypeVar("R")
Progress = Callable[[int, int], object]

KINDS = cast(tuple[Kind, ...], tuple(SPACES))
DATA = tuple(kind for kind in KINDS if kind != NAMESPACES)
LOG_CLASSES: dict[str, type[CachedLog]] = {log.space: log for log in (StateLog, MessageLog)}
LARGE_BYTES = 4_000_000


class _LargeError(Exception):
    """This log should not be in memory beside a pool's worth of others."""


class Part(NamedTuple):
    """A key, a namespace, or a thread's record, state or conversation."""

    namespace: Namespace
    path: tuple[str, ...]
    kind: str
    name: str
    in_pool: bool = False
    #: In a copy, the times that the original's thread has in its catalog.
    times: tuple[int, int] | None = None
    #: In a copy, the status of the original's thread.
    status: Status | None = None
    #: If `kind` is a plugin's space, how that is declared.
    declared: Declared | None = None

    @property
    def is_log(self) -> bool:
        return self.declared.is_log if self.declared else self.kind in LOG_CLASSES

    @property
    def key(self) -> str:
        return self.namespace.key(self.kind, self.name)

    def log(self) -> CachedLog:
        cls = log_class(self.kind) if self.declared else LOG_CLASSES[self.kind]
        return cls.of(self.namespace, self.name, cached=False)

    def read(self, operation: Callable[[CachedLog], T], *, whole: bool = True) -> T:
        """Run `operation(log)`. `whole` says that it needs more than the log's last record."""
        log = self.log()

        def run() -> T:
            if whole and self.in_pool and log.journal.size > LARGE_BYTES:
                raise _LargeError
            return operation(log)

        return log.read(run, tail=64 if whole else 1)

    def write(self, operation: Callable[[Any], T]) -> T:
        """Run `operation(log)`, which may need the whole log and may change it."""
        # A busy thread's saves queue behind its cached log, where they cannot overtake a prune.
        log = LOG_CLASSES[self.kind].of(self.namespace, self.name, cached=self.kind == STATES)

        def run() -> list[T]:
            return [] if self.in_pool and log.journal.size > LARGE_BYTES else [operation(log)]

        if done := as_bulk_work(lambda: log.write(run, fresh=True)):
            return done[0]
        raise _LargeError

    def remove(self) -> None:
        self.namespace.remove(self.kind, self.name)

    def location(self) -> Location:
        return Location(kind=self.kind, namespace=self.path, name=self.name)

    def damage(self, problem: object) -> Damage:
        return Damage(
            **dict(self.location()),
            problem=str(problem),
            is_newer=isinstance(problem, NewerDataError),
        )


class Inventory:
    """Parts in order of namespace, kind and name. Each pass lists them again.

    With `declared`, the kinds are followed by plugins' spaces, but for derived ones.
    """

    def __init__(
        self, top: Namespace, kinds: Sequence[Kind] = KINDS, *, declared: bool = False
    ) -> None:
        self._has_declared = declared
        self._top = top
        self._kinds = kinds

    def __iter__(self) -> Iterator[Part]:
        spaces = self._top.engine.declared() if self._has_declared else []
        later = {space.name: space for space in spaces if not space.is_derived}
        # Listed first, or a copy into a namespace below the source would never end.
        for namespace in list(self._top.walk()):
            path = namespace.path[len(self._top.path) :]
            for kind in (*self._kinds, *later):
                for name in namespace.names(kind):
                    yield Part(namespace, path, kind, name, declared=later.get(kind))


def all_threads(top: Namespace) -> Iterator[Part]:
    """A part for each thread here and below, whichever of its logs and its info it has."""
    for namespace in top.walk():
        for name in namespace.thread_ids():
            yield Part(namespace, namespace.path[len(top.path) :], THREADS, name)


class Meter:
    """Counts steps for a `progress` callback. Their total is only worked out if there is one."""

    def __init__(self, progress: Progress | None, steps: Iterable[object], passes: int = 1) -> None:
        self._progress = progress
        self._total = passes * sum(1 for _ in steps) if progress else 0
        self._done = 0

    def count(self, steps: Iterable[T]) -> Iterator[T]:
        for step in steps:
            yield step
            self._done += 1
            if self._progress:
                self._progress(self._done, max(self._done, self._total))


def each_result(work: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[T, R]]:
    """Each item with its result, in order. Several run at once, but large logs one at a time."""

    def small(item: T) -> tuple[T, list[R]]:
        try:
            return item, [work(item._replace(in_pool=True) if isinstance(item, Part) else item)]
        except _LargeError:
            return item, []

    # Not on the Keep's workers, where an async twin would be waiting for itself.
    for item, done in in_parallel(small, items):
        yield item, done[0] if done else work(item)


def survey(
    work: Callable[[Part], R],
    parts: Inventory,
    progress: Progress | None,
    in_bulk: Callable[[Namespace, str, list[str]], Mapping[str, R]] | None = None,
) -> Iterator[tuple[Part, R | Damage]]:
    """`work` on every part. One that cannot be read gives its `Damage` and stops nothing.

    `in_bulk` is asked first, about a page of names at a time. It gives the results that it can.
    """

    def results() -> Iterator[tuple[Part, R | Damage]]:
        if in_bulk is None:
            yield from each_result(tolerant(work), parts)
            return
        for (namespace, kind), alike in groupby(parts, lambda part: (part.namespace, part.kind)):
            for page in pages(alike):
                known = in_bulk(namespace, kind, [part.name for part in page])
                yield from ((part, known[part.name]) for part in page if part.name in known)
                yield from each_result(tolerant(work), (p for p in page if p.name not in known))

    return Meter(progress, parts).count(results())


def tolerant(work: Callable[[Part], R]) -> Callable[[Part], R | Damage]:
    def run(part: Part) -> R | Damage:
        try:
            return work(part)
        except (CorruptDataError, NewerDataError) as error:
            return part.damage(error)

    return run
