"""The threads on which a Keep runs sync calls for async callers.

They are not daemons, so a write that has started finishes before its process ends. An idle one
ends by itself, so they need no exit hook. docs/architecture.md says why this is not a
`ThreadPoolExecutor`.

The program's own code may wait for another call on the same Keep, so the two must never need the
same worker. Calls that are known to run such code get a pool apart. Any call that is made from
within another goes to a pool below that one's.
"""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from statekeep._errors import BackendError
from statekeep._runtime.stats import WorkerStats

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

T = TypeVar("T")

# Also the longest that an idle worker delays the end of a program that did not close its Keep.
_IDLE_SECONDS = 0.2
_STARTS_PER_PASS = 4
# A loop that takes longer over one pass may be blocked until a job is done.
_LONGEST_PASS_SECONDS = 1.0


class _Job(NamedTuple):
    call: Callable[[], Any]
    context: contextvars.Context
    future: "Future[Any]"
    queue: Hashable


class _Within:
    """Marks the context of a job, and of every task and thread that the job passes it to."""

    def __init__(self, pool: "Workers") -> None:
        #: None once the job has ended.
        self.pool: Workers | None = pool
        outer = _within.get()
        while outer and outer.pool is None:
            outer = outer.outer
        self.outer: _Within | None = outer


_within = contextvars.ContextVar[_Within | None]("statekeep_job", default=None)


class _Queues:
    """Decides which job is next, so that the jobs of one log or key cannot take every worker.

    The first job of a queue may always start. Those behind it wait without a worker, except that
    `spare` of them in all may start early, which lets concurrent attachments share one write.
    """

    def __init__(self, spare: int) -> None:
        self.ready: deque[_Job] = deque()
        self._spare = spare
        self._running: dict[Hashable, int] = {}
        self._waiting: dict[Hashable, deque[_Job]] = {}

    def __len__(self) -> int:
        return len(self.ready) + sum(map(len, self._waiting.values()))

    def take(self) -> _Job | None:
        while self.ready:
            job = self.ready.popleft()
            if job.queue is None:
                return job
            if job.queue not in self._waiting and self._may_start(job.queue):
                return self._start(job)
            self._waiting.setdefault(job.queue, deque()).append(job)
        return None

    def finish(self, job: _Job) -> _Job | None:
        """Count `job` as done, and give the one that takes its place, if any was waiting."""
        if job.queue is None:
            return None
        if others := self._running.pop(job.queue) - 1:
            self._running[job.queue] = others
            self._spare += 1
        if not (waiting := self._waiting.get(job.queue)):
            return None
        if len(waiting) == 1:
            del self._waiting[job.queue]
        return self._start(waiting.popleft())

    def _may_start(self, queue: Hashable) -> bool:
        return queue not in self._running or self._spare > 0

    def _start(self, job: _Job) -> _Job:
        others = self._running.get(job.queue, 0)
        self._running[job.queue] = others + 1
        self._spare -= others > 0
        return job


class _Pace:
    """Lets only a few jobs start for each pass of the event loop that submits them.

    Otherwise the workers take the GIL from a busy loop, and then hand it hundreds of results for
    one pass. A loop with time to spare makes its passes at once, so jobs that wait on storage
    still run side by side.
    """

    def __init__(self) -> None:
        self._loop_id = 0
        self._started = 0
        self._deadline = 0.0

    def follow(self, loop: "AbstractEventLoop") -> None:
        """Pace only the loop that submitted last, since another may be blocked on its calls."""
        if self._loop_id != id(loop):
            self.reset()
            self._loop_id = id(loop)

    def reset(self) -> None:
        self._started = 0

    def must_wait(self) -> bool:
        return self._started >= _STARTS_PER_PASS and time.monotonic() < self._deadline

    def count(self, job: _Job, on_pass: Callable[[], None]) -> None:
        """Count `job` as started. After the last that may, have the loop call `on_pass`."""
        loop = job.future.get_loop()
        if id(loop) != self._loop_id or job.future.cancelled():
            return
        self._started += 1
        if self._started == _STARTS_PER_PASS:
            self._deadline = time.monotonic() + _LONGEST_PASS_SECONDS
        if self._started % _STARTS_PER_PASS == 0:
            try:
                loop.call_soon_threadsafe(on_pass)
            except RuntimeError:  # the loop is closed
                self.reset()


