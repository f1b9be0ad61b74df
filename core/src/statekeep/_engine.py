"""What all the namespaces of one opened URI share: backends, codec, cache and threads."""

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from statekeep._cache import Cache
from statekeep._codec import Codec
from statekeep._errors import BackendError, CorruptDataError
from statekeep._logs.journal import Journal
from statekeep._logs.over_store import LogOverStore
from statekeep._logs.view import View
from statekeep._naming import Naming
from statekeep._turns import Turns
from statekeep.backend import ANY, CheckpointerBackend, Connection, PerProcess, StoreBackend

T = TypeVar("T")
V = TypeVar("V", bound=View)

_VIEW_OVERHEAD = 3500


class Engine:
    def __init__(self, connection: Connection, codec: Codec) -> None:
        settings = connection._settings
        self.connection = connection
        self.codec = codec
        self.turns = Turns(connection.store)
        self._cache = PerProcess(partial(Cache, settings.cache_bytes))
        self._pool = PerProcess(partial(ThreadPoolExecutor, settings.workers, "statekeep"))
        self._logs = connection.checkpointer or LogOverStore(connection.store, self._cache.get)
        self._closing = False
        self._closed = False

    @property
    def store(self) -> StoreBackend:
        if self._closed:
            raise _closed()
        return self.connection.store

    @property
    def logs(self) -> CheckpointerBackend:
        if self._closed:
            raise _closed()
        return self._logs

    def on_log(
        self,
        kind: type[V],
        key: str,
        subject: str,
        operation: Callable[[V], T],
        *,
        writes: bool = False,
        tail: int = 4,
        cached: bool = True,
    ) -> T:
        """Run `operation` on a log's view. `tail` is how many records it is likely to need."""
        logs = self.logs
        cache = self._cache.get() if cached else Cache(0)
        view: V | None = cache.get(key)
        if view is None:
            view = kind(Journal(key, logs))
            view.reset()
            cache.put(key, view, _VIEW_OVERHEAD)
        with view.lock, Naming(subject):
            try:
                return view.run(operation, self.turns, writes=writes, tail=tail)
            except CorruptDataError:
                view.journal.forget()
                raise
            finally:
                overhead = _VIEW_OVERHEAD + len(key)
                if view.weight() > cache.budget // 4:
                    view.shed(cache.budget - overhead)
                cache.put(key, view, view.weight() + overhead)

    def delete_log(self, key: str) -> bool:
        self._cache.get().drop(key)
        return self.logs.delete(key, ANY)

    def sweep(self) -> None:
        """Free what crashed writers left, in every namespace."""
        self.logs.sweep()
        self.turns.sweep()
        self.store.sweep()

    async def in_thread(self, call: Callable[[], T]) -> T:
        import asyncio  # noqa: PLC0415 (a program that never awaits need not import it)

        if self._closing:
            raise _closed()
        context = contextvars.copy_context()
        loop = asyncio.get_running_loop()
        try:
            future = loop.run_in_executor(self._pool.get(), context.run, _awaitable, call)
        except RuntimeError as error:
            raise _closed() from error
        return await future

    def close(self) -> None:
        """Let the async calls that have started finish, then close the backends."""
        self._closing = True
        if self._pool.made:
            self._pool.made.shutdown()
        if not self._closed:
            self._closed = True
            self._cache.made = None
            self.connection.close()


def _awaitable(call: Callable[[], T]) -> T:
    try:
        return call()
    except StopIteration as error:
        # A future cannot hold this error, and whoever awaits it would wait for ever.
        raise RuntimeError("A function given to statekeep raised StopIteration.") from error


def _closed() -> BackendError:
    return BackendError("This Keep is closed. Open a new one.")
