"""What is left out of a stored instance, and the log line that says so."""

import dataclasses
import logging
import sys
from collections.abc import Collection, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from statekeep._codec.interrupts import or_none
from statekeep._codec.shapes import class_name, is_blank, readable
from statekeep._codec.typed_dicts import without_keys
from statekeep._runtime.exclusions import declaring_class, is_excluded, other_names

_SCALARS = (type(None), bool, int, float, str, bytes)
_logger = logging.getLogger("statekeep")


class Omissions:
    """Decides what one class leaves out. `excludable` has its fields with `exclude` or the like."""

    def __init__(self, cls: Any, excludable: Mapping[str, FieldInfo]) -> None:
        self._cls = cls
        self._excludable = excludable
        self._reported: set[str] = set()
        self._has_warned = False

    def fields_of(self, value: Any, fields: dict[str, Any]) -> list[str]:
        """Return the names among `fields` that are not to be stored."""
        names = []
        for name, info in self._excludable.items():
            if name not in fields or not is_excluded(info, item := fields[name]):
                continue
            default = self._default(name, info)
            # Only an empty default is stored: another could be a secret from the environment.
            is_nothing = is_blank(item) or (isinstance(item, int) and item in (0, 1))
            if not (is_nothing and _is_same(item, default)) and not self._is_dumped(value, name):
                names.append(name)
                self.report(name, item, default)
        return names

    def without_keys(
        self, value: Any, fields: dict[str, Any], keys: dict[str, set[str]]
    ) -> dict[str, Any]:
        """Return `fields` less the `keys` that the `TypedDict`s in each of them exclude."""
        dumped, fields = self._dumped(value, keys), fields.copy()
        for name in keys.keys() & fields:
            removed: dict[str, Any] = {}
            fields[name] = without_keys(fields[name], dumped.get(name), keys[name], removed)
            for key, item in removed.items():
                self.report(f"{name}[{key!r}]", item)
        return fields

    def report(self, name: str, item: Any, default: Any = PydanticUndefined) -> None:
        """Log, once for the class, that an attribute is left out and will not load as it is."""
        if self._has_warned or name in self._reported or _is_same(item, default):
            return
        if default is PydanticUndefined and is_blank(item):
            return
        # No warning for a library's class: the library's own store leaves these out too.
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
        keys = {name, *other_names(self._excludable[name])}
        dumped, item = self._dumped(value, keys), getattr(value, name)
        return any(key in dumped and _is_same(dumped[key], item) for key in keys)

    def _dumped(self, value: Any, keys: Collection[str]) -> dict[str, Any]:
        """Return these parts of the class's own dump, or nothing if it cannot make one."""
        options = {"include": set(keys), "by_alias": False, "warnings": False}
        dumped = self._adapter and or_none(partial(self._adapter.dump_python, value, **options))
        return dumped if type(dumped) is dict else {}

    @cached_property
    def _adapter(self) -> Any:
        # pydantic has no schema for some plain dataclasses.
        return or_none(partial(TypeAdapter, self._cls))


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
            urls = folder.glob("*.dist-info/direct_url.json")
            line = b"\n" + file.relative_to(folder).as_posix().encode(errors="replace") + b","
            try:
                return not any(line in b"\n" + m.with_name("RECORD").read_bytes() for m in urls)
            except (FileNotFoundError, PermissionError):
                return False
    return False
