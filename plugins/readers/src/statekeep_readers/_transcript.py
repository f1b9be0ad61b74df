"""From stored messages to those of a transcript, and from tool calls to their results."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import Any

from xxhash import xxh3_64_hexdigest

from statekeep import ToolCallPart, ToolResultPart, TranscriptMessage
from statekeep.adapter import comparable
from statekeep_readers._data import as_dict
from statekeep_readers._formats.messages import Parsed, own_id, parse
from statekeep_readers._formats.pairing import Pairing
from statekeep_readers._records import Place, Stored, ToolUse

# Requests and responses alternate, so the last request is within this many messages.
LOOK_BACK = 2


def read_message(value: Any) -> list[TranscriptMessage]:
    """Plain data in any format, as one message for each role that it speaks in."""
    return _as_messages(Stored(value), parse(value), 0)


def as_messages(stored: Stored, number: int, before: Sequence[Stored]) -> list[TranscriptMessage]:
    """Without bookkeeping, and without instructions that the last request in `before` gave too."""
    if (parsed := parse(stored.value)).is_bookkeeping:
        return []
    messages = _as_messages(stored, parsed, number)
    earlier = next(filter(None, map(instructions, reversed(before))), None)
    if earlier and instructions(stored) == earlier and messages[0].role == "system":
        rest = messages[0].parts[1:]
        if rest or messages[1:]:
            messages[:1] = [messages[0].model_copy(update={"parts": rest})] if rest else []
    return messages


def instructions(stored: Stored) -> str | None:
    """pydantic-ai stores them again with each request."""
    found = as_dict(stored.value).get("instructions")
    return found if type(found) is str else None


def _as_messages(stored: Stored, parsed: Parsed, number: int) -> list[TranscriptMessage]:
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


def numbered(
    stored: Iterable[Stored], offset: int = 0, before: Sequence[Stored] = ()
) -> list[TranscriptMessage]:
    """`before` are the `LOOK_BACK` messages that precede these."""
    found, recent = [], deque(before, LOOK_BACK)
    for number, each in enumerate(stored, offset + 1):
        found += as_messages(each, number, recent)
        recent.append(each)
    return found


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
