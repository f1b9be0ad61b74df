"""Statements and parameters as libpq takes them.

psycopg's cursor finds an adapter for each value and each element, which doubles what a call costs.
"""

import re
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import Any

_BYTEA, _TEXT = 17, 25
# Dimensions, whether it may hold NULL, the type of the elements, their number, and the first index.
_ARRAY = struct.Struct("!5i")
_NULL = b"\xff" * 4


@lru_cache(256)
def numbered(statement: str) -> bytes:
    """With $1, $2 and so on for each %s."""
    numbers = count(1)
    return re.sub(
        "%[s%]", lambda m: "%" if m[0] == "%%" else f"${next(numbers)}", statement
    ).encode()


def encoded(parameters: Sequence[Any]) -> tuple[list[bytes | None], list[int]]:
    """Each value, and 1 if it is in binary form. The server infers the types from the statement.

    A parameter is None, an int, a str, bytes, or a list of str or of bytes, which may hold None.
    """
    values: list[bytes | None] = []
    formats = []
    for value in parameters:
        kind = type(value)
        if kind is str:
            values.append(value.encode())
        elif kind is int:
            values.append(b"%d" % value)
        else:
            values.append(_array(value) if kind is list else value)
        formats.append(int(kind is not int))
    return values, formats


def _array(elements: list[Any]) -> bytes:
    parts, kind = [b""], _BYTEA if elements else _TEXT
    for element in elements:
        if element is None:
            parts.append(_NULL)
            continue
        data = element
        if type(element) is str:
            data, kind = element.encode(), _TEXT
        parts += len(data).to_bytes(4), data
    parts[0] = _ARRAY.pack(1, 1, kind, len(elements), 1)
    return b"".join(parts)
