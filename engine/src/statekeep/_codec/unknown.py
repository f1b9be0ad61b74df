"""Stored fields that today's class lacks. They stay with the loaded instance, to be saved again.

The program sees nothing of them, and they are never decoded, since their classes may be missing.
"""

import sys
import weakref
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from ormsgpack import Ext, packb, unpackb
from pydantic import BaseModel

from statekeep._codec.standard import PAIRS

_FIRST_SWEEP = 64


class Packed:
    """The stored bytes of a value, which are saved again without being decoded."""

    def __init__(self, data: bytes) -> None:
        self.data = data


def with_packed_values(plain: Any, data: bytes) -> Any:
    """`plain` is a raw read of `data`. If that is a dict, return it with its values as stored."""
    stored = unpackb(data, ext_hook=Ext)
    if type(plain) is not dict:
        return plain
    if type(stored) is Ext:
        outer = unpackb(data, ext_hook=slice)
        if outer.start != PAIRS:
            return plain
        stored = dict(enumerate(value for _, value in unpackb(outer.stop, ext_hook=Ext)))
    return dict(zip(plain, (Packed(packb(value)) for value in stored.values()), strict=True))


class UnknownFields(NamedTuple):
    values: dict[str, Packed]
    #: The names of all the fields that were stored.
    order: list[str]
    #: Those of `values` that were set, and those that went through their serializer.
    given: set[str]
    serialized: list[str]
    #: Whether the stored fields had their annotated types.
    fits: bool

    def added_to(self, fields: dict[str, Any]) -> dict[str, Any]:
        both = self.values | fields
        return {name: both[name] for name in self.order if name in both} | both


class _FieldsSet(set[str]):
    """A model's `model_fields_set`. pydantic copies it with the model, and dumps none of it."""

    unknown: UnknownFields

    def __init__(self, names: Iterable[str]) -> None:
        # Set here, since pickle may bring the model from another process.
        table.is_used = True
        super().__init__(names)


class _Table:
    """The unknown fields of dataclasses and named tuples, by the instance's id."""

    def __init__(self) -> None:
        self.entries: dict[int, tuple[Any, UnknownFields]] = {}
        #: Whether any instance, model or not, has had some. Until then, a save need not look.
        self.is_used = False
        self._sweep_at = _FIRST_SWEEP

    def add(self, value: Any, unknown: UnknownFields) -> None:
        self.is_used = True
        try:
            holder = weakref.ref(value, partial(self.entries.pop, id(value)))
        except TypeError:
            # A tuple or a class with slots takes no weak reference, so it is held until a sweep.
            holder = value
            if len(self.entries) >= self._sweep_at:
                self._sweep()
        self.entries[id(value)] = holder, unknown

    def _sweep(self) -> None:
        for key, entry in self.entries.copy().items():
            # The two references are the entry's and the argument's.
            if type(entry[0]) is not weakref.ref and sys.getrefcount(entry[0]) <= 2:
                self.entries.pop(key, None)
        self._sweep_at = _FIRST_SWEEP + 2 * len(self.entries)


# For all Keeps, since an instance may be loaded from one and saved to another.
table = _Table()


def remember(value: Any, unknown: UnknownFields) -> None:
    if isinstance(value, BaseModel):
        given = _FieldsSet(value.__pydantic_fields_set__ - unknown.values.keys())
        given.unknown = unknown
        object.__setattr__(value, "__pydantic_fields_set__", given)
    else:
        table.add(value, unknown)


def unknown_fields_of(value: Any) -> UnknownFields | None:
    if isinstance(value, BaseModel):
        given = value.__pydantic_fields_set__
        return given.unknown if type(given) is _FieldsSet else None
    entry = table.entries.get(id(value))
    return entry[1] if entry else None
