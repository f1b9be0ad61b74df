"""Changing a state for a fork. It was loaded verbatim, so each change is made in place."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from statekeep import SavedState, jsonable
from statekeep_readers._formats.messages import parse
from statekeep_readers._paths import Path, put_messages
from statekeep_readers._search import texts_of
from statekeep_readers._tree import Cut

_ID_FIELDS = ("id", "thread_id", "session_id", "_session_id", "conversation_id", "context_id")
# A shorter text is in any state by chance.
_SHORTEST = 4


def cut_state(saved: SavedState, path: Path, messages: Iterable[Any], cut: Cut) -> SavedState:
    """Give the state of `cut` the first of its holder's `messages`."""
    without_quotes(saved.state, texts_only_in(cut.later, cut.kept))
    put_messages(saved.state, path, islice(messages, len(cut.kept)))
    return saved


def rename(state: Any, thread_id: str, new_thread_id: str, levels: int = 2) -> None:
    """A state that still named the old thread would send its next turn there."""
    for key, value in state.items() if levels and isinstance(state, dict) else ():
        if key in _ID_FIELDS and value == thread_id:
            state[key] = new_thread_id
        rename(value, thread_id, new_thread_id, levels - 1)


def texts_only_in(later: Iterable[Any], kept: Iterable[Any]) -> list[str]:
    """What the `later` messages say, and the `kept` ones do not."""
    said = "\n".join(_texts(kept))
    return [text for text in {*_texts(later)} if len(text) >= _SHORTEST and text not in said]


def quotes(message: Any, texts: Sequence[str]) -> bool:
    return any(text in own for own in _texts([jsonable(message)]) for text in texts)


def without_quotes(value: Any, texts: Sequence[str]) -> Any:
    """Empty each string in `value` that has one of the texts."""
    if isinstance(value, str):
        return "" if any(text in value for text in texts) else value
    if isinstance(value, dict):
        value.update({key: without_quotes(item, texts) for key, item in value.items()})
    elif isinstance(value, list | deque):
        for at, item in enumerate(list(value)):
            value[at] = without_quotes(item, texts)
    elif isinstance(value, tuple):
        return tuple(without_quotes(item, texts) for item in value)
    return value


def alone(saved: SavedState, state: Any, metadata: Any = None, **header: Any) -> SavedState:
    """`saved` with another state, and without its parent, its metadata and its attachments."""
    header = {"parent_id": None, "needs_parent": False, "metadata": metadata or {}, **header}
    checkpoint = saved.checkpoint.model_copy(update=header)
    return saved.model_copy(update={"checkpoint": checkpoint, "state": state, "attachments": {}})


def _texts(messages: Iterable[Any]) -> Iterable[str]:
    parts = (part for value in messages for _, group in parse(value).groups for part in group)
    return (text for part in parts for text in texts_of(part))
