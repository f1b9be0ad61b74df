"""One run at a time on a thread."""

import os
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Self

from statekeep._errors import ConfigError, LockedError, StatekeepError
from statekeep._runtime import clock
from statekeep._runtime.renewer import Renewal
from statekeep._storage.namespace import Namespace
from statekeep._storage.spaces import THREADS
from statekeep_core._calls import logger

if TYPE_CHECKING:
    from statekeep._api.leasing import Leasing

_RENEWALS_PER_TTL = 3
_LONGEST_PAUSE = 0.25


class Lock:
    """A thread's lock, for `with` or `async with`. Get one from `Keep.lock`. It is not reentrant.

    Raises:
        LockedError: Another run holds it, and did not release it in time.
    """

    def __init__(
        self, namespace: Namespace, thread_id: str, ttl: float | timedelta, wait: float | timedelta
    ) -> None:
        namespace.key(THREADS, thread_id)  # refuses a bad id now, and not on entering
        self._namespace = namespace
        self._thread_id = thread_id
        self._ttl = clock.duration(ttl, "ttl")
        self._wait = clock.duration(wait, "wait") / 1e6
        if not self._ttl:
            raise ConfigError("ttl must be more than 0.")
        # Tasks may share this object. Their blocks end in the order in which they took the lock.
        self._blocks: dict[Leasing, Renewal] = {}

    def __enter__(self) -> Self:
        leasing = self._new_leasing()
        try:
            for pause in self._pauses():
                with suppress(*([LockedError] if pause else [])):
                    leasing.take()
                    break
                time.sleep(pause)
            self._open(leasing)
        except BaseException:
            _release(self._close(leasing))
            raise
        return self

    def __exit__(self, *_: object) -> None:
        _release(self._close(next(iter(self._blocks))))

    async def __aenter__(self) -> Self:
        import asyncio  # noqa: PLC0415 (a program that never awaits need not import it)

        leasing = self._new_leasing()
        try:
            for pause in self._pauses():
                with suppress(*([LockedError] if pause else [])):
                    await leasing.atake()
                    break
                await asyncio.sleep(pause)
            self._open(leasing)
        except BaseException:
            await _arelease(self._close(leasing))
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await _arelease(self._close(next(iter(self._blocks))))

    def __repr__(self) -> str:
        return f"Lock({self._namespace}, thread_id={self._thread_id!r})"

    def _pauses(self) -> Iterator[float]:
        """For each try, how long to pause if it fails. The last has 0."""
        began = time.monotonic()
        while (waited := time.monotonic() - began) < self._wait:
            # Uneven, so that waiters do not keep asking at the same moment.
            pause = min(0.005 + waited / 4, _LONGEST_PAUSE) * (1 - os.urandom(1)[0] / 512)
            yield min(pause, self._wait - waited)
        yield 0

    def _new_leasing(self) -> "Leasing":
        from statekeep._api.leasing import Leasing  # noqa: PLC0415 (many programs never lock)

        return Leasing(self._namespace, self._thread_id, self._ttl)

    def _open(self, leasing: "Leasing") -> None:
        seconds = self._ttl / 1e6 / _RENEWALS_PER_TTL
        self._blocks[leasing] = renewal = partial(_renew, weakref.ref(self), leasing, seconds)
        self._namespace.engine.renewer.get().add(renewal, seconds)
        leasing.held_lock.open()

    def _close(self, leasing: "Leasing") -> "Leasing":
        leasing.held_lock.close()
        if renewal := self._blocks.pop(leasing, None):
            self._namespace.engine.renewer.get().remove(renewal)
        return leasing


@contextmanager
def _logging_failure(leasing: "Leasing") -> Iterator[None]:
    """A failed release must not hide the run's own error, or make a stored run look failed."""
    try:
        yield
    except StatekeepError as error:
        subject = leasing.held_lock.subject
        logger.warning("The lock on %s was not released, and will run out: %s", subject, error)


def _release(leasing: "Leasing") -> None:
    if leasing.may_be_stored:
        with _logging_failure(leasing):
            leasing.release()


async def _arelease(leasing: "Leasing") -> None:
    import asyncio  # noqa: PLC0415

    async def release() -> None:
        with _logging_failure(leasing):
            await leasing.arelease()

    if leasing.may_be_stored:
        # It goes on even if this task is cancelled.
        await asyncio.shield(release())


def _renew(lock: "weakref.ref[Lock]", leasing: "Leasing", seconds: float) -> float | None:
    if lock() is None or leasing.held_lock.has_ended:
        # An interrupt has cut the end of the block short, or kept it from being run.
        leasing.held_lock.close()
        _release(leasing)
        return None
    try:
        leasing.renew()
    except LockedError:
        pass  # it is logged, and the block still has to be watched for its end
    except StatekeepError as error:
        logger.warning("The lock on %s was not renewed: %s", leasing.held_lock.subject, error)
        return seconds / 2
    return seconds
