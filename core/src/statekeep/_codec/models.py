"""The shapes of pydantic models and dataclasses, whose fields have types and defaults."""

import dataclasses
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

from pydantic import AliasChoices, ValidationError
from pydantic_core import PydanticUndefined

from statekeep._codec.rules import Rules
from statekeep._codec.shapes import (
    DATACLASS,
    MODEL,
    NAMED_TUPLE,
    FieldsShape,
    ObjectShape,
    is_blank,
    new_model,
    readable,
)
from statekeep._codec.standard import UnstorableError
from statekeep._codec.validation import PostInit, Validation, describe
from statekeep._errors import EncodingError


class _TypedShape(FieldsShape):
    def __init__(self, cls: Any, rules: Rules) -> None:
        super().__init__(cls, rules)
        self.excluded = {
            name: field
            for name, field in getattr(cls, "__pydantic_fields__", {}).items()
            if field.exclude
        }

    def default(self, name: str, fields: dict[str, Any]) -> Any:
        raise NotImplementedError

    def accepts(self, code: int) -> bool:
        return code in (NAMED_TUPLE, DATACLASS, MODEL)

    @cached_property
    def aliases(self) -> dict[str, str]:
        """The field that takes each other name, which is how a pydantic field is renamed."""
        found = {}
        for name, field in getattr(self.cls, "__pydantic_fields__", {}).items():
            alias = field.validation_alias
            for choice in alias.choices if isinstance(alias, AliasChoices) else [alias]:
                if isinstance(choice, str) and choice not in self.names:
                    found[choice] = name
        return found

    def drop_unknown(self, stored: dict[str, Any], given: Collection[str]) -> None:
        for alias, name in self.aliases.items():
            if alias in stored and name not in stored:
                stored[name] = stored.pop(alias)
        super().drop_unknown(stored, given)

    def without_excluded(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The fields to store. One that is left out and has no default is stored as None."""
        if self.rules.store_excluded:
            if any(not is_blank(fields.get(name)) for name in self.excluded):
                self.warn(
                    f"Storing {', '.join(self.excluded)} of {readable(self.name)} in spite of "
                    "exclude=True. To leave such fields out, pass store_excluded=False."
                )
            return fields
        return {
            name: None if name in self.excluded else item
            for name, item in fields.items()
            if name not in self.excluded or name in self.required
        }

    def completed(self, stored: dict[str, Any]) -> dict[str, Any]:
        """Today's fields in order, taken out of `stored` or from their defaults."""
        fields: dict[str, Any] = {}
        for name in self.names:
            if name in stored:
                fields[name] = stored.pop(name)
            elif name in self.required:
                raise self.missing(name)
            elif (default := self._default(name, fields)) is not dataclasses.MISSING:
                fields[name] = default
        return fields

    def _default(self, name: str, fields: dict[str, Any]) -> Any:
        try:
            return self.default(name, fields)
        except Exception as error:
            raise self.failed(f"default of {name}", error) from error

    def retype(
        self,
        fields: dict[str, Any],
        extra: dict[str, Any] | None,
        given: Collection[str],
        check: bool,
        serialized: Collection[str],
    ) -> None:
        """Validate, in place, the fields that were serialized or no longer have their type."""
        if self.validation is None:
            return
        names = [name for name in serialized if name in fields]
        for name in self.validation.types.misfits(fields) if check else ():
            if name not in given and name not in self.required:
                # pydantic does not validate a default, and an empty one is not worth keeping.
                old, new = fields[name], self._default(name, fields)
                if is_blank(old) or (type(old) is type(new) and (old == new) is True):
                    fields[name] = new
                    continue
            if name not in names:
                names.append(name)
        if not names:
            return
        whole = fields | (extra or {})
        try:
            failure = self.validation.convert(whole, names, serialized)
        except ValidationError as error:
            raise self.mismatch(describe(error)) from error
        except Exception as error:
            raise self.failed("validation", error) from error
        fields.update({name: whole[name] for name in names})
        if failure:
            self.warn(
                f"The stored {readable(self.name)} has another type than today's class in "
                f"{', '.join(names)}. It is loaded as it was stored."
            )


class DataclassShape(_TypedShape, ObjectShape):
    code = DATACLASS

    def __init__(self, cls: Any, rules: Rules) -> None:
        super().__init__(cls, rules)
        self._fields = {field.name: field for field in dataclasses.fields(cls)}
        self._infos = getattr(cls, "__pydantic_fields__", {})
        self.names = self._fields.keys()
        self.required = {
            name
            for name, field in self._fields.items()
            if field.init
            and (
                self._infos[name].is_required()
                if name in self._infos
                else field.default is field.default_factory is dataclasses.MISSING
            )
        }

    @cached_property
    def validation(self) -> Validation | None:
        if "__pydantic_validator__" in vars(self.cls):
            return Validation(self.cls)
        return PostInit(self.cls) if hasattr(self.cls, "__post_init__") else None

    def default(self, name: str, fields: dict[str, Any]) -> Any:
        if name in self._infos and not self._infos[name].is_required():
            return self._infos[name].get_default(call_default_factory=True, validated_data=fields)
        field = self._fields[name]
        factory = field.default_factory
        return field.default if factory is dataclasses.MISSING else factory()

    def flatten(self, value: Any) -> list[Any]:
        # What __post_init__ added is kept too, since it will not run again.
        others = self.attributes(value)
        fields = {name: others.pop(name) for name in self._fields if name in others}
        return [self.name, self.without_excluded(fields) if self.excluded else fields, others]

    def build(self, parts: list[Any], check: bool = True, serialized: Collection[str] = ()) -> Any:
        if len(parts) != 3:
            return self._construct(parts[1] | (parts[3] or {}) if parts[2:] else parts[1])
        _, fields, others = parts
        if fields.keys() != self.names:
            self.drop_unknown(fields, ())
            fields = self.completed(fields)
        if self.validation and (serialized or (check and not self.validation.fit(fields))):
            self.retype(fields, None, fields, check, serialized)
        return self.assemble(fields | others)

    def _construct(self, fields: dict[str, Any]) -> Any:
        """From the fields of a model or a named tuple, which this class was when it was stored."""
        self.drop_unknown(fields, ())
        fields = self.completed(fields)
        try:
            return self.cls(**{name: v for name, v in fields.items() if self._fields[name].init})
        except Exception as error:
            raise self.failed("constructor", error) from error


class ModelShape(_TypedShape):
    code = MODEL

    def __init__(self, cls: Any, rules: Rules) -> None:
        super().__init__(cls, rules)
        self._fields = cls.model_fields
        self.names = self._fields.keys()
        self.required = {name for name, field in self._fields.items() if field.is_required()}
        self.private = cls.__private_attributes__
        self.takes_extra = cls.model_config.get("extra") == "allow"

    @cached_property
    def validation(self) -> Validation:
        return Validation(self.cls)

    def default(self, name: str, fields: dict[str, Any]) -> Any:
        return self._fields[name].get_default(call_default_factory=True, validated_data=fields)

    def fields(self, value: Any) -> dict[str, Any]:
        fields: dict[str, Any] = value.__dict__
        if len(fields) == len(self._fields):
            return fields
        # cached_property keeps its results among the fields.
        if unset := self.names - fields.keys():
            raise UnstorableError(f"the model has no value for {', '.join(sorted(unset))}")
        return {name: fields[name] for name in self.names}

    def flatten(self, value: Any) -> list[Any]:
        fields, given = self.fields(value), value.__pydantic_fields_set__
        private = value.__pydantic_private__
        if self.excluded:
            fields = self.without_excluded(fields)
        if not self.rules.store_excluded:
            given, private = given - self.excluded.keys(), None
        return [self.name, fields, sorted(given), value.__pydantic_extra__, private]

    def suits_a_run(self, models: list[Any], knows: Callable[[type], bool]) -> bool:
        """Whether this class's instances among `models` are stored just as they are."""
        if not self.rules.store_excluded and (self.excluded or self.private):
            return False
        if not self.excluded and not self.validation.own_fields:
            return True
        own = (self.without_excluded(vars(model)) for model in models if type(model) is self.cls)
        return not any(self.validation.unstorable(fields, knows) for fields in own)

    def build(self, parts: list[Any], check: bool = True, serialized: Collection[str] = ()) -> Any:
        if len(parts) != 5:
            # It was stored as a dataclass or a named tuple.
            parts, check = [parts[0], parts[1], list(parts[1]), None, None], True
        _, fields, given, extra, private = parts
        given = set(given)
        if fields.keys() != self.names or (extra is None and self.takes_extra):
            given.update(extra or ())
            stored = fields | (extra or {})
            self.drop_unknown(stored, given)
            given = stored.keys() & {*parts[2], *map(self.aliases.get, parts[2])}
            fields, extra = self.completed(stored), stored if self.takes_extra else None
        if serialized or (check and not self.validation.fit(fields)):
            self.retype(fields, extra, given, check, serialized)
        model = new_model(self.cls, fields, given, extra, private)
        if self.private:
            try:
                self._complete_private(model, private)
            except EncodingError:
                raise
            except Exception as error:
                raise self.failed("private attributes", error) from error
        return model

    def _complete_private(self, model: Any, stored: dict[str, Any] | None) -> None:
        if stored is None:
            # None were stored. This gives them their defaults, then whatever the class sets up.
            model.model_post_init(None)
            return
        for name, attribute in self.private.items():
            if name not in stored:
                factory = attribute.default_factory
                if getattr(attribute, "default_factory_takes_validated_data", False):
                    default = factory(vars(model) | stored)
                else:
                    default = factory() if factory else attribute.get_default()
                if default is not PydanticUndefined:
                    stored[name] = default
