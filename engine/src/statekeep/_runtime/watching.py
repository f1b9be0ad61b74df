"""Timing and reporting the calls of the public API.

An object that is watched gets a subclass whose methods do that, so one that is not pays nothing.
A call is any method that has an async twin.
"""

import inspect
from collections.abc import Callable, Generator, Iterator
from contextvars import copy_context
from functools import lru_cache, wraps
from time import perf_counter
from typing import Any, Literal, TypeVar

from statekeep._errors import BackendError, ConfigError, ConflictError, WrongTypeError
from statekeep._runtime.events import Event
from statekeep._runtime.twins import namespace_of
from statekeep_core._calls import Call, current_call, logger

T = TypeVar("T")
OnEvent = Callable[[Event], object]
_Method = Callable[..., Any]

_SLOW_SECONDS = 1.0
# A read here takes microseconds, so timing it would show. They are only timed on request.
_LOCAL = frozenset({"memory", "file", "sqlite"})
# These take as long as the store is large, as does whatever takes `progress`.
_LONG = frozenset({"keep.erase", "keep.redact", "keep.restore", "keep.sweep"})


def check_on_event(on_event: object) -> None:
    if on_event is not None and not callable(on_event):
        raise WrongTypeError(f"on_event must be a function, not {type(on_event).__name__}.")
    if inspect.iscoroutinefunction(on_event):
        raise ConfigError("on_event must not be async, since sync calls have no loop to run it on.")


class Watcher:
    """Where the calls of one opened URI are reported."""

    def __init__(self, uri: str, on_event: OnEvent | None, slow_seconds: float | None) -> None:
        self.uri = uri
        self.backend = uri.partition(":")[0].rpartition("+")[2]
        self.on_event = on_event
        self.slow_seconds = _SLOW_SECONDS if slow_seconds is None else slow_seconds
        self.is_on = on_event is not None or slow_seconds is not None or self.backend not in _LOCAL
        self._has_failed = False

    def log_slow(self, operation: str, seconds: float) -> None:
        logger.warning("Slow call: %s took %.3f s on %s.", operation, seconds, self.uri)

    def report(
        self, call: Call, operation: str, seconds: float, error: BaseException | None
    ) -> None:
        """Run this while `call` is current, so that `on_event` may use the Keep and not recur."""
        if self.on_event is None:
            return
        event = Event(
            operation=operation,
            backend=self.backend,
            uri=self.uri,
            started_ns=call.started_ns,
            duration=seconds,
            bytes_read=call.bytes_read,
            bytes_written=call.bytes_written,
            retries=call.retries,
            outcome=_outcome(error),
            error=None if error is None else type(error).__name__,
        )
        try:
            self.on_event(event)
        except Exception as failure:
            # The call's own error, as the context, could name a key or a part of a value.
            failure.__suppress_context__ = True
            log = logger.debug if self._has_failed else logger.error
            self._has_failed = True
            log("on_event raised. Its later errors are logged at DEBUG.", exc_info=failure)


def watch(owner: T, noun: str) -> T:
    """Have the calls of `owner` timed and reported as "`noun`.method", and return it.

    Its calls are the methods that have a `twin`. It has its Keep in the attribute `keep`.
    """
    watcher: Watcher = namespace_of(owner).engine.watcher
    if watcher.is_on:
        plain = vars(type(owner)).get("_unwatched", type(owner))
        owner.__class__ = _watched(plain, noun, watcher.slow_seconds, watcher.on_event is not None)
    return owner


@lru_cache(maxsize=256)
def _watched(cls: type, noun: str, slow_seconds: float, reports: bool) -> type:
    members: dict[str, Any] = {"_unwatched": cls, "__slots__": ()}
    for name in dir(cls):
        method, twin = inspect.getattr_static(cls, name), getattr(cls, f"a{name}", None)
        if name == "close" or not (inspect.isfunction(method) and inspect.isfunction(twin)):
            continue
        operation = f"{noun}.{name}"
        is_long = operation in _LONG or "progress" in inspect.signature(method).parameters
        calls = _Calls(cls, name, operation, float("inf") if is_long else slow_seconds)
        if not inspect.iscoroutinefunction(twin):
            if reports:
                members[name] = wraps(method)(calls.reported_listing())
        elif reports:
            members[name] = wraps(method)(calls.reported())
            members[f"a{name}"] = wraps(twin)(calls.reported_twin())
        elif not is_long:
            members[name] = wraps(method)(calls.timed())
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__doc__": cls.__doc__}
    return type(cls)(cls.__name__, (cls,), members | names)


