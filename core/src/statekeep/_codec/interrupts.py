"""Telling an exception from a signal handler, such as KeyboardInterrupt, from a real failure.

The codec turns failures into refusals, stand-ins and reports of damage. An interrupt must
become none of those, and must reach the caller as it was raised.
"""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from statekeep._errors import EncodingError

F = TypeVar("F", bound=Callable[..., Any])

# An entry of CPython's exception table is four numbers: start, length, handler and stack depth.
# Each is written six bits to a byte, with 0x40 on all its bytes but the last.
_NUMBER = rb"[\x40-\x7f]*[\x00-\x3f]"
_FIRST_ENTRY = re.compile(rb"([\x80-\xbf])%b(%b%b)" % (_NUMBER, _NUMBER, _NUMBER))


def try_from_entry(hook: F) -> F:
    """Make the `try` that a function starts with cover the function's entry too.

    ormsgpack discards whatever a hook raises, so a hook must save its own exception. A signal
    that arrives while ormsgpack works is raised on entry to the next hook, where no `try`
    statement can reach. This changes the one function that it is given.

    Under a debugger or a profiler, Python 3.11 blames the instruction before the entry. A function
    has one only if it has a free variable, which is why each hook mentions `super`.
    """
    code = hook.__code__
    if first := _FIRST_ENTRY.match(code.co_exceptiontable):
        entry = bytes([0x80, first[1][0] & 0x3F]) + first[2]
        hook.__code__ = code.replace(co_exceptiontable=entry + code.co_exceptiontable)
    return hook


def is_native(error: BaseException) -> bool:
    """Whether C code that the catching function called raised this, and no Python handler did."""
    return error.__traceback__ is not None and error.__traceback__.tb_next is None


def raise_if_interrupt(error: Exception, call: Callable[[], object]) -> None:
    """`call` raised `error`. A real failure happens again, so return only if this one does."""
    first, second = _origin(error), _failure(call)
    if type(second) is not type(first):
        # If both calls failed, a third shows which of them was interrupted.
        raise (second if second and type(_failure(call)) is type(first) else first) from None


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
