"""A state's long lists of instances, such as its messages, packed a batch at a time.

A native call for each instance costs more than packing it does. A run is one extension that
holds the instances' code and then their flat forms, which are the same bytes as each has alone.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ormsgpack import Ext, packb

from statekeep._codec.classes import NATIVE, Classes
from statekeep._codec.shapes import ENUM
from statekeep._codec.standard import RUN

_SHORTEST = 8
# Runs are looked for only in the small dicts near the top, so that looking costs nothing.
_LEVELS = 3
_WIDEST = 64
# The most items that a MessagePack array with a one-byte header has.
_BATCH = 15
_ARRAY_32, _EXT_32 = b"\xdd", b"\xc9"


_Parts = list[bytes | memoryview]


def pack_with_runs(value: Any, classes: Classes, pack: Callable[[Any], bytes]) -> bytes:
    # Each run is packed as a random mark and put in afterwards, so it is copied only once.
    runs: dict[bytes, _Parts] = {}
    rest = pack(_marked(value, partial(_run, classes, pack), runs, 0))
    parts: _Parts = []
    for mark, run in runs.items():
        before, _, rest = rest.partition(mark)
        parts += (before, _EXT_32, sum(map(len, run)).to_bytes(4), bytes([RUN]), *run)
    return b"".join([*parts, rest])


def _marked(
    value: Any, as_run: Callable[[list[Any]], _Parts | None], runs: dict[bytes, _Parts], level: int
) -> Any:
    kind = type(value)
    if kind is dict and level < _LEVELS and len(value) <= _WIDEST:
        return {key: _marked(item, as_run, runs, level + 1) for key, item in value.items()}
    if kind is list and len(value) >= _SHORTEST and type(value[0]) not in NATIVE:
        # Whatever goes wrong, the ordinary route handles it or says where it is.
        with suppress(Exception):
            # A copy, since the count must hold even if another thread appends.
            if run := as_run(value.copy()):
                mark = Ext(RUN, os.urandom(16))
                runs[packb(mark)] = run
                return mark
    return value


def _run(classes: Classes, pack: Callable[[Any], bytes], items: list[Any]) -> _Parts | None:
    forms = {kind: classes.form(kind) for kind in set(map(type, items))}
    code, *others = {form.code for form in forms.values()}
    if others or code < ENUM:
        return None
    flatten = {kind: form.flatten for kind, form in forms.items()}
    parts: _Parts = [_ARRAY_32, (1 + len(items)).to_bytes(4), pack(code)]
    for start in range(0, len(items), _BATCH):
        batch = pack([flatten[type(item)](item) for item in items[start : start + _BATCH]])
        parts.append(memoryview(batch)[1:])
    return parts