class Workers:
    """At most `limit` threads, started as they are needed.

    The workers do all the counting themselves. The caller's thread only adds a job in one step,
    so an interrupt, which only the main thread gets, cannot leave a count wrong.
    """

    def __init__(self, limit: int, family: object = None) -> None:
        self._limit = limit
        # The same for all of one Keep's pools.
        self._family = family or object()
        self._pools: dict[str, Workers] = {}
        #: The event loop whose thread is in `close`, and so runs nothing until the calls are done.
        self.blocked_loop: AbstractEventLoop | None = None
        self._lock = threading.Lock()
        self._news = threading.Condition(self._lock)
        self._queues = _Queues(spare=(limit - 1) // 2)
        self._pace = _Pace()
        self._threads: set[threading.Thread] = set()
        self._busy = 0
        self._closed = False

    def submit(self, call: Callable[[], T], queue: Hashable = None) -> "Future[T]":
        """Run `call` on a worker, after earlier calls with the same `queue`. Await the result."""
        caller = self._calling_pool()
        return (caller._pool("below", self._limit) if caller else self)._add(call, queue)

    def apart(self, name: str, at_least: int = 1) -> "Workers":
        """The pool for calls that run one kind of the program's own code, such as an embedder."""
        return self._pool(name, max(self._limit, at_least))

    def stats(self) -> WorkerStats:
        """`busy` counts this pool's workers, and `waiting` the calls for any pool."""
        with self._lock:
            busy, waiting, pools = self._busy, len(self._queues), list(self._pools.values())
        waiting += sum(pool.stats().waiting for pool in pools)
        return WorkerStats(limit=self._limit, busy=busy, waiting=waiting)

    def stop(self) -> None:
        """Refuse new calls. The workers end once they have run those that were made."""
        with self._lock:
            self._closed = True
            self._news.notify_all()
        for pool in self._pools.values():
            pool.stop()

    def close(self) -> None:
        """`stop`, and wait for the workers."""
        threads = self._all_threads()
        self.stop()
        # Two of the calls might otherwise wait for each other.
        if self._calling_pool():
            return
        while threads := threads or self._all_threads():
            self.blocked_loop = _running_loop() or self.blocked_loop
            threads.pop().join()

    def _add(self, call: Callable[[], T], queue: Hashable) -> "Future[T]":
        import asyncio  # noqa: PLC0415 (a program that never awaits need not import it)

        future: Future[T] = asyncio.get_running_loop().create_future()
        job = _Job(call, contextvars.copy_context(), future, queue)
        with self._lock:
            if self._closed:
                raise closed()
            self._pace.follow(future.get_loop())
            self._queues.ready.append(job)
            has_worker = self._wake_one()
        if not has_worker:
            self._serve(idle_seconds=0)
        return future

    def _pool(self, name: str, limit: int) -> "Workers":
        with self._lock:
            if self._closed:
                raise closed()
            if name not in self._pools:
                self._pools[name] = Workers(limit, self._family)
            return self._pools[name]

    def _calling_pool(self) -> "Workers | None":
        """The pool of the innermost of this Keep's jobs that the caller works for."""
        within = _within.get()
        while within:
            if (pool := within.pool) and pool._family is self._family:
                return pool
            within = within.outer
        return None

    def _all_threads(self) -> list[threading.Thread]:
        pools = list(self._pools.values())
        return [*self._threads, *(thread for pool in pools for thread in pool._all_threads())]

    def _wake_one(self) -> bool:
        """See that a worker will look at the ready jobs. False if there is none and can be none."""
        if len(self._threads) > self._busy:
            if not self._pace.must_wait():
                self._news.notify()
        elif len(self._threads) < self._limit:
            thread = threading.Thread(target=self._work, name="statekeep", daemon=False)
            try:
                thread.start()
            except RuntimeError:
                # From 3.12 on, Python starts no thread in a program that is ending.
                return bool(self._threads)
            self._threads.add(thread)
        return True

    def _on_pass(self) -> None:
        with self._lock:
            self._pace.reset()
            if self._queues.ready:
                self._news.notify()

    def _work(self) -> None:
        with self._lock:
            # If whoever started this thread was interrupted, it has not been counted yet.
            if threading.current_thread() not in self._threads:
                if len(self._threads) >= self._limit:
                    return
                self._threads.add(threading.current_thread())
        self._serve(_IDLE_SECONDS)

    def _serve(self, idle_seconds: float) -> None:
        job = None
        while job := job or self._next(idle_seconds):
            future, outcome = job.future, None if job.future.cancelled() else _outcome(job, self)
            # Idle before it answers, so that a caller's next call comes to the same warm thread.
            with self._lock:
                job = self._queues.finish(job)
                self._busy -= job is None
            if outcome:
                with suppress(RuntimeError):  # the loop is closed
                    future.get_loop().call_soon_threadsafe(_resolve, future, *outcome)
            # Or a worker that waits would keep its last result alive.
            del future, outcome

    def _next(self, idle_seconds: float) -> _Job | None:
        with self._lock:
            job, is_wanted = self._take(idle_seconds), True
            while job is None and (is_wanted or self._queues.ready) and not self._closed:
                is_wanted = self._news.wait(idle_seconds)
                job = self._take(idle_seconds)
            if job is None:
                self._threads.discard(threading.current_thread())
                return None
            self._busy += 1
            if self._queues.ready:
                self._wake_one()
            return job

    def _take(self, idle_seconds: float) -> _Job | None:
        # The loop makes no pass while its own thread runs the jobs, or closes the Keep.
        if idle_seconds and not self._closed and self._pace.must_wait():
            return None
        if job := self._queues.take():
            self._pace.count(job, self._on_pass)
        return job


def closed() -> BackendError:
    return BackendError("This Keep is closed. Open a new one.")


def _running_loop() -> "AbstractEventLoop | None":
    import asyncio  # noqa: PLC0415

    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _outcome(job: _Job, pool: Workers) -> tuple[Any, BaseException | None]:
    within = job.context.run(_Within, pool)
    job.context.run(_within.set, within)
    try:
        return job.context.run(job.call), None
    except StopIteration as error:
        # A future cannot hold this error, and whoever awaits it would wait for ever.
        failure = RuntimeError("A function given to statekeep raised StopIteration.")
        failure.__cause__ = error
        return None, failure
    except BaseException as error:
        return None, error
    finally:
        within.pool = None


def _resolve(future: "Future[T]", result: T, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
