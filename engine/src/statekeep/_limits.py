"""The stated limits, and the checks that arguments pass on their way in."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from statekeep._errors import ConfigError, LimitError, WrongTypeError

T = TypeVar("T")

# In hex, beside a bucket prefix, a name has to fit S3's 1,024-byte keys.
MAX_NAME_BYTES = 400
# Ids and track names are stored inside records, so keys do not bound them.
MAX_ID_LENGTH = 4096
# Below the 512 MiB of a Redis string.
MAX_VALUE_BYTES = 500_000_000
MAX_DEPTH = 200
MAX_NAMESPACE_DEPTH = 100


def utf8(text: str, what: str) -> bytes:
    """Bytes that sort as the code points of `text` do, lone surrogates included."""
    if not isinstance(text, str):
        raise WrongTypeError(f"A {what} must be a string, not {type(text).__name__}.")
    return text.encode("utf-8", "surrogatepass")


def check_name(name: str, what: str) -> bytes:
    data = utf8(name, what)
    if not data:
        raise ConfigError(f"A {what} must not be empty.")
    if len(data) > MAX_NAME_BYTES:
        raise LimitError(
            f"The {what} {name[:40]!r}... is {len(data):,} bytes of UTF-8; "
            f"the limit is {MAX_NAME_BYTES}."
        )
    return data


def check_id(value: str, what: str, *, empty: bool = False) -> str:
    """Return `value` as a plain str, since a subclass would be stored with its class."""
    if type(value) is not str:
        value = utf8(value, what).decode("utf-8", "surrogatepass")
    if not value and not empty:
        raise ConfigError(f"A {what} must not be empty.")
    if len(value) > MAX_ID_LENGTH:
        raise LimitError(f"A {what} may have at most {MAX_ID_LENGTH:,} characters.")
    return value


def check_counts(minimum: int = 0, /, **counts: int | None) -> None:
    """Raise `ConfigError` unless each named count is None or an integer of `minimum` or more."""
    for name, count in counts.items():
        if count is None:
            continue
        if type(count) is not int:
            raise WrongTypeError(f"{name} must be an integer, not {type(count).__name__}.")
        if count < minimum:
            raise ConfigError(f"{name} must be at least {minimum}, not {count}.")


def check_many(values: Iterable[T], what: str) -> list[T]:
    """List `values`, refusing the lone items that happen to be iterable."""
    if type(values) is list:
        return values.copy()
    lone = isinstance(values, str | bytes | bytearray | Mapping)
    if lone or hasattr(type(values), "model_fields") or not isinstance(values, Iterable):
        raise WrongTypeError(
            f"{what} must be a list, not a lone {type(values).__name__}. Wrap it in [ ]."
        )
    return list(values)


def check_mapping(value: Mapping[Any, T], what: str) -> Mapping[Any, T]:
    if type(value) is not dict and not isinstance(value, Mapping):
        raise WrongTypeError(f"{what} must be a dict, not {type(value).__name__}.")
    return value
