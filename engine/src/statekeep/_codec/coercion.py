"""`as_type=`: reading a stored value into a type that the caller names."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import pydantic
from pydantic_core import SchemaValidator

from statekeep._codec.classes import Classes
from statekeep._codec.conversion import describe
from statekeep._codec.decoder import decode
from statekeep._codec.interrupts import raise_if_interrupt
from statekeep._errors import ConfigError, EncodingError


def decode_as(data: bytes, as_type: Any, classes: Classes) -> Any:
    # Keep every class that can be kept; only if that does not fit, validate plain data.
    with suppress(EncodingError):
        value = decode(data, classes, or_plain=True)
        return value if type(value) is as_type else _validate(as_type, value)
    return _validate(as_type, decode(data, None))


def _validate(as_type: Any, value: Any) -> Any:
    validate = partial(_validator(as_type), value)
    try:
        return validate()
    except Exception as error:
        raise_if_interrupt(error, validate)
        name = as_type.__name__ if isinstance(as_type, type) else as_type
        if not isinstance(error, pydantic.ValidationError):
            raise EncodingError(f"The validation of {name} failed: {error!r}") from error
        problems = describe(error)
    raise EncodingError(f"The stored value is not a valid {name}: {problems}.")


@lru_cache(maxsize=256)
def _validator(as_type: Any) -> Callable[[Any], Any]:
    try:
        adapter = pydantic.TypeAdapter(as_type)
        if not isinstance(adapter.core_schema, dict):
            # A model with defer_build has no schema yet.
            adapter.rebuild()
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        raise ConfigError(f"as_type must be a type that pydantic validates: {as_type!r}") from error
    lazy: list[object] = []
    schema = _with_lists(adapter.core_schema, lazy)
    if not lazy:
        return partial(adapter.validate_python, by_name=True)
    validator = SchemaValidator(schema)
    return lambda value: _listed(validator.validate_python(value, by_name=True))


def _with_lists(schema: Any, lazy: list[object]) -> Any:
    """Return a schema in which `Iterable[T]` gives a list, not a one-time iterator."""
    if type(schema) in (list, tuple):
        return type(schema)(_with_lists(item, lazy) for item in schema)
    if type(schema) is not dict:
        return schema
    copy = {key: _with_lists(item, lazy) for key, item in schema.items()}
    if copy.get("type") == "generator":
        lazy.append(schema)
        copy["type"] = "list"
    return copy


def _listed(value: Any) -> Any:
    """Turn the iterators inside models and dataclasses, which keep their own schema, into lists."""
    if type(value).__name__ == "ValidatorIterator" or type(value) is list:
        return [_listed(item) for item in value]
    if type(value) is tuple:
        return tuple(map(_listed, value))
    is_instance = hasattr(type(value), "__pydantic_validator__")
    fields = getattr(value, "__dict__", None) if is_instance else value
    if type(fields) is dict:
        fields.update({key: _listed(item) for key, item in fields.items()})
    return value
