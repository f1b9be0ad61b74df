"""Finding text in what a reader is shown: of messages, and of any other data."""

import unicodedata
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from statekeep import FilePart, ToolCallPart, jsonable
from statekeep.adapter import WrongTypeError
from statekeep_readers._formats.fields import as_text
from statekeep_readers._formats.messages import is_message, parse
from statekeep_readers._formats.parts import Part, content_of


def texts_in(value: Any) -> Iterator[str]:
    """Each piece of text that plain data is shown with. A message gives only what it says."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, bytes | bytearray):
        yield as_text(value) or ""
    elif isinstance(value, FilePart):
        yield from filter(None, (value.name, value.url))
    elif is_message(value):
        parsed = parse(value)
        yield parsed.name or ""
        yield from (text for _, parts in parsed.groups for p in parts for text in texts_of(p))
        yield from _plainly(parsed.extra)
    else:
        yield from _plainly(value)


def texts_of(part: Part) -> Iterator[str]:
    if isinstance(part, ToolCallPart):
        yield from (part.name, part.id)
    yield from _plainly(content_of(part))


def _plainly(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from texts_in(key)
            yield from texts_in(item)
    elif isinstance(value, list | tuple | set | frozenset | deque):
        for item in value:
            yield from texts_in(item)
    elif isinstance(value, str | bytes | bytearray | FilePart):
        yield from texts_in(value)
    elif type(value) is int:
        yield str(Decimal(value))  # `str` refuses one with thousands of digits
    elif value is not None:
        yield str(jsonable(value))


def find(text: str, query: str) -> list[tuple[int, int]]:
    """The start and end of each place where `query` is in `text`.

    Case does not count, nor do spaces around the query, nor how an accent is composed.
    """
    folded, spans = text.casefold(), []
    for wanted in _forms(query):
        at = folded.find(wanted)
        while at >= 0:
            spans.append((at, at + len(wanted)))
            at = folded.find(wanted, at + len(wanted))
    if spans and len(folded) != len(text):
        origins = [at for at, letter in enumerate(text) for _ in letter.casefold()]
        spans = [(origins[start], origins[stop - 1] + 1) for start, stop in spans]
    return sorted(set(spans))


def matcher(query: str) -> Callable[[Any], bool]:
    """A test for `query` in any of the texts of some plain data."""
    forms = _forms(query) or {""}
    return lambda value: any(
        form in text for text in map(str.casefold, texts_in(value)) for form in forms
    )


def _forms(query: str) -> set[str]:
    if not isinstance(query, str):
        raise WrongTypeError(f"A search must be a string, not {type(query).__name__}.")
    wanted = query.strip()
    return {unicodedata.normalize(form, wanted).casefold() for form in ("NFC", "NFD")} - {""}
