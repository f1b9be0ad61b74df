"""Finding text in what a reader is shown: of messages, and of any other data."""

import json
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any

from statekeep import FilePart, ToolCallPart, jsonable
from statekeep.adapter import WrongTypeError
from statekeep_readers._formats.fields import as_text
from statekeep_readers._formats.messages import is_message, parse
from statekeep_readers._formats.parts import Part, content_of

_SEQUENCES = list, tuple, set, frozenset, deque
_PUNCTUATION = "{}[],:"


def texts_in(value: Any, *, as_data: bool = False) -> Iterator[str]:
    """Each piece of text that plain data is shown with, and each dict as JSON too.

    A message, or one in a list, gives only what it says. With `as_data`, nothing is a message.
    """
    if as_data:
        yield from _pieces(value)
        if isinstance(value, (Mapping, *_SEQUENCES)) and value:
            yield _as_json(value)
    elif is_message(value):
        parsed = parse(value)
        yield parsed.name or ""
        yield from (text for _, parts in parsed.groups for p in parts for text in texts_of(p))
        yield from texts_in(parsed.extra, as_data=True)
    elif isinstance(value, _SEQUENCES):
        for item in value:
            yield from texts_in(item)
    else:
        yield from texts_in_state(value)


def texts_in_state(state: Any) -> Iterator[str]:
    """A state's lists of messages are read as messages, and the rest of it as data."""
    if not _has_chat(state):
        yield from texts_in(state, as_data=True)
    elif isinstance(state, Mapping):
        for key, item in state.items():
            is_chat = _has_chat(item)
            yield from texts_in(key if is_chat else {key: item}, as_data=True)
            yield from texts_in_state(item) if is_chat else ()
    else:
        yield from texts_in(state)


def texts_of(part: Part) -> Iterator[str]:
    if isinstance(part, ToolCallPart):
        yield from (part.name, part.id)
    yield from texts_in(content_of(part), as_data=True)


def _has_chat(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_has_chat, value.values()))
    return isinstance(value, _SEQUENCES) and any(is_message(v) or _has_chat(v) for v in value)


def _pieces(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            if isinstance(item, (Mapping, *_SEQUENCES)):
                yield from (*_pieces(key), *_pieces(item))
            else:  # side by side, as in a table
                yield " ".join([*_pieces(key), *_pieces(item)])
    elif isinstance(value, _SEQUENCES):
        for item in value:
            yield from _pieces(item)
    elif isinstance(value, str):
        yield value
    elif isinstance(value, bytes | bytearray):
        yield as_text(value) or ""
    elif isinstance(value, FilePart):
        yield from filter(None, (value.name, value.url))
    elif type(value) is int:
        yield str(Decimal(value))  # `str` refuses one with thousands of digits
    elif value is not None:
        yield str(jsonable(value))


def _as_json(value: Any) -> str:
    """As JSON is printed, but without the content of files."""
    if isinstance(value, Mapping):
        pairs = (f"{_quoted(key)}: {_as_json(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, _SEQUENCES):
        return f"[{', '.join(map(_as_json, value))}]"
    if value is None or isinstance(value, bool | float):
        return json.dumps(value)
    return next(_pieces(value)) if type(value) is int else _quoted(value)


def _quoted(value: Any) -> str:
    return json.dumps(" ".join(_pieces(value)), ensure_ascii=False)


def find(text: str, query: str) -> list[tuple[int, int]]:
    """The start and end of each place where `query` is in `text`.

    Case does not count, nor how an accent is composed, nor how lines are broken and indented.
    """
    if not _checked(query):
        return []
    folded = text.casefold()
    spans = [match.span() for match in _pattern(query).finditer(folded)]
    if spans and len(folded) != len(text):
        origins = [at for at, letter in enumerate(text) for _ in letter.casefold()]
        spans = [(origins[start], origins[stop - 1] + 1) for start, stop in spans]
    return sorted(set(spans))


def matcher(query: str) -> Callable[[Any], bool]:
    """A test for `query` in any of the texts of some plain data."""
    search = _pattern(_checked(query)).search
    return lambda value: any(map(search, map(str.casefold, texts_in(value))))


def _checked(query: str) -> str:
    if not isinstance(query, str):
        raise WrongTypeError(f"A search must be a string, not {type(query).__name__}.")
    return query.strip()


@lru_cache(16)
def _pattern(query: str) -> re.Pattern[str]:
    forms = {unicodedata.normalize(form, query).casefold() for form in ("NFC", "NFD")}
    return re.compile("|".join(map(_with_any_spacing, sorted(forms))))


def _with_any_spacing(text: str) -> str:
    """JSON may be indented or compact, so a space beside its punctuation is optional."""
    marks = re.escape(_PUNCTUATION)
    pattern, previous = "", ""
    for word in re.findall(rf"[{marks}]|[^\s{marks}]+", text):
        if previous:
            pattern += r"\s*" if previous in _PUNCTUATION or word in _PUNCTUATION else r"\s+"
        pattern, previous = pattern + re.escape(word), word
    return pattern
