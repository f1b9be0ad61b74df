"""The shape of a pydantic 1 model, which is stored by its attributes."""

from collections.abc import Collection
from typing import Any

from statekeep._codec.omissions import Omissions
from statekeep._codec.rules import Rules
from statekeep._codec.shapes import ObjectShape

_GIVEN = "__fields_set__"


class LegacyModelShape(ObjectShape):
    def __init__(self, cls: Any, rules: Rules) -> None:
        super().__init__(cls, rules)
        self._excluded = {
            name: field
            for name, field in cls.__fields__.items()
            if field.field_info.exclude in (True, ...)
        }
        self._private = cls.__private_attributes__
        self._omissions = Omissions(cls, {})

    def flatten(self, value: Any) -> list[Any]:
        attributes = self.attributes(value)
        if not self.rules.store_excluded:
            for name, declared in (self._excluded | self._private).items():
                if name in attributes:
                    self._omissions.report(name, attributes.pop(name), declared.default)
            attributes[_GIVEN] = attributes[_GIVEN] - self._excluded.keys()
        return [self.name, attributes]

    def build(self, parts: list[Any], check: bool = True, serialized: Collection[str] = ()) -> Any:
        stored = parts[1]
        absent = {n: f.get_default() for n, f in self._excluded.items() if n not in stored}
        model = self.assemble(stored | absent)
        if self._private and self._private.keys().isdisjoint(stored):
            model._init_private_attributes()
        return model
