"""Reading one field of a stored value, without building the times and instances beside it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ormsgpack import packb, unpackb

from statekeep._codec.decoder import decode


def plain_field(data: bytes, pick: Callable[[Any], Any]) -> Any:
    """Return what `pick` takes from the value as plain data. It may be called twice."""
    # An extension is left as a slice, which can be neither indexed nor packed.
    with suppress(TypeError, AttributeError, ValueError):
        packb(field := pick(unpackb(data, ext_hook=slice)))
        return field
    return pick(decode(data, None))
