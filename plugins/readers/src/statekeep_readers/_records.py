"""What reading a thread gives."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from statekeep import MessageEntry, ToolCallPart, ToolResultPart, TranscriptMessage


class Stored(NamedTuple):
    """One message as plain data, with what is stored beside it."""

    value: Any
    #: Without one, it is the message's own id, or else comes from its content.
    id: str | None = None
    created_at: datetime | None = None
    name: str | None = None
    track: str | None = None


def from_entries(entries: Iterable[MessageEntry]) -> list[Stored]:
    return [Stored(entry.message, entry.id, entry.created_at) for entry in entries]


class RunStatus(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """How a thread's last run stands."""

    state: Literal["running", "waiting", "failed", "finished"]
    #: Where, from the outermost graph in, as in "billing > approve".
    node: str | None = None
    #: Why, as a sentence.
    reason: str | None = None
    #: The track of the innermost graph.
    track: str | None = None
    #: What an interrupt asks, as plain data.
    detail: Any = None


class Place(NamedTuple):
    """One part of a message."""

    message: TranscriptMessage
    part: int


class ToolUse(NamedTuple):
    """A tool's call and its result, with where they are. Either may be missing."""

    call: ToolCallPart | None
    called_at: Place | None
    result: ToolResultPart | None
    answered_at: Place | None


class Match(NamedTuple):
    """Text that a search found, with a little of what is around it."""

    thread_id: str
    where: Literal["info", "message", "state"]
    before: str
    text: str
    after: str
    #: In a message, the part that has it. The part is -1 for the message's name or extra fields.
    place: Place | None = None


class MemoryItem(NamedTuple):
    """A Store key that holds one of a framework's memories."""

    namespace: tuple[str, ...]
    key: str
    content: Any
