"""Messages as they are shown: each tool's result beside its call, and a message in one line."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from statekeep import DataPart, FilePart, ToolCallPart, ToolResultPart, TranscriptMessage
from statekeep.reading import ToolUse, read_message
from statekeep_cli._wording import clipped, one_line, size

_RETRIED = "retried"


class Piece(NamedTuple):
    at: int
    part: Any
    #: For a call or a result, if the rest of the thread is known.
    use: ToolUse | None = None


class Turn(NamedTuple):
    message: TranscriptMessage
    pieces: list[Piece]
    #: The message's extra fields that no piece shows.
    extra: dict[str, Any]


def turns(messages: Sequence[TranscriptMessage], uses: Sequence[ToolUse] = ()) -> list[Turn]:
    """A result is left out if its call is among these, since that shows it."""
    shown = {message.id for message in messages}
    places = ((place, use) for use in uses for place in (use.called_at, use.answered_at) if place)
    by_place = {(place.message.id, place.part): use for place, use in places}
    found = []
    for message in messages:
        pieces = []
        for at, part in enumerate(message.parts):
            use = by_place.get((message.id, at))
            called_at = use.called_at if use and isinstance(part, ToolResultPart) else None
            if not (called_at and called_at.message.id in shown):
                pieces.append(Piece(at, part, use))
        extra = {name: value for name, value in message.extra.items() if name != _RETRIED}
        if pieces or extra or not message.parts:
            found.append(Turn(message, pieces, extra))
    return found


def outcome(result: ToolResultPart, message: TranscriptMessage) -> str:
    """Whether a result in `message` is a "result", an "error", or asks the model for a "retry"."""
    retried = message.extra.get(_RETRIED)
    if isinstance(retried, list) and result.call_id in retried:
        return "retry"
    return "error" if result.is_error else "result"


def contents(result: ToolResultPart) -> list[Any]:
    """A result's values, one by one if there are files among them."""
    body = result.result
    return body if isinstance(body, list) and any(isinstance(x, FilePart) for x in body) else [body]


def about_file(file: FilePart) -> str:
    facts = file.name, file.mime_type, file.url, None if file.data is None else size(len(file.data))
    return ", ".join(filter(None, facts))


def gist(message: TranscriptMessage) -> str:
    for part in reversed(message.parts):
        if isinstance(part, ToolCallPart):
            return f"calls {part.name}"
        if isinstance(part, ToolResultPart):
            value = contents(part)[0]
            text = about_file(value) if isinstance(value, FilePart) else one_line(value)
            return f"{message.name}: {text}" if message.name else text
        if part.type in ("text", "error"):
            return clipped(" ".join(getattr(part, "text", "")[:400].split()), 120)
    return next(
        (one_line(p.value) if isinstance(p, DataPart) else p.type for p in message.parts), ""
    )


def gist_of(value: Any) -> tuple[str, str]:
    """The role and the gist of a message that is given as plain data."""
    message = read_message(value)[-1]
    return message.role, gist(message)
