"""Cutting a conversation where a provider will accept it, and mending calls that have no result."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from statekeep import EncodingError
from statekeep_readers._formats.answers import answer_to
from statekeep_readers._formats.fields import ToolLink
from statekeep_readers._formats.messages import Parsed, parse
from statekeep_readers._formats.pairing import Pairing

# The class of a tool's result, where it is not that of the call.
_ANSWER_CLASSES = {
    "langchain_core": ("langchain_core.messages.tool", "ToolMessage"),
    "pydantic_ai": ("pydantic_ai.messages", "ModelRequest"),
}


def window_start(plain: Sequence[Any], last: int, has_more: bool) -> int | None:
    """Return where the `last` messages can begin, so that none lacks an earlier one that it needs.

    Return None if that depends on messages before `plain`, which exist if `has_more`.
    """
    parsed, cut = list(map(parse, plain)), max(0, len(plain) - last)
    if has_more and all(p.is_output_item and not p.is_only_reasoning for p in parsed[: cut + 1]):
        return None
    start, lowest = len(parsed), len(parsed)
    for index, needed in reversed(list(enumerate(_needs(parsed)))[cut:]):
        if (lowest := min(lowest, needed)) >= index:
            start = index
    return start


def count_system(plain: Sequence[Any]) -> int:
    """Return how many system messages these begin with."""
    roles = (parse(each).role for each in plain)
    return len([*takewhile(("system", "developer").__contains__, roles)])


def _needs(parsed: Sequence[Parsed]) -> list[int]:
    """For each message, the earliest that it depends on, or -1 if that is missing."""
    needs, calls = [], Pairing[int]()
    reasoning, has_user = None, False
    for index, message in enumerate(parsed):
        needed = index
        if not message.is_output_item:
            reasoning = None
        elif message.is_only_reasoning:
            reasoning = index
        elif reasoning is not None and (message.id or message.links):
            needed = reasoning
        for link in message.links:
            if link.kind in ("call", "hosted"):
                calls.call(index, link.id, link.name, index)
                continue
            found = calls.answer(link.id) if link.kind == "result" else None
            found = calls.find(link.id) if found is None else found
            # A result with no id and no call since the user spoke is in a format of its own.
            if found is not None or link.id or not has_user:
                needed = min(needed, -1 if found is None else found)
        has_user |= message.role == "user"
        needs.append(needed)
    return needs


def mended(
    plain: list[Any], messages: list[Any], fail: bool, load: Callable[[Any, type], Any]
) -> list[Any]:
    """`messages` with each call that has no result answered with an error, or else removed.

    `plain` is the same as plain data, and `load` turns plain data into an instance of a class.
    """
    parsed, calls = list(map(parse, plain)), Pairing[tuple[int, ToolLink]]()
    for index, message in enumerate(parsed):
        seen = set()
        for link in message.links:
            if link.kind == "result":
                calls.answer(link.id)
            elif link.kind != "needs" and (link.id == link.name or link.id not in seen):
                seen.add(link.id)
                calls.call(index, link.id, link.name, (index, link))
    after: dict[int, list[Any]] = {}
    dropped: dict[int, list[ToolLink]] = {}
    for index, link in calls.unanswered():
        if link.kind == "call" and not (
            fail and _answer(plain, messages, parsed, index, link, load, after)
        ):
            dropped.setdefault(index, []).append(link)
    gone = {
        i for i, links in dropped.items() if not _remove(plain[i], messages[i], parsed[i], links)
    }
    for index in reversed(range(len(parsed))):
        # A reasoning item is refused unless one of the items that it led to follows it.
        if parsed[index].is_output_item and parsed[index].is_only_reasoning:
            following = (i for i in range(index + 1, len(parsed)) if i not in gone)
            if (later := next(following, None)) is None or not parsed[later].is_output_item:
                gone.add(index)
    kept = ([] if i in gone else [message] for i, message in enumerate(messages))
    return [each for i, own in enumerate(kept) for each in (*own, *after.get(i, ()))]


def _answer(
    plain: list[Any],
    messages: list[Any],
    parsed: list[Parsed],
    index: int,
    link: ToolLink,
    load: Callable[[Any, type], Any],
    after: dict[int, list[Any]],
) -> bool:
    if type(plain[index]) is not dict or not (answer := answer_to(link, plain[index])):
        return False
    message: Any = answer.message
    if not isinstance(messages[index], dict):
        try:
            message = load(message, _answer_class(type(messages[index])))
        except EncodingError:
            return False
    # Items that the model produced together stay together.
    while (
        parsed[index].is_output_item
        and parsed[index + 1 :][:1]
        and parsed[index + 1].is_output_item
    ):
        index += 1
    if not answer.field:
        after.setdefault(index, []).append(message)
        return True
    is_next = index + 1 < len(parsed) and parsed[index + 1].role in ("tool", "user")
    holder = after[index][0] if index in after else messages[index + 1] if is_next else None
    if isinstance(holder, dict) and isinstance(text := holder.get(answer.field), str):
        holder[answer.field] = [{"type": "text", "text": text}]
    if isinstance(parts := _child(holder, answer.field), list):
        # After the other results, and before anything else.
        others = parsed[index + 1].links if index not in after else parts
        at = len(others) if index in after else sum(each.kind == "result" for each in others)
        parts[at:at] = _child(message, answer.field)
    else:
        after[index] = [message]
    return True


def _answer_class(cls: type) -> type:
    for base in cls.__mro__:
        if place := _ANSWER_CLASSES.get(base.__module__.partition(".")[0]):
            found: type = getattr(sys.modules.get(place[0]), place[1], cls)
            return found
    return cls


def _remove(plain: Any, message: Any, parsed: Parsed, links: list[ToolLink]) -> bool:
    """Take these calls out of `message`, and say whether anything of it is left."""
    # Those with ids may be listed twice.
    ids = {link.id for link in links if link.id != link.name}
    sources = {id(link.source) for link in parsed.links if link.id in ids}
    sources |= {id(link.source) for link in links}
    if id(plain) in sources:
        return False

    def prune(own: Any, theirs: Any) -> None:
        if type(own) is list:
            for at in reversed(range(len(own))):
                if id(own[at]) in sources:
                    del own[at], theirs[at]
        for key, value in list(own.items()) if type(own) is dict else ():
            had_items = type(value) is list and bool(value)
            prune(value, _child(theirs, key))
            # OpenAI refuses an empty list of calls.
            if isinstance(theirs, dict) and (id(value) in sources or (had_items and not value)):
                del theirs[key], own[key]

    with suppress(TypeError, IndexError):
        prune(plain, message)
        rest = parse(plain)
        return rest.role != "message" and not rest.is_only_reasoning
    return False


def _child(value: Any, key: Any) -> Any:
    return value.get(key) if isinstance(value, dict) else getattr(value, str(key), None)
