"""Base classes for a backend that stands in front of another, and passes its calls on."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, Generic, TypeVar, cast

from statekeep_core._contracts import CheckpointerBackend, StoreBackend, _Backend

B = TypeVar("B", bound=StoreBackend | CheckpointerBackend)
F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def _forwarded(method: F, *, writes: bool = False, unless_own: str | None = None) -> F:
    """Make a method that calls the inner backend's.

    A layer with its own `unless_own` gets the contract's default, which is built on that method.
    Otherwise a batch would go past a layer that changes the bytes of single calls.
    """

    def call(self: "Layer[Any]", *args: Any, **kwargs: Any) -> Any:
        if unless_own and getattr(type(self), unless_own).__code__ is not call.__code__:
            return method(self, *args, **kwargs)
        if writes and self._before_write:
            self._before_write()
        return self._forward(partial(getattr(self.inner, method.__name__), *args, **kwargs))

    return cast(F, update_wrapper(call, method, updated=()))  # not abstract, even if `method` is


class Layer(_Backend, Generic[B]):
    def __init__(self, inner: B, before_write: Callable[[], None] | None = None) -> None:
        """`inner` is the backend below. `before_write` is called before a write is passed on."""
        self.inner: B = inner
        self._before_write = before_write

    def __getattr__(self, name: str) -> Any:
        """Pass on what the contracts do not have, such as the methods for a plugin's own tools."""
        return getattr(super().__getattribute__("inner"), name)

    def _forward(self, call: Callable[[], T]) -> T:
        return call()

    delete = _forwarded(_Backend.delete, writes=True)
    scan = _forwarded(_Backend.scan)
    sweep = _forwarded(_Backend.sweep, writes=True)
    upgrade = _forwarded(_Backend.upgrade, writes=True)
    close = _forwarded(_Backend.close)


class StoreLayer(Layer[StoreBackend], StoreBackend):
    """A store that passes every call on to `inner`. Override those that you change.

    If you override `get` or `put` but not its batch methods, they call yours for each key.
    If you override a write here or `append` in your log layer, `can_commit` needs your `commit`.
    """

    _passes_commits = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        writes = {"commit", "put", "put_many", "delete", "discard"}
        cls._passes_commits = "commit" in next(vars(c) for c in cls.__mro__ if writes & {*vars(c)})

    @property
    def can_commit(self) -> bool:  # type: ignore[override]
        """Whether the store below can, and no write would slip past this layer."""
        return self._passes_commits and self.inner.can_commit

    get = _forwarded(StoreBackend.get)
    get_many = _forwarded(StoreBackend.get_many, unless_own="get")
    peek_many = _forwarded(StoreBackend.peek_many, unless_own="get")
    put = _forwarded(StoreBackend.put, writes=True)
    put_many = _forwarded(StoreBackend.put_many, writes=True, unless_own="put")
    commit = _forwarded(StoreBackend.commit, writes=True)
    discard = _forwarded(StoreBackend.discard, writes=True, unless_own="delete")
    remains = _forwarded(StoreBackend.remains)
    pool_stats = _forwarded(StoreBackend.pool_stats)


class CheckpointerLayer(Layer[CheckpointerBackend], CheckpointerBackend):
    """As `StoreLayer`, for logs. If you override `read` alone, each log is read through it."""

    read = _forwarded(CheckpointerBackend.read)
    read_many = _forwarded(CheckpointerBackend.read_many, unless_own="read")
    notify = _forwarded(CheckpointerBackend.notify)
    watch = _forwarded(CheckpointerBackend.watch)
    append = _forwarded(CheckpointerBackend.append, writes=True)
    rewrite = _forwarded(CheckpointerBackend.rewrite, writes=True)
    remains = _forwarded(CheckpointerBackend.remains, unless_own="read")


def beside(log: object, store: StoreBackend, below: StoreBackend) -> StoreBackend:
    """A layer's store, which cannot commit if an append would thereby slip past its `log`."""
    has_own = store is not below and type(store).commit is not StoreLayer.commit
    watches = getattr(type(log), "append", None) is not CheckpointerLayer.append
    if store.can_commit and not has_own and (watches or vars(log)["_before_write"]):
        store = StoreLayer(store) if store is below else store
        vars(store)["_passes_commits"] = False
    return store
