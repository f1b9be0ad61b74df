"""A thread's messages as memories."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pydantic import BaseModel

from statekeep import Keep, TextPart, ToolCallPart, ToolResultPart
from statekeep_search._fields import strings_in
from statekeep_search._records import digest


class Said(NamedTuple):
    #: From what was said and how often before, since not every framework's ids are steady.
    id: str
    role: str
    text: str


def said_in(keep: Keep, thread_id: str, track: str | None, roles: Collection[str]) -> list[Said]:
    times: Counter[tuple[str, str]] = Counter()
    found = []
    for message in keep.transcript(thread_id, track):
        text = "\n".join(filter(None, _texts(message.parts)))
        if message.role in roles and text.strip():
            said = message.role, text
            times[said] += 1
            found.append(Said(digest(f"{times[said]} {message.role} {text}"), *said))
    return found


def _texts(parts: object) -> Iterator[str]:
    for part in parts if isinstance(parts, list) else [parts]:
        if isinstance(part, TextPart):
            yield part.text
        elif isinstance(part, ToolCallPart):
            yield " ".join([part.name, *strings_in(part.arguments)])
        elif isinstance(part, ToolResultPart):
            yield " ".join(_texts(part.result))
        elif not isinstance(part, BaseModel):
            yield from strings_in(part)
