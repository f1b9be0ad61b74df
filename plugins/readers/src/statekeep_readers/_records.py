"""What reading a thread gives."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from statekeep import Checkpoint, ToolCallPart, ToolResultPart, TranscriptMessage


class Stored(NamedTuple):
    """One message as plain data, with what is stored beside it."""

    value: Any
    #: Without one, it is the message's own id, or else comes from its content.
    id: str | None = None
    created_at: datetime | None = None
    name: str | None = None
    track: str | None = None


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


class Step(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """A checkpoint, with what made it."""

    checkpoint: Checkpoint
    #: Its place in its track's history, from 1.
    number: int
    nodes: list[str]
    #: The top-level fields that differ from its parent's. None if the states were too large.
    fields: list[str] | None
    #: Its parent is not the checkpoint before it.
    is_fork: bool
    #: The latest checkpoint does not descend from it.
    is_abandoned: bool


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


class Chat(NamedTuple):
    """One conversation of a chat file. Give all but `messages` by keyword."""

    #: Oldest first, as JSON data in any message format.
    messages: list[Any]
    #: Without one, it is made from the messages, so that a second import finds the same thread.
    thread_id: str | None = None
    title: str | None = None
    #: When each message was said, with a time zone. The default is the time of the import.
    times: Sequence[datetime | None] | None = None
    metadata: dict[str, Any] | None = None
    #: The path below the namespace that is imported into.
    namespace: tuple[str, ...] = ()
    #: Its place in the file, for errors, such as "Line 3".
    where: str | None = None
