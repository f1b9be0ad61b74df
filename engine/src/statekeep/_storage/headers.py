"""A record's header: a MessagePack list of fields, whose number and types the log fixes."""

from collections.abc import Sequence
from typing import Any

from ormsgpack import packb, unpackb

from statekeep._codec import PLAIN
from statekeep._errors import NewerDataError

_UNKNOWN = "a record has a header that this release does not know"


def pack_header(fields: list[Any]) -> bytes:
    try:
        return packb(fields)
    except TypeError:  # an id with a lone surrogate
        return PLAIN.encode(fields)


def parse_header(header: bytes, types: Sequence[Any]) -> list[Any]:
    """The fields of a header that has passed its checksum, less a last map of optional ones."""
    fields, _ = _split(header)
    if len(fields) == len(types) and all(map(isinstance, fields, types)):
        return fields
    raise NewerDataError(_UNKNOWN)


def optional_fields(header: bytes) -> dict[str, Any]:
    return _split(header)[1] or {}


def with_optional_fields(header: bytes, optional: dict[str, Any]) -> bytes:
    """`header` with these optional fields in place of its own."""
    fields, before = _split(header)
    if optional:
        return pack_header([*fields, optional])
    return header if before is None else pack_header(fields)


def _split(header: bytes) -> tuple[list[Any], dict[str, Any] | None]:
    try:
        fields = unpackb(header)
    except ValueError:  # an id with a lone surrogate
        fields = PLAIN.decode(header, None, True)
    if type(fields) is not list or not fields:
        raise NewerDataError(_UNKNOWN)
    return fields, fields.pop() if type(fields[-1]) is dict else None
