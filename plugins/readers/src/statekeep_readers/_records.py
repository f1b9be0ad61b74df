"""What reading a thread gives."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from statekeep import MessageEntry, SavedState, ToolCallPart, ToolResultPart, TranscriptMessage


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


class Fork(NamedTuple):
    """All that a fork stores in its new thread."""

    entries: Sequence[MessageEntry] = ()
    #: Each is saved with its checkpoint's id and metadata, after its parent if it has one.
    states: Sequence[SavedState] = ()
    #: The thread's own.
    metadata: Mapping[str, Any] | None = None


class RunStatus(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """How a thread's last run stands."""

    #: "stopped" means that it did not finish, and nothing stored says why. Only a run that
    #: `Runs` started can be known to have crashed or been cancelled.
    state: Literal["running", "waiting", "failed", "finished", "stopped", "crashed", "cancelled"]
    #: Where, from the outermost graph in, as in "billing > approve".
    node: str | None = None
    #: Why, as a sentence.
    reason: str | None = None
    #: The track of the innermost graph.
    track: str | None = None
    #: What an interrupt asks, as plain data. If several wait, a list with what each asks.
    detail: Any = None


class Question(NamedTuple):
    """An interrupt, a request or a tool call that a run waits on."""

    node: str | None
    detail: Any
    track: str | None = None


def waiting_on(questions: Sequence[Question], reason: str) -> RunStatus:
    """`reason` is said of a single question."""
    nodes = ", ".join(dict.fromkeys(each.node for each in questions if each.node)) or None
    _, detail, track = questions[0]
    if questions[1:]:
        reason = f"It waits for {len(questions)} answers."
        detail = [each.detail for each in questions]
    return RunStatus(state="waiting", node=nodes, reason=reason, track=track, detail=detail)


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
    where: Literal["info", "message", "status", "state"]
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
