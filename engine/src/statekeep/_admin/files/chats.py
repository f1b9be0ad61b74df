"""Checking and storing the chats of a file, in whichever format the readers plugin finds them."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from statekeep._api.conversation import Conversation
from statekeep._api.threads import Threads
from statekeep._codec import PLAIN
from statekeep._errors import ConfigError, ConflictError, CorruptDataError, ErasedError, LockedError
from statekeep._limits import check_name
from statekeep._messages.readers import readers
from statekeep._records import ThreadInfo
from statekeep._runtime.jsonable import jsonable
from statekeep._storage.namespace import Namespace
from statekeep_core import Retry, StatekeepError

if TYPE_CHECKING:
    from statekeep_readers import Chat, ThreadView

ViewOf = Callable[[Namespace, str], "ThreadView"]


class PlacedChat(NamedTuple):
    chat: "Chat"
    thread_id: str
    namespace: tuple[str, ...]


def read(path: Path, encoding: str, field: str | None) -> Iterator[PlacedChat]:
    """Yield each chat once, with its thread. A fault is a `ConfigError` that says where it is."""
    seen: dict[tuple[str, ...], tuple[str, str]] = {}
    unnamed: Counter[str] = Counter()
    for number, chat in enumerate(readers.read_chats(path, encoding, field), 1):
        where = chat.where or f"Chat {number}"
        try:
            PLAIN.encode([chat.messages, chat.metadata], "conversation")
            digest = xxh3_128_hexdigest(
                json.dumps(chat.messages, sort_keys=True, default=str).encode()
            )
            if (thread_id := chat.thread_id) is None:
                unnamed[digest] += 1
                repeat = f"-{unnamed[digest]}" if unnamed[digest] > 1 else ""
                thread_id = f"chat-{digest[:16]}{repeat}"
            check_name(thread_id, "thread id")
            for name in chat.namespace:
                check_name(name, "namespace")
            times = chat.times or [None] * len(chat.messages)
            if len(times) != len(chat.messages) or any(t and not t.tzinfo for t in times):
                raise ConfigError("each message needs one time, with a time zone, or None.")
        except StatekeepError as error:
            raise ConfigError(f"{where}: {error}") from None
        if (place := (*chat.namespace, thread_id)) not in seen:
            seen[place] = where, digest
            yield PlacedChat(chat, thread_id, chat.namespace)
        elif seen[place][1] != digest:
            raise ConfigError(
                f"{where} has the thread id {thread_id!r} of {seen[place][0].lower()}, "
                "with other messages."
            )
    if not seen:
        raise ConfigError("The file is empty: it holds no conversation and is no backup.")


def put(namespace: Namespace, item: PlacedChat, view: ViewOf, overwrite: bool) -> bool:
    """Store a chat, and return whether any of it was new."""
    chat, thread_id, _ = item
    shown = []
    # An export has the transcript, which may include messages that are in the thread's state.
    with suppress(CorruptDataError):
        shown = view(namespace, thread_id).stored(limit=None if overwrite else len(chat.messages))
    is_there = _text([each.value for each in shown]) == _text(chat.messages)
    conversation = Conversation(namespace, thread_id, None, False)
    written = not is_there and _put_messages(conversation, chat, overwrite)
    if chat.title or chat.metadata or not chat.messages:
        info = ThreadInfo(thread_id=thread_id, name=chat.title, metadata=chat.metadata or {})
        # A record that is there already may be the application's own.
        with _ignoring_lost_race():
            Threads(namespace).put_thread(info, if_version=None)
            return True
    return written


def _put_messages(conversation: Conversation, chat: "Chat", overwrite: bool) -> bool:
    lines = conversation._new_lines(chat.messages, chat.times)
    for _ in Retry():
        log, version = conversation._log(), conversation.version()
        present = conversation.list_messages(raw=True) if version else []
        shared = min(len(present), len(lines))
        differs = _text(present[:shared]) != _text(chat.messages[:shared])
        if overwrite and (differs or len(present) > shared):
            log.write(log.replace_all, lines)
            return True
        if differs:
            raise ConflictError
        if shared == len(lines):
            return False
        with _ignoring_lost_race():
            log.write(log.add, lines[shared:], conversation._limit(), version, True)
            break
    return True


def _text(messages: list[Any]) -> str:
    # Compared as text, because 1 equals True and NaN does not equal itself.
    return json.dumps(jsonable(messages), sort_keys=True)


@contextmanager
def _ignoring_lost_race() -> Iterator[None]:
    try:
        yield
    except ConflictError as error:
        if isinstance(error, ErasedError | LockedError):
            raise
