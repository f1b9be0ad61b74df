"""What was said in a thread, read from where the last `add_thread` stopped."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import ormsgpack
from pydantic import BaseModel
from xxhash import xxh3_128_hexdigest

from statekeep import TextPart, ToolCallPart, ToolResultPart
from statekeep.plugin import Host, Owner
from statekeep.reading import Stored, read_message
from statekeep_search._fields import strings_in
from statekeep_search._records import digest


class Said(NamedTuple):
    #: A hash of the message's id and content. It must not be in a name, where it could be guessed.
    id: str
    role: str
    text: str
    #: Its message if that is in the conversation, or else its thread.
    owner: Owner


class News(NamedTuple):
    said: list[Said]
    #: False if the thread has only grown, and `said` is what was added.
    is_whole: bool
    #: Plain data for the next call's `since`.
    position: Any


def read_news(
    host: Host, thread: Owner, track: str | None, roles: Collection[str], since: Any
) -> News:
    view = host.keep.view(thread.thread_id, track)
    if view.is_from_state() or view.reader().messages(whole_thread=track is None) is not None:
        stored, is_whole, position = _listed_since(view.stored(), since)
        added = host.messages(thread, None)[0] if stored else []
    else:
        added, is_whole, position = host.messages(thread, since)
        stored = [Stored(value, owner.message_id) for owner, value in added]
    owners = {owner.message_id: owner for owner, _ in added}
    said = [s for each in stored for s in _said(each, roles, owners.get(each.id, thread))]
    return News(said, is_whole, position)


def _listed_since(stored: list[Stored], since: Any) -> tuple[list[Stored], bool, Any]:
    """A state is loaded whole, but hashing a message costs far less than parsing it."""
    has_grown = bool(since and since[1]) and _hash(stored[: since[0]]) == since[1]
    return stored[since[0] :] if has_grown else stored, not has_grown, [len(stored), _hash(stored)]


def _hash(stored: Sequence[Stored]) -> str | None:
    try:
        return xxh3_128_hexdigest(ormsgpack.packb([each[:2] for each in stored], default=repr))
    except TypeError:  # such as a dict with numbers for keys
        return None


def _said(stored: Stored, roles: Collection[str], owner: Owner) -> Iterator[Said]:
    for at, message in enumerate(read_message(stored.value)):
        text = "\n".join(filter(None, _texts(message.parts)))
        if message.role in roles and text.strip():
            yield Said(
                digest(f"{stored.id!a} {at} {message.role} {text}"), message.role, text, owner
            )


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
