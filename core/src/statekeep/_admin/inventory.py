"""Everything in a namespace and below it, and work on all of it in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from statekeep._errors import CorruptDataError
from statekeep._records import Damage, Kind, Location
from statekeep._storage.cached_log import View
from statekeep._storage.namespace import KEYS, LOGS, NAMESPACES, THREADS, Namespace
from statekeep._storage.thread_log import ThreadLog

T = TypeVar("T")
R = TypeVar("R")
Progress = Callable[[int, int], object]

DATA: tuple[Kind, ...] = (KEYS, THREADS, *LOGS)
KINDS: tuple[Kind, ...] = (NAMESPACES, *DATA)
_WORKERS = 8
LARGE_BYTES = 4_000_000


class _LargeError(Exception):
    """This log should not be in memory beside a pool's worth of others."""


class Part(NamedTuple):
    """A key, a namespace, or a thread's record, state or conversation."""

    namespace: Namespace
    path: tuple[str, ...]
    kind: Kind
    name: str
    in_pool: bool = False

    @property
    def key(self) -> str:
        return self.namespace.key(self.kind, self.name)

    def log(self) -> ThreadLog[Any]:
        """Outside the cache, so that busy threads are not pushed out of it."""
        assert self.kind != NAMESPACES
        return ThreadLog(self.namespace, LOGS[self.kind], self.name, cached=False)

    def read(self, operation: Callable[[View], T], *, whole: bool = True) -> T:
        def run(view: View) -> T:
            if whole and self.in_pool and view.journal.size > LARGE_BYTES:
                raise _LargeError
            return operation(view)

        return self.log().read(run, tail=64 if whole else 1)

    def location(self) -> Location:
        return Location(kind=self.kind, namespace=self.path, name=self.name)

    def damage(self, problem: object) -> Damage:
        return Damage(kind=self.kind, namespace=self.path, name=self.name, problem=str(problem))


class Inventory:
    """Parts in order of namespace, kind and name. Each pass lists them again."""

    def __init__(self, top: Namespace, kinds: Sequence[Kind] = KINDS) -> None:
        self._top = top
        self._kinds = kinds

    def __iter__(self) -> Iterator[Part]:
        # Listed first, or a copy into a namespace below the source would never end.
        for namespace in list(self._top.walk()):
            path = namespace.path[len(self._top.path) :]
            for kind in self._kinds:
                for name in namespace.names(kind):
                    yield Part(namespace, path, kind, name)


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


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[T, R]]:
    """Each item with its result, in order. Large logs are done one at a time."""
    waiting: deque[tuple[T, Future[R]]] = deque()

    def oldest() -> tuple[T, R]:
        item, future = waiting.popleft()
        return item, work(item) if isinstance(future.exception(), _LargeError) else future.result()

    # Not the Keep's own pool, where an async twin would be waiting for its own workers.
    pool = ThreadPoolExecutor(_WORKERS, "statekeep-bulk")
    try:
        for item in items:
            given = item._replace(in_pool=True) if isinstance(item, Part) else item
            waiting.append((item, pool.submit(work, given)))
            if len(waiting) >= 2 * _WORKERS:
                yield oldest()
        while waiting:
            yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)


def survey(
    work: Callable[[Part], R], parts: Inventory, progress: Progress | None
) -> Iterator[tuple[Part, R | Damage]]:
    """`work` on every part. One that is damaged gives its `Damage` and stops nothing."""
    return Meter(progress, parts).count(in_parallel(tolerant(work), parts))


def tolerant(work: Callable[[Part], R]) -> Callable[[Part], R | Damage]:
    def run(part: Part) -> R | Damage:
        try:
            return work(part)
        except CorruptDataError as error:
            return part.damage(error)

    return run
