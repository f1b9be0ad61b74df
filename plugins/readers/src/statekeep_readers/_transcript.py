"""From stored messages to those of a transcript, and from tool calls to their results."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from xxhash import xxh3_64_hexdigest

from statekeep import ToolCallPart, ToolResultPart, TranscriptMessage
from statekeep.adapter import comparable
from statekeep_readers._formats.messages import own_id, parse
from statekeep_readers._formats.pairing import Pairing
from statekeep_readers._records import Place, Stored, ToolUse


def read_message(value: Any) -> list[TranscriptMessage]:
    """Plain data in any format, as one message for each role that it speaks in."""
    return as_messages(Stored(value), 0)


def as_messages(stored: Stored, number: int) -> list[TranscriptMessage]:
    parsed = parse(stored.value)
    name = stored.id or parsed.id or ""
    return [
        TranscriptMessage.model_construct(
            role=role,
            parts=parts,
            id=f"{name}/{at + 1}" if at else name,
            number=number,
            name=parsed.name or (stored.name if role == "assistant" else None),
            created_at=parsed.created_at or stored.created_at,
            track=stored.track,
            extra=parsed.extra if at == len(parsed.groups) - 1 else {},
        )
        for at, (role, parts) in enumerate(parsed.groups)
    ]


def numbered(stored: Iterable[Stored], offset: int = 0) -> list[TranscriptMessage]:
    return [m for n, each in enumerate(stored, offset + 1) for m in as_messages(each, n)]


def with_ids(messages: Iterable[Stored]) -> list[Stored]:
    """Each with an id that does not depend on its position. Equal ones are counted."""
    times: Counter[str] = Counter()
    found = []
    for stored in messages:
        if not (name := stored.id or own_id(stored.value)):
            name = xxh3_64_hexdigest(comparable(stored.value))
        times[name] += 1
        found.append(stored._replace(id=f"{name}.{times[name]}" if times[name] > 1 else name))
    return found


def paired(messages: Sequence[TranscriptMessage]) -> list[ToolUse]:
    """In the order of the calls. A result without one comes where it stands."""
    uses: list[ToolUse] = []
    calls = Pairing[int]()
    for message in messages:
        for at, part in enumerate(message.parts):
            if isinstance(part, ToolCallPart):
                calls.call(message.number, part.id, part.name, len(uses))
                uses.append(ToolUse(part, Place(message, at), None, None))
            elif isinstance(part, ToolResultPart):
                if (found := calls.answer(part.call_id)) is None:
                    uses.append(ToolUse(None, None, part, Place(message, at)))
                else:
                    uses[found] = uses[found]._replace(result=part, answered_at=Place(message, at))
    return uses
