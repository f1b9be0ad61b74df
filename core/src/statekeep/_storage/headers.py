"""A record's header: a MessagePack list of fields, whose number and types the log fixes."""

from collections.abc import Sequence
from typing import Any

from ormsgpack import packb, unpackb

from statekeep._codec import PLAIN
from statekeep._errors import NewerDataError


def pack_header(fields: list[Any]) -> bytes:
    try:
        return packb(fields)
    except TypeError:  # an id with a lone surrogate
        return PLAIN.encode(fields)


def parse_header(header: bytes, types: Sequence[Any]) -> list[Any]:
    """The fields of a header that has passed its checksum, less a last map of optional ones."""
    try:
        fields = unpackb(header)
    except ValueError:  # an id with a lone surrogate
        fields = PLAIN.decode(header, None, True)
    if type(fields) is list:
        if len(fields) == len(types) + 1 and type(fields[-1]) is dict:
            del fields[-1]
        if len(fields) == len(types) and all(map(isinstance, fields, types)):
            return fields
    raise NewerDataError("a record has a header that this release does not know")
