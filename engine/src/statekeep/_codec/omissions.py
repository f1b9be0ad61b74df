"""What is left out of a stored instance, and the log line that says so."""

import dataclasses
import logging
import sys
from collections.abc import Collection, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from statekeep._codec.interrupts import raise_if_interrupt
from statekeep._codec.shapes import class_name, is_blank, readable
from statekeep._codec.typed_dicts import excluded_keys, without_keys
from statekeep._runtime.exclusions import field_infos, is_excluded

_SCALARS = (type(None), bool, int, float, str, bytes)
_logger = logging.getLogger("statekeep")


class Omissions:
    """For one class. `marked` are its fields with `exclude` or `exclude_if`."""

    def __init__(self, cls: Any, marked: Mapping[str, FieldInfo]) -> None:
        self._cls = cls
        self._marked = marked
        self._reported: set[str] = set()
        self._has_warned = False
        keys = {name: excluded_keys(info.annotation) for name, info in field_infos(cls).items()}
        #: For each field that holds a `TypedDict` with excluded keys, those keys.
        self.keys = {name: found for name, found in keys.items() if found}

    def fields_of(self, value: Any, fields: dict[str, Any]) -> list[str]:
        """The names among `fields` that are not to be stored."""
        names = []
        for name, info in self._marked.items():
            if name not in fields or not is_excluded(info, item := fields[name]):
                continue
            default = self._default(name, info)
            # Any other default may be a secret, such as one that was read from the environment.
            is_nothing = is_blank(item) or (isinstance(item, int) and item in (0, 1))
            if not (is_nothing and _is_same(item, default)) and not self._is_dumped(value, name):
                names.append(name)
                self.report(name, item, default)
        return names

    def without_keys(self, value: Any, fields: dict[str, Any]) -> dict[str, Any]:
        """Return `fields` less the keys that their `TypedDict`s exclude."""
        dumped, fields = self._dumped(value, self.keys), fields.copy()
        for name in self.keys.keys() & fields:
            removed: dict[str, Any] = {}
            fields[name] = without_keys(fields[name], dumped.get(name), self.keys[name], removed)
            for key, item in removed.items():
                self.report(f"{name}[{key!r}]", item)
        return fields

    def report(self, name: str, item: Any, default: Any = PydanticUndefined) -> None:
        """Log, once for the class, that an attribute is left out and will not load as it is."""
        if self._has_warned or name in self._reported or _is_same(item, default):
            return
        if default is PydanticUndefined and is_blank(item):
            return
        # A library's own store leaves its attributes out too, so it does not count on them.
        self._has_warned = not _is_library(declaring_class(self._cls, name).__module__)
        self._reported.add(name)
        _logger.log(
            logging.WARNING if self._has_warned else logging.DEBUG,
            "The excluded fields and private attributes of %s, such as %s, are not stored. To "
            "store them, pass store_excluded=True to statekeep.open() or to the adapter.",
            readable(class_name(self._cls)),
            name,
        )

    def _default(self, name: str, info: FieldInfo) -> Any:
        field = getattr(self._cls, "__dataclass_fields__", {}).get(name)
        if info.default is PydanticUndefined and field and field.default is not dataclasses.MISSING:
            return field.default
        return info.default

    def _is_dumped(self, value: Any, name: str) -> bool:
        """Whether the class's own dump has the value after all, under a name that the field takes.

        A class may exclude a field only so that a computed field can write it in its place.
        """
        keys = {name, *other_names(self._marked[name])}
        dumped, item = self._dumped(value, keys), getattr(value, name)
        return any(key in dumped and _is_same(dumped[key], item) for key in keys)

    def _dumped(self, value: Any, keys: Collection[str]) -> dict[str, Any]:
        """Return these parts of the class's own dump, or nothing if it cannot make one."""
        dump = partial(self._dump, value, keys)
        try:
            dumped = dump()
        except Exception as error:
            raise_if_interrupt(error, dump)
            return {}
        return dumped if type(dumped) is dict else {}

    def _dump(self, value: Any, keys: Collection[str]) -> Any:
        dump = self._adapter and self._adapter.dump_python
        return dump and dump(value, include=set(keys), by_alias=False, warnings=False)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any] | None:
        try:
            return TypeAdapter(self._cls)
        except Exception as error:
            # pydantic has no schema for every plain dataclass.
            raise_if_interrupt(error, partial(TypeAdapter, self._cls))
            return None


def other_names(info: FieldInfo) -> list[str]:
    """The aliases under which validation takes a field."""
    alias = info.validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return [choice for choice in choices if isinstance(choice, str)]


def declaring_class(cls: type, name: str) -> type:
    """The furthest base of `cls` that has this field or private attribute."""
    tables = "__private_attributes__", "__pydantic_fields__", "__dataclass_fields__"
    bases = cls.__mro__[::-1]
    return next((b for b in bases if any(name in vars(b).get(t, ()) for t in tables)), cls)


def _is_same(item: Any, other: Any) -> bool:
    if item is other or type(item) is not type(other):
        return item is other
    return item == other if type(item) in _SCALARS else is_blank(item) and is_blank(other)


def _is_library(module: str) -> bool:
    """Whether a module was installed from an index. The program's own code seldom is."""
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    for folder in file.parents:
        if folder.name in ("site-packages", "dist-packages"):
            # An installer leaves direct_url.json for what came from a folder, a wheel or a URL.
            marks = folder.glob("*.dist-info/direct_url.json")
            line = b"\n" + file.relative_to(folder).as_posix().encode(errors="replace") + b","
            try:
                return not any(line in b"\n" + m.with_name("RECORD").read_bytes() for m in marks)
            except (FileNotFoundError, PermissionError):
                return False
    return False
