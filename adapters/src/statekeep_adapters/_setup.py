"""What every adapter does first: import its framework, and find its Keep."""

import os
import pkgutil
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self, TypeAlias, TypeVar

import statekeep
from statekeep.adapter import adapt, twin
from statekeep_adapters._runs import Runs

T = TypeVar("T")
Where: TypeAlias = statekeep.Keep | str | os.PathLike[str] | None


def keep_at(where: Where) -> statekeep.Keep:
    return where if isinstance(where, statekeep.Keep) else statekeep.open(where)


def by_name(_: object, name: Hashable) -> Hashable:
    """The `queue` of a twin whose first argument names its thread."""
    return name


class KeepOwner:
    """An adapter's Keep. It goes before the framework's class, which is given `options`."""

    _open = staticmethod(keep_at)
    _store_excluded: bool | None = None
    _adapted: tuple[statekeep.Keep, statekeep.Keep] | None = None

    def __init__(
        self, where: Where = None, *, store_excluded: bool | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self._store_excluded = store_excluded
        self.keep = self._open(where)
        self._runs_on = self.keep, Runs(self.keep)
        self._opened = self.keep is not where

    def close(self) -> None:
        """Close the Keep, unless it is the caller's own."""
        self._close()

    async def aclose(self) -> None:
        if keep := self._release():
            await keep.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Frameworks copy their contexts. A copy shares the Keep, and does not close it."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), _opened=False)
        return copy

    @property
    def _data(self) -> statekeep.Keep:
        """`keep`, with the rules of the frameworks' own stores. A program may replace `keep`."""
        keep = self.keep
        if (adapted := self._adapted) is None or adapted[0] is not keep:
            view = adapt(keep, drop_unknown_fields=True, store_excluded=self._store_excluded)
            adapted = self._adapted = keep, view
        return adapted[1]

    @property
    def _runs(self) -> Runs:
        """What runs have seen in one store says nothing of another, so a new `keep` forgets it."""
        if self._runs_on[0] is not self.keep:
            self._runs_on = self.keep, Runs(self.keep)
        return self._runs_on[1]

    async def _queued(self, name: Hashable, call: Callable[..., T], /, *args: Any) -> T:
        """Run `call`, which works on the thread or key `name`, in that name's queue."""
        result: T = await self._acall(name, call, *args)
        return result

    async def _begin_run(self, thread_id: str, read: Callable[[], T]) -> T:
        """The read with which a run begins. If the thread is erased, `_guarded` then refuses."""
        result: T
        result, guard = await self._queued(thread_id, self._runs.load, thread_id, read)
        self._runs.enter(thread_id, guard)
        return result

    def _guarded(self, thread_id: str, write: Callable[..., T], /, *args: Any) -> Callable[[], T]:
        return partial(self._runs.guard(thread_id).call, write, *args)

    def _call(self, name: Hashable, call: Callable[..., Any], /, *args: Any) -> Any:
        return call(*args)

    _acall = twin(_call, queue=by_name)

    # Apart from `close`, which some frameworks expect to be a coroutine.
    def _close(self) -> None:
        if keep := self._release():
            keep.close()

    def _release(self) -> statekeep.Keep | None:
        """The Keep to close, if there is one."""
        return self.keep if self._opened else None


def optional(name: str, default: Any) -> Any:
    """A framework's "module:attribute" that is private or that old releases lack, or `default`."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return default


@contextmanager
def needs_extra(extra: str, *, python: tuple[int, int] = (3, 11)) -> Iterator[None]:
    """`python` is the oldest that the framework runs on. Before it, the extra is empty."""
    install = f'in statekeep\'s checkout, run pip install ".[{extra}]"'
    try:
        yield
    except ModuleNotFoundError as error:
        newer = f"Python {python[0]}.{python[1]} or later and " if sys.version_info < python else ""
        raise ImportError(
            f"This adapter needs {newer}statekeep[{extra}]: {install}. ({error})"
        ) from error
    except ImportError as error:
        raise ImportError(
            "This adapter does not fit the installed release of its framework. If that is old: "
            f"{install}. If it is new, install the one in docs/frameworks.md. ({error})"
        ) from error
