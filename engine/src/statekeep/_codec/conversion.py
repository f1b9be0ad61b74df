"""Converting fields with a class's own validators and serializers.

That is needed for a field whose type has changed since it was stored, and for one that only its
serializer can store. Only those fields are taken from the validated instance, so that no
validator is applied twice to the others.
"""

import dataclasses
from collections import deque
from collections.abc import Collection
from functools import partial
from typing import Any

from pydantic import BaseModel, ValidationError

from statekeep._codec.interrupts import or_none, raise_if_interrupt
from statekeep._codec.validation import Knows, Validation, is_storable


def convert(
    validation: Validation, fields: dict[str, Any], names: list[str], serialized: Collection[str]
) -> Any:
    """Validate the named fields, in place.

    If validation fails but the value may have been saved with the wrong type, leave the value and
    return the error. Raise any other failure.
    """
    attempt = partial(_validate, validation, fields, names)
    try:
        valid = attempt()
    except Exception as error:
        raise_if_interrupt(error, attempt)
        if serialized or not all(_may_differ(validation, n, fields[n], error) for n in names):
            raise
        return error
    changed = {name: getattr(valid, name) for name in names}
    # A validator that does not return the annotated type gave the stored value already.
    unfit = set(validation.types.mistyped(changed)).difference(serialized)
    fields.update({name: item for name, item in changed.items() if name not in unfit})
    return None


def _validate(validation: Validation, fields: dict[str, Any], names: list[str]) -> Any:
    try:
        return validation.validated(fields)
    except ValidationError:
        # One model does not validate as another, but its fields may.
        return validation.validated(fields | {name: _plain(fields[name]) for name in names})


def _may_differ(validation: Validation, name: str, value: Any, error: Exception) -> bool:
    """Whether an unchanged class could have held this value against its annotation."""
    if value is None or name in validation.untyped:
        return True
    # A class that pydantic cannot build was not storable either, so this stood in for it.
    problems = error.errors() if isinstance(error, ValidationError) else []
    return any(p["type"] == "is_instance_of" and p["loc"][:1] == (name,) for p in problems)


def serialize(
    validation: Validation, value: Any, fields: dict[str, Any], knows: Knows
) -> dict[str, Any]:
    """Serialize the unstorable `fields`. Return nothing if they would not load the same."""
    attempt = partial(_round_trip, validation, value, fields, knows)
    return or_none(partial(attempt, "python")) or or_none(partial(attempt, "json")) or {}


def _round_trip(
    validation: Validation, value: Any, fields: dict[str, Any], knows: Knows, mode: str
) -> dict[str, Any]:
    names = validation.unstorable(fields, knows)
    dumped = _dump(validation, value, names, mode)
    if not is_storable(dumped, knows):
        return {}
    again = validation.validated(fields | dumped)
    is_same = all(_is_same(getattr(again, name), fields[name]) for name in names)
    return dumped if is_same and _dump(validation, again, names, mode) == dumped else {}


def _dump(validation: Validation, value: Any, names: list[str], mode: str) -> dict[str, Any]:
    dump = partial(validation.cls.__pydantic_serializer__.to_python, value, mode=mode)
    if validation.is_root:
        return {"root": dump(round_trip=True, warnings=False)}
    dumped = dump(include=set(names), by_alias=False, round_trip=True, warnings=False)
    return {name: dumped[name] for name in names}


def describe(error: ValidationError) -> str:
    """Describe the first problems, without the values, which may be secret."""
    return "; ".join(
        f"{'.'.join(map(str, item['loc'])) or 'value'}: {item['msg']}"
        for item in error.errors(include_input=False)[:5]
    )


def _is_same(loaded: Any, saved: Any) -> bool:
    if type(loaded) is not type(saved):
        return False
    if type(saved) is dict:
        return _is_same(list(loaded.items()), list(saved.items()))
    if type(saved) in (list, tuple, deque):
        return len(loaded) == len(saved) and all(map(_is_same, loaded, saved))
    # Without an `==` that answers, the caller's comparison of the serialized forms has to do.
    kind: Any = type(saved)
    is_equal = kind.__eq__ is object.__eq__ or loaded == saved
    return is_equal is not False


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return _plain(vars(value)["root"] if value.__pydantic_root_model__ else dict(value))
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value
