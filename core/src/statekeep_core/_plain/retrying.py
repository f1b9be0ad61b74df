"""Retrying a plain backend's requests after a failure that may pass."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar, TypeVarTuple

from statekeep_core._contracts import ANY, CheckpointerBackend, Expected, Limits
from statekeep_core._errors import BackendError, ConflictError, CorruptDataError
from statekeep_core._layers import B, CheckpointerLayer, Layer
from statekeep_core._parallel import shielded
from statekeep_core._retry import Retry

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class Retrying(Layer[B]):
    def __init__(self, inner: B, limits: Limits) -> None:
        super().__init__(inner)
        self.limits = limits

    def _once(self, call: Callable[[*Ts], T], *arguments: *Ts) -> T:
        if self.inner.needs_shielding:
            return shielded(partial(call, *arguments))
        return call(*arguments)

    def _forward(self, call: Callable[[*Ts], T], *arguments: *Ts, if_unclear: bool = True) -> T:
        retry = Retry(self.limits.patience)
        while True:
            try:
                return self._once(call, *arguments)
            except BackendError as error:
                if error.outcome_unknown and not if_unclear:
                    raise
                retry.after_failure(error)


class RetryingLogs(Retrying[CheckpointerBackend], CheckpointerLayer):
    """Does not repeat a write that may have landed. The engine looks for its records instead."""

    def append(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        return self._forward(self.inner.append, key, records, if_version, if_unclear=False)

    def rewrite(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        return self._forward(self.inner.rewrite, key, records, if_version, if_unclear=False)

    def delete(self, key: str, if_version: Expected) -> bool:
        # Always send a version, so that a request that arrives late cannot remove a later log.
        with suppress(CorruptDataError):
            for _ in Retry() if if_version is ANY else ():
                with suppress(ConflictError):
                    found = self.read(key, 0, 0)
                    return found is not None and self.delete(key, found.version)
        return self._forward(self.inner.delete, key, if_version, if_unclear=False)
