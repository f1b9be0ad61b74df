"""Telling an exception from a signal handler, such as KeyboardInterrupt, from a real failure.

The codec turns failures into refusals, stand-ins and reports of damage. An interrupt must
become none of those, and must reach the caller as it was raised.
"""

from collections.abc import Callable
from typing import Any

from statekeep._errors import EncodingError


def is_native(error: BaseException) -> bool:
    """Whether C code raised this directly. One from a signal handler has a Python frame."""
    return error.__traceback__ is not None and error.__traceback__.tb_next is None


def raise_if_interrupt(error: Exception, call: Callable[[], object]) -> None:
    """Repeat `call`, which raised `error`. If it does not fail alike, raise the interrupt."""
    first, second = _origin(error), _failure(call)
    if type(second) is not type(first):
        # If both calls failed, a third shows which of them was interrupted.
        raise (second if second and type(_failure(call)) is type(first) else first) from None


def or_none(call: Callable[[], Any]) -> Any:
    """Return what `call` does, or None if it fails for another reason than an interrupt."""
    try:
        return call()
    except Exception as error:
        raise_if_interrupt(error, call)
        return None


def _failure(call: Callable[[], object]) -> BaseException | None:
    try:
        call()
    except Exception as error:
        return _origin(error)
    return None


def _origin(error: BaseException) -> BaseException:
    while isinstance(error, EncodingError) and error.__cause__:
        error = error.__cause__
    return error
