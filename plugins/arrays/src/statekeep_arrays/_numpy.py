"""NumPy's arrays and scalars. This imports nothing of NumPy, and a raw read does not need it."""

import math
import re
import struct
import sys
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from statekeep.values import Kind, UnstorableError, check_size

NOT_A_TIME = -(2**63)
EPOCH = datetime(1970, 1, 1)
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_NANOSECONDS |= {"m": 60 * 10**9, "h": 3600 * 10**9, "D": 86400 * 10**9, "W": 604800 * 10**9}
# The dtypes whose items are stored as values: objects, and strings of any length.
_OBJECTS, _STRINGS = "|O", "T"
_DTYPE = re.compile(r"([<>|])([a-zA-Z])(\d+)(?:\[(\w+)\])?")
_LETTERS = {"b1": "?", "f2": "e", "f4": "f", "f8": "d", "c8": "f", "c16": "d", "M8": "q", "m8": "q"}
_LETTERS |= {f"i{struct.calcsize('<' + c)}": c for c in "bhiq"}
_LETTERS |= {f"u{struct.calcsize('<' + c)}": c for c in "BHIQ"}
# A list takes up to thirty times an array's memory, so a raw read leaves larger ones as bytes.
MOST_LISTED = 1_000_000


def _describe(dtype: Any) -> Any:
    numpy = sys.modules["numpy"]
    if dtype.kind == _STRINGS and dtype == numpy.dtype(_STRINGS):
        return _STRINGS
    is_known = dtype.kind in "biufcmMOSUV" and dtype.metadata is None
    if is_known and not (dtype.names and dtype.hasobject):
        description = dtype.descr if dtype.names else dtype.str
        if _dtype(numpy, description) == dtype:
            return description
    raise UnstorableError(f"the NumPy dtype {dtype} cannot be stored exactly")


def _dtype(numpy: Any, description: Any) -> Any:
    return numpy.lib.format.descr_to_dtype(description)


def _array_parts(array: Any) -> list[Any]:
    # A broadcast array can be far larger than its memory.
    check_size(array.size if array.dtype.hasobject else array.nbytes, "array")
    description = _describe(array.dtype)
    items = array.ravel().tolist() if description in (_OBJECTS, _STRINGS) else array.tobytes()
    return [description, list(array.shape), items, bool(array.flags.fnc)]


def _array(numpy: Any, description: Any, shape: list[int], items: Any, is_fortran: bool) -> Any:
    dtype = _dtype(numpy, description)
    if description == _OBJECTS:
        flat = numpy.fromiter(items, dtype, len(items))
    elif description == _STRINGS:
        flat = numpy.array(items, dtype)
    else:
        flat = numpy.frombuffer(items, dtype)
    return flat.reshape(shape).copy("F" if is_fortran else "C")


def _is_scalar(cls: type) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and cls in numpy.sctypeDict.values()


def _scalar_parts(value: Any) -> list[Any]:
    name = type(value).__name__
    # An array would drop their trailing zeros.
    if isinstance(value, str | bytes):
        return [name, None, "".join(value) if isinstance(value, str) else b"".join([value])]
    return [name, _describe(value.dtype), value.tobytes()]


def _scalar(numpy: Any, name: str, description: Any, data: Any) -> Any:
    if description is None:
        return numpy.str_(data) if isinstance(data, str) else numpy.bytes_(data)
    value = _array(numpy, description, [], data, False)[()]
    # Two types can have one dtype, as int64 and longlong do.
    return value if type(value).__name__ == name else numpy.sctypeDict[name](value)


def _masked_parts(array: Any) -> list[Any]:
    # Reading `fill_value` would set it, and its default does not fit every dtype.
    return [array.data, array.mask, array._fill_value, bool(array.hardmask)]


def _masked(numpy: Any, data: Any, mask: Any, fill: Any, is_hard: bool) -> Any:
    mask = numpy.ma.nomask if mask is numpy.False_ else mask
    array = numpy.ma.MaskedArray(data, mask, hard_mask=is_hard)
    array._fill_value = fill
    return array