class _Calls:
    """Makes the wrappers of one method. They look it up each time, as a test may patch it.

    A call runs in a copy of its caller's context, so no interrupt can leave it the current one.
    """

    def __init__(self, cls: type, name: str, operation: str, slow_seconds: float) -> None:
        self._cls = cls
        self._name = name
        self._operation = operation
        self._slow_seconds = slow_seconds

    def timed(self) -> _Method:
        cls, name, slow_seconds = self._cls, self._name, self._slow_seconds

        def run(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            began = perf_counter()
            try:
                return getattr(cls, name)(owner, *args, **kwargs)
            finally:
                if (seconds := perf_counter() - began) >= slow_seconds:
                    _watcher_of(owner).log_slow(self._operation, seconds)

        return run

    def reported(self) -> _Method:
        def measure(watcher: Watcher, method: _Method, args: Any, kwargs: Any) -> Any:
            call, began = Call(watcher), perf_counter()
            current_call.set(call)
            try:
                result = method(*args, **kwargs)
            except BaseException as error:
                self._end(watcher, call, perf_counter() - began, error)
                raise
            self._end(watcher, call, perf_counter() - began, None)
            return result

        def run(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            watcher, method = _watcher_of(owner), getattr(self._cls, self._name)
            if _is_within_call(watcher):
                return method(owner, *args, **kwargs)
            return copy_context().run(measure, watcher, method, (owner, *args), kwargs)

        return run

    def reported_twin(self) -> _Method:
        async def run(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            watcher, twin = _watcher_of(owner), getattr(self._cls, f"a{self._name}")
            if _is_within_call(watcher):
                return await twin(owner, *args, **kwargs)
            call, began, outer = Call(watcher), perf_counter(), current_call.get()
            try:
                # A coroutine cannot be given a context. The worker gets a copy of this one.
                current_call.set(call)
                result = await twin(owner, *args, **kwargs)
            except BaseException as error:
                self._end(watcher, call, perf_counter() - began, error)
                raise
            else:
                self._end(watcher, call, perf_counter() - began, None)
            finally:
                call.owner = None
                current_call.set(outer)
            return result

        return run

    def reported_listing(self) -> _Method:
        def measure(watcher: Watcher, items: Iterator[T]) -> Generator[T, None, None]:
            if _is_within_call(watcher):
                yield from items
                return
            call, context, seconds, end = Call(watcher), copy_context(), 0.0, object()
            context.run(current_call.set, call)
            try:
                while True:
                    began = perf_counter()
                    try:
                        item: Any = context.run(next, items, end)
                    finally:
                        seconds += perf_counter() - began
                    if item is end:
                        break
                    yield item
            except GeneratorExit:
                if isinstance(items, Generator):
                    context.run(items.close)
            except BaseException as error:
                context.run(watcher.report, call, self._operation, seconds, error)
                raise
            context.run(watcher.report, call, self._operation, seconds, None)

        def run(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            items = getattr(self._cls, self._name)(owner, *args, **kwargs)
            return measure(_watcher_of(owner), items)

        return run

    def _end(
        self, watcher: Watcher, call: Call, seconds: float, error: BaseException | None
    ) -> None:
        try:
            if seconds >= self._slow_seconds:
                watcher.log_slow(self._operation, seconds)
            watcher.report(call, self._operation, seconds, error)
        finally:
            call.owner = None


def _watcher_of(owner: object) -> Watcher:
    watcher: Watcher = namespace_of(owner).engine.watcher
    return watcher


def _is_within_call(watcher: Watcher) -> bool:
    return (call := current_call.get()) is not None and call.owner is watcher


def _outcome(error: BaseException | None) -> Literal["ok", "conflict", "error", "unknown"]:
    if error is None:
        return "ok"
    if isinstance(error, ConflictError):
        return "conflict"
    # An interrupt or a cancellation does not stop a write that is on its way.
    is_unclear = isinstance(error, BackendError) and error.outcome_unknown
    return "unknown" if is_unclear or not isinstance(error, Exception) else "error"
