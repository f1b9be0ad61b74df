"""The shapes of pydantic models and dataclasses, whose fields have types and defaults."""

import dataclasses
from collections.abc import Callable, Collection
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from statekeep._codec.interrupts import or_none, raise_if_interrupt
from statekeep._codec.rules import Rules
from statekeep._codec.shapes import (
    DATACLASS,
    EXTRA,
    GIVEN,
    MODEL,
    NAMED_TUPLE,
    FieldsShape,
    ObjectShape,
    is_blank,
    new_model,
    readable,
)
from statekeep._codec.standard import UnstorableError
from statekeep._codec.typed_dicts import excluded_keys
from statekeep._codec.validation import PostInit, Validation
from statekeep._runtime.exclusions import (
    declaring_class,
    excludable_fields,
    field_infos,
    other_names,
)

if TYPE_CHECKING:
    from statekeep._codec.omissions import Omissions


class _TypedShape(FieldsShape):
    """What models and dataclasses share: defaults, excluded fields and changes of type."""

    def __init__(self, cls: Any, rules: Rules) -> None:
        super().__init__(cls, rules)
        self.excluded = excludable_fields(cls)
        infos = {} if rules.store_excluded else field_infos(cls)
        # For each field that holds a `TypedDict` with excluded keys, those keys.
        self.omitted_keys = {n: ks for n, i in infos.items() if (ks := excluded_keys(i.annotation))}

    @cached_property
    def omissions(self) -> "Omissions":
        from statekeep._codec.omissions import Omissions  # noqa: PLC0415

        return Omissions(self.cls, self.excluded)

    def default(self, name: str, fields: dict[str, Any]) -> Any:
        raise NotImplementedError

    def accepts(self, code: int) -> bool:
        return code in (NAMED_TUPLE, DATACLASS, MODEL)

    @cached_property
    def aliases(self) -> dict[str, str]:
        """The field for each alias. A renamed field loads by having its old name as an alias."""
        infos = getattr(self.cls, "__pydantic_fields__", {})
        return {
            alias: name
            for name, info in infos.items()
            for alias in other_names(info)
            if alias not in self.names
        }

    def unknown_fields(self, parts: list[Any], names: Collection[str]) -> list[str]:
        renamed = {alias for alias, name in self.aliases.items() if name not in names}
        return [name for name in super().unknown_fields(parts, names) if name not in renamed]

    def drop_unknown(self, stored: dict[str, Any], given: Collection[str]) -> None:
        for alias, name in self.aliases.items():
            if alias in stored and name not in stored:
                stored[name] = stored.pop(alias)
        super().drop_unknown(stored, given)

    def left_out(self, value: Any, fields: dict[str, Any]) -> list[str]:
        """Return the names of the fields that are not to be stored."""
        if self.rules.store_excluded or not self.excluded:
            return []
        return self.omissions.fields_of(value, fields)

    def without(self, fields: dict[str, Any], names: list[str]) -> dict[str, Any]:
        """Return `fields` less `names`. One that has no default is stored as None."""
        return {
            name: None if name in names else item
            for name, item in fields.items()
            if name not in names or name in self.required
        }

    def absent(self, stored: dict[str, Any], given: Collection[str]) -> list[str]:
        """Return the names of the fields that were left out of `stored`."""
        return [
            name
            for name in self.excluded
            if name not in stored
            or (name in self.required and name not in given and stored[name] is None)
        ]

    def constructed(self, arguments: dict[str, Any]) -> Any:
        """Call the class's own constructor and validators. Return None if they refuse."""
        assert self.validation is not None
        validate = self.validation.validated
        made = or_none(lambda: validate(_copies(arguments)))
        return made if type(made) is self.cls else None

    def post_init(self, call: Callable[[], object], absent: list[str]) -> None:
        """Run the post-init method. If fields were left out, log its failure and load the rest."""
        try:
            call()
        except Exception as error:
            if not absent:
                raise self.failed("private attributes", error) from error
            raise_if_interrupt(error, call)
            self.warn(
                f"A {readable(self.name)} was stored without {', '.join(absent)}, and its "
                f"post-init method then raised {type(error).__name__}. Set the field after "
                "loading, or pass store_excluded=True."
            )

    def with_defaults(self, stored: dict[str, Any]) -> dict[str, Any]:
        """Return today's fields in order, moved out of `stored` or from their defaults."""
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
        return self.calling(f"default of {name}", self.default, name, fields)

    def convert_fields(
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
        for name in self.validation.types.mistyped(fields) if check else ():
            if name not in given and name in self.excluded:
                continue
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
        from statekeep._codec.conversion import convert, describe  # noqa: PLC0415

        whole = fields | (extra or {})
        try:
            failure = convert(self.validation, whole, names, serialized)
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
        field = self._fields[name]
        info = self._infos.get(name) or self.excluded.get(name)
        if info and not info.is_required():
            return info.get_default(call_default_factory=True, validated_data=fields)
        if isinstance(field.default, FieldInfo):
            return None
        factory = field.default_factory
        return field.default if factory is dataclasses.MISSING else factory()

    def flatten(self, value: Any) -> list[Any]:
        # What __post_init__ added is kept too, since it will not run again.
        others = self.attributes(value)
        fields = {name: others.pop(name) for name in self._fields if name in others}
        if self.omitted_keys:
            fields = self.omissions.without_keys(value, fields, self.omitted_keys)
        if not (left_out := self.left_out(value, fields)):
            return [self.name, fields, others]
        # Those attributes may hold what is left out, so here __post_init__ does run again.
        takes_extra = getattr(self.cls, "__pydantic_config__", {}).get("extra") == "allow"
        others = {n: item for n, item in others.items() if takes_extra and not n.startswith("_")}
        return [self.name, self.without(fields, left_out), others]

    def build(self, parts: list[Any], check: bool = True, serialized: Collection[str] = ()) -> Any:
        if len(parts) != 3:
            return self._construct(parts[1] | (parts[3] or {}) if parts[2:] else parts[1])
        _, fields, others = parts
        if fields.keys() != self.names:
            self.drop_unknown(fields, fields)
        absent = self.absent(fields, ()) if self.excluded else []
        if fields.keys() != self.names:
            fields = self.with_defaults(fields)
        if self.validation and (serialized or (check and not self.validation.fit(fields))):
            self.convert_fields(fields, None, fields.keys() - absent, check, serialized)
        if absent and self.validation:
            stored = {name: item for name, item in fields.items() if name not in absent}
            return self.assemble(stored | others, self._reinitialized(fields, stored, absent))
        return self.assemble(fields | others)

    def _reinitialized(
        self, fields: dict[str, Any], stored: dict[str, Any], absent: list[str]
    ) -> Any:
        """Return an instance whose own code has recreated the fields that were left out."""
        arguments = fields if isinstance(self.validation, PostInit) else stored
        if (made := self.constructed(arguments)) is None:
            made = self.assemble(_copies(fields))
            if hasattr(made, "__post_init__"):
                self.post_init(made.__post_init__, absent)
        return made

    def _construct(self, fields: dict[str, Any]) -> Any:
        """Build from the fields of a model or a named tuple that has since become a dataclass."""
        self.drop_unknown(fields, fields)
        arguments = {n: v for n, v in self.with_defaults(fields).items() if self._fields[n].init}
        return self.calling("constructor", partial(self.cls, **arguments))


class ModelShape(_TypedShape):
    code = MODEL

    def __init__(self, cls: Any, rules: Rules) -> None:
        super().__init__(cls, rules)
        self._fields = cls.model_fields
        self.names = self._fields.keys()
        self.required = {name for name, field in self._fields.items() if field.is_required()}
        self.private = cls.__private_attributes__
        self.takes_extra = cls.model_config.get("extra") == "allow"
        # statekeep's own records keep data in private attributes, such as a ThreadInfo's version.
        self._stores_private = rules.store_excluded or all(
            declaring_class(cls, name).__module__.startswith("statekeep.") for name in self.private
        )
        decorators = cls.__pydantic_decorators__
        modes = {validator.info.mode for validator in decorators.model_validators.values()}
        # Whether more than defaults and model_post_init may give a value to what is left out.
        self._needs_constructor = bool(
            cls.__pydantic_custom_init__
            or modes - {"before"}
            or (self.excluded and (modes or decorators.field_validators))
        )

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
        if self.omitted_keys:
            fields = self.omissions.without_keys(value, fields, self.omitted_keys)
        if self.excluded and (left_out := self.left_out(value, fields)):
            fields, given = self.without(fields, left_out), given.difference(left_out)
        if not self._stores_private:
            for name, attribute in self.private.items():
                if private and name in private:
                    self.omissions.report(name, private[name], attribute.default)
            private = None
        return [self.name, fields, sorted(given), value.__pydantic_extra__, private]

    def stores_as_is(self, models: list[Any], knows: Callable[[type], bool]) -> bool:
        """Whether this class's instances among `models` are stored just as they are."""
        if not self._stores_private or self.omitted_keys:
            return False
        if not self.excluded and not self.validation.custom_fields:
            return True
        return not any(
            self.left_out(model, vars(model)) or self.validation.unstorable(vars(model), knows)
            for model in models
            if type(model) is self.cls
        )

    def build(self, parts: list[Any], check: bool = True, serialized: Collection[str] = ()) -> Any:
        if len(parts) != 5:
            # It was stored as a dataclass or a named tuple.
            parts, check = [parts[0], parts[1], list(parts[1]), None, None], True
        _, fields, given, extra, private = parts
        given = set(given)
        absent = self.absent(fields | (extra or {}), given) if self.excluded else []
        if fields.keys() != self.names or (extra is None and self.takes_extra):
            given.update(extra or ())
            stored = fields | (extra or {})
            self.drop_unknown(stored, given)
            given = stored.keys() & {*parts[2], *map(self.aliases.get, parts[2])}
            absent = [name for name in absent if stored.get(name) is None]
            fields, extra = self.with_defaults(stored), stored if self.takes_extra else None
        if serialized or (check and not self.validation.fit(fields)):
            self.convert_fields(fields, extra, given, check, serialized)
        if absent or (self.private and private is None):
            model = self._reinitialized(fields, given, extra, absent)
            if private and self.private:
                model.__pydantic_private__.update(private)
            return model
        model = new_model(self.cls, fields, given, extra, private)
        if self.private:
            self.calling("private attributes", self._complete_private, model, private)
        return model

    def _reinitialized(
        self, fields: dict[str, Any], given: set[str], extra: Any, absent: list[str]
    ) -> Any:
        """Return a model whose own code has recreated the attributes that were left out.

        What was stored is then put back, so that no validator is applied to it twice.
        """
        stored = {name: item for name, item in fields.items() if name not in absent}
        model = self.constructed(stored | (extra or {})) if self._needs_constructor else None
        if model is None:
            model = new_model(self.cls, _copies(fields), set(given), extra and dict(extra))
            self.post_init(partial(model.model_post_init, None), absent)
        vars(model).update(stored)
        GIVEN.__set__(model, given)
        EXTRA.__set__(model, extra)
        return model

    def _complete_private(self, model: Any, stored: dict[str, Any]) -> None:
        for name, attribute in self.private.items():
            if name not in stored:
                factory = attribute.default_factory
                if getattr(attribute, "default_factory_takes_validated_data", False):
                    default = factory(vars(model) | stored)
                else:
                    default = factory() if factory else attribute.get_default()
                if default is not PydanticUndefined:
                    stored[name] = default


def _copies(fields: dict[str, Any]) -> dict[str, Any]:
    """Copy the lists, dicts and sets among `fields`, since the class's code may add to them."""
    return {
        name: item.copy() if type(item) in (list, dict, set) else item
        for name, item in fields.items()
    }
