"""`as_type=`: reading a stored value into a type that the caller names."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import pydantic

from statekeep._codec.classes import Classes
from statekeep._codec.decoder import decode
from statekeep._codec.shapes import Shape
from statekeep._errors import ConfigError, EncodingError


def decode_as(data: bytes, as_type: Any, classes: Classes) -> Any:
    def find_or_plain(code: int, name: str) -> Shape | None:
        try:
            return classes.find(code, name)
        except EncodingError:
            return None

    # Keep every class that can be kept; only if that does not fit, validate plain data.
    with suppress(EncodingError, pydantic.ValidationError):
        value = decode(data, find_or_plain)
        return value if type(value) is as_type else _validate(as_type, value)
    try:
        return _validate(as_type, decode(data, None))
    except pydantic.ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, item['loc'])) or 'value'}: {item['msg']}"
            for item in error.errors(include_input=False)[:5]
        )
    name = as_type.__name__ if isinstance(as_type, type) else as_type
    raise EncodingError(f"The stored value is not a valid {name}: {problems}.")


def _validate(as_type: Any, value: Any) -> Any:
    return _adapter(as_type).validate_python(value, by_name=True)


@lru_cache(maxsize=256)
def _adapter(as_type: Any) -> "pydantic.TypeAdapter[Any]":
    try:
        return pydantic.TypeAdapter(as_type)
    except pydantic.PydanticUserError as error:
        raise ConfigError(f"as_type must be a type that pydantic validates: {as_type!r}") from error
