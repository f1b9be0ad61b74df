"""What an `OSError` means: a failure to report, a file in use, or a signal handler's exception."""

import errno
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

from statekeep_core import BackendError, Retry

P = ParamSpec("P")
T = TypeVar("T")

_PASSING = {errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOLCK, errno.EAGAIN}
_IN_USE_SECONDS = 10
_SHARING = " A new store is for its owner alone. To share it with a group, use chmod -R g+rwX."


def is_failure(error: BaseException) -> bool:
    """Whether the system raised this. A signal handler's `TimeoutError` has no number."""
    return isinstance(error, OSError) and error.errno is not None


def failure(error: OSError, *, outcome_unknown: bool = False) -> BackendError:
    """The error to report. A signal handler's exception is raised again as it is."""
    if not is_failure(error):
        raise error
    # Of a rename's two names, the first is only a scratch file's.
    where = f" ({name})" if (name := error.filename2 or error.filename) else ""
    hint = _SHARING if error.errno == errno.EACCES and sys.platform != "win32" else ""
    return BackendError(
        f"The store's folder cannot be used: {error.strerror}{where}.{hint}",
        retryable=error.errno in _PASSING and not outcome_unknown,
        outcome_unknown=outcome_unknown,
    )


@contextmanager
def ignoring_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_failure(error):
            raise


def translated(function: Callable[P, T]) -> Callable[P, T]:
    """Report failures as `BackendError`. On Windows, first wait for a file that is in use.

    Windows denies access to replace or remove a file while a reader has it open, and to open one
    that is being replaced. The call has changed nothing then, so it starts again, without its lock.
    """

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        retry = None
        while True:
            try:
                return function(*args, **kwargs)
            except OSError as error:
                failed = failure(error)
                in_use = sys.platform == "win32" and isinstance(error, PermissionError)
                if not in_use:
                    raise failed from error
                failed.retryable = True
                retry = retry or Retry(_IN_USE_SECONDS, longest_pause=0.05, routine=True)
                retry.after_failure(failed)

    return run