def _plain_array(description: Any, shape: list[int], items: Any, _: bool = False) -> Any:
    # An empty array's other sizes count too, since each row becomes a list.
    if math.prod(abs(size) or 1 for size in shape) <= MOST_LISTED:
        flat = items if isinstance(items, list) else _plain_items(description, items)
        if flat is not None:
            if len(flat) != math.prod(shape):
                raise ValueError("the array does not have its shape")
            return _nested(flat, shape)
    return {"dtype": description, "shape": shape, "data": items}


def _nested(flat: list[Any], shape: list[int]) -> Any:
    if len(shape) < 2:
        return flat if shape else flat[0]
    step = math.prod(shape[1:])
    return [_nested(flat[n * step : (n + 1) * step], shape[1:]) for n in range(shape[0])]


def _plain_items(description: Any, data: bytes) -> list[Any] | None:
    if not isinstance(description, str) or not (match := _DTYPE.fullmatch(description)):
        return None
    order, kind, size, unit = match[1].replace("|", "<"), match[2], int(match[3]), match[4]
    if kind in "SU" and size:
        size *= 4 if kind == "U" else 1
        cells = [data[at : at + size] for at in range(0, len(data), size)]
        if kind == "S":
            return [cell.rstrip(b"\0") for cell in cells]
        encoding = "utf-32-le" if order == "<" else "utf-32-be"
        return [cell.decode(encoding, "replace").rstrip("\0") for cell in cells]
    if (letter := _LETTERS.get(f"{kind}{size}")) is None:
        return None
    items = [item for (item,) in struct.iter_unpack(order + letter, data)]
    if kind == "c":
        return list(map(complex, items[::2], items[1::2]))
    return [plain_time(item, unit, kind == "M") for item in items] if kind in "mM" else items


def plain_time(count: int, unit: str | None, is_moment: bool) -> Any:
    """Return a datetime or a timedelta, or the count and its unit as text if neither fits."""
    if count == NOT_A_TIME:
        return None
    if unit in _NANOSECONDS:
        with suppress(OverflowError):
            span = timedelta(microseconds=count * _NANOSECONDS[unit] // 1000)
            return EPOCH + span if is_moment else span
    return f"{count} {unit}"


def plain_masked(items: Any, mask: Any, *_: Any) -> Any:
    if isinstance(items, dict):
        return items | {"mask": mask}
    if isinstance(mask, list):
        return list(map(plain_masked, items, mask))
    return None if mask else items


def _subclass(name: str) -> Kind:
    """Return the kind of a subclass of ndarray that adds no data of its own."""
    return Kind(
        f"numpy.{name}",
        lambda cls: cls.__name__ == name and cls is getattr(sys.modules.get("numpy"), name, None),
        1,
        lambda v: [v.__array__()],
        lambda numpy, array: array.view(getattr(numpy, name)),
        lambda items: items,
    )


KINDS = [
    Kind("numpy.ndarray", "numpy:ndarray", 4, _array_parts, _array, _plain_array),
    Kind(
        "numpy.generic",
        _is_scalar,
        3,
        _scalar_parts,
        _scalar,
        lambda _, dtype, data: data if dtype is None else _plain_array(dtype, [], data),
    ),
    Kind("numpy.MaskedArray", "numpy.ma:MaskedArray", 4, _masked_parts, _masked, plain_masked),
    Kind(
        "numpy.masked",
        "numpy.ma.core:MaskedConstant",
        0,
        lambda _: [],
        lambda numpy: numpy.ma.masked,
        lambda: None,
    ),
    Kind(
        "numpy.dtype",
        lambda cls: cls.__module__ == "numpy.dtypes",
        1,
        lambda v: [_describe(v)],
        _dtype,
        lambda description: description,
    ),
    _subclass("matrix"),
    _subclass("recarray"),
]
