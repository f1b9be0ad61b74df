"""A state's long lists of instances, such as its messages, packed a batch at a time.

A native call for each instance costs more than packing it does. A run is one extension that
holds the instances' code and then their flat forms, which are the same bytes as each has alone.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ormsgpack import Ext

from statekeep._codec.classes import NATIVE, Classes
from statekeep._codec.shapes import ENUM
from statekeep._codec.standard import RUN

_SHORTEST = 8
# Runs are looked for only in the small dicts near the top, so that looking costs nothing.
_LEVELS = 3
_WIDEST = 64
# The most items that a MessagePack array with a one-byte header has.
_BATCH = 15
_ARRAY_32 = b"\xdd"


def with_runs(value: Any, classes: Classes, pack: Callable[[Any], bytes], level: int = 0) -> Any:
    kind = type(value)
    if kind is dict and level < _LEVELS and len(value) <= _WIDEST:
        return {key: with_runs(item, classes, pack, level + 1) for key, item in value.items()}
    if kind is list and len(value) >= _SHORTEST and type(value[0]) not in NATIVE:
        # Whatever goes wrong, the ordinary route handles it or says where it is.
        with suppress(Exception):
            # A copy, since the count must hold even if another thread appends.
            return _run(value.copy(), classes, pack) or value
    return value


def _run(items: list[Any], classes: Classes, pack: Callable[[Any], bytes]) -> Ext | None:
    forms = {kind: classes.form(kind) for kind in set(map(type, items))}
    code, *others = {form.code for form in forms.values()}
    if others or code < ENUM:
        return None
    flatten = {kind: form.flatten for kind, form in forms.items()}
    parts: list[bytes | memoryview] = [_ARRAY_32, (1 + len(items)).to_bytes(4), pack(code)]
    for start in range(0, len(items), _BATCH):
        batch = pack([flatten[type(item)](item) for item in items[start : start + _BATCH]])
        parts.append(memoryview(batch)[1:])
    return Ext(RUN, b"".join(parts))
