"""The checks that arguments pass on their way in."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from statekeep import ConfigError, LimitError
from statekeep.adapter import WrongTypeError

T = TypeVar("T")

_LONGEST_NAME = 4096


def text(value: str, what: str) -> str:
    if not isinstance(value, str):
        raise _wrong(what, "a string", value)
    # A subclass would be stored with its class.
    return str.__str__(value)[:] if type(value) is not str else value


def name(value: str, what: str) -> str:
    if not (value := text(value, what)):
        raise ConfigError(f"The {what} must not be empty.")
    if len(value) > _LONGEST_NAME:
        raise LimitError(f"The {what} may have at most {_LONGEST_NAME:,} characters.")
    return value


def texts(given: str | Sequence[str]) -> list[str]:
    """Without the blank ones, which some embedders refuse."""
    listed = [given] if isinstance(given, str) else many(given, "text")
    return [each for each in (text(each, "text") for each in listed) if each.strip()]


def count(value: int, what: str, least: int = 0) -> int:
    if type(value) is not int:
        raise _wrong(what, "an integer", value)
    if value < least:
        raise ConfigError(f"{what} must be at least {least}, not {value}.")
    return value


def many(values: Iterable[T], what: str) -> list[T]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise _wrong(what, "a list", values)
    return list(values)


def mapping(value: Mapping[str, T], what: str) -> Mapping[str, T]:
    if not isinstance(value, Mapping):
        raise _wrong(what, "a dict", value)
    return value


def embedder(embed: Any) -> None:
    if not (embed is None or callable(embed) or hasattr(embed, "embed_documents")):
        raise _wrong("embed", "a function of a list of texts, or a LangChain Embeddings", embed)


def _wrong(what: str, wanted: str, value: object) -> ConfigError:
    return WrongTypeError(f"{what} must be {wanted}, not {type(value).__name__}.")
