"""Checking and storing the chats of a file, in whichever format the readers plugin finds them."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from xxhash import xxh3_128, xxh3_128_hexdigest

from statekeep._admin.chat_ids import ChatIds
from statekeep._admin.files import chat_trees
from statekeep._api.conversation import Conversation
from statekeep._api.threads import Threads
from statekeep._codec import PLAIN
from statekeep._errors import ConfigError, ConflictError, CorruptDataError, ErasedError, LockedError
from statekeep._limits import check_name
from statekeep._messages.log import StoredMessage
from statekeep._messages.readers import readers
from statekeep._messages.tree import Node, Tree
from statekeep._records import ThreadInfo
from statekeep._runtime.ids import stored_id
from statekeep._runtime.jsonable import jsonable
from statekeep._storage.compression import decompress
from statekeep._storage.namespace import Namespace
from statekeep_core import Retry, StatekeepError

if TYPE_CHECKING:
    from statekeep_readers import Chat, ThreadView

ViewOf = Callable[[Namespace, str], "ThreadView"]
# The model was given these too, so chats that differ in them are different chats.
_PROMPT_FIELDS = "system", "tools"
_Branches = Sequence[tuple[str, str | None, Any, datetime | None]]


class PlacedChat(NamedTuple):
    chat: "Chat"
    thread_id: str
    namespace: tuple[str, ...]
    #: The id that its messages alone would give it, if it has none of its own.
    plain_id: str | None = None


def read(path: Path, encoding: str, field: str | None) -> Iterator[PlacedChat]:
    """Yield each chat once, with its thread. A fault is a `ConfigError` that says where it is."""
    seen: dict[tuple[str, ...], tuple[str, str]] = {}
    copies: set[str] = set()
    unnamed: Counter[str] = Counter()

    def name_after(value: Any) -> str:
        unnamed[digest := _digest(value)] += 1
        return f"chat-{digest[:16]}" + (f"-{unnamed[digest]}" if unnamed[digest] > 1 else "")

    for number, chat in enumerate(readers.read_chats(path, encoding, field), 1):
        where = chat.where or f"Chat {number}"
        try:
            PLAIN.encode([chat.messages, chat.metadata], "conversation")
            said, plain_id = _said(chat, chat.messages), None
            # One by one, since the JSON of a long log would double the memory.
            digest = _digest(list(map(_digest, said)))
            if (thread_id := chat.thread_id) is None:
                thread_id = plain_id = name_after(said)
                if prompt := _prompt(chat.metadata):
                    thread_id = name_after({"messages": said, **prompt})
            check_name(thread_id, "thread id")
            for name in chat.namespace:
                check_name(name, "namespace")
            times = chat.times or [None] * len(chat.messages)
            if len(times) != len(chat.messages) or any(t and not t.tzinfo for t in times):
                raise ConfigError("each message needs one time, with a time zone, or None.")
            for name in chat.ids or ():
                check_name(name, "message id")
            if chat.ids is not None and not len(chat.ids) == len({*chat.ids}) == len(said):
                raise ConfigError("each message needs an id of its own.")
            if chat.branches:
                _check_branches(chat, chat.branches)
        except StatekeepError as error:
            raise ConfigError(f"{where}: {error}") from None
        place = (*chat.namespace, thread_id)
        first, first_digest = seen.setdefault(place, (where, digest))
        if first_digest != digest:
            raise ConfigError(
                f"{where} has the thread id {thread_id!r} of {first.lower()}, with other messages."
            )
        # A second copy of a chat may have branches that the first lacks.
        if (copy := _digest([place, [each[0] for each in chat.branches or ()]])) not in copies:
            copies.add(copy)
            yield PlacedChat(chat, thread_id, chat.namespace, plain_id)
    if not seen:
        raise ConfigError("The file is empty: it holds no conversation and is no backup.")


def place(top: Namespace, item: PlacedChat, chat_ids: Callable[[], ChatIds]) -> PlacedChat:
    """Return the chat with its thread, which an earlier import may have named in another way."""
    chat = item.chat
    if item.plain_id and item.plain_id != item.thread_id:
        for name in chat_ids().existing([item.plain_id]):
            with suppress(CorruptDataError):
                info = Threads(top).get_thread(name, raw=True)
                if _prompt(info and info.metadata) == _prompt(chat.metadata):
                    return item._replace(thread_id=name)
    for form in filter(None, (chat if chat.thread_id is None else None, chat.formerly)):
        if form.thread_id is not None:
            names = [form.thread_id]
        else:
            names = list(chat_ids().existing(_ids_of_starts(form))) if form.grows else []
        for name in reversed(names):
            with suppress(CorruptDataError):
                present = Conversation(top, name, None, False).list_messages(raw=True)
                if present and (form.branches or not _differs(form, present)):
                    return item._replace(chat=form, thread_id=name)
    return item._replace(thread_id=chat_ids().stored(item.thread_id)) if item.plain_id else item


def put(namespace: Namespace, item: PlacedChat, view: ViewOf, overwrite: bool) -> bool:
    """Store a chat, and return whether any of it was new."""
    chat, thread_id = item.chat, item.thread_id
    shown = []
    # An export has the transcript, which may include messages that are in the thread's state.
    with suppress(CorruptDataError):
        shown = view(namespace, thread_id).stored(limit=None if overwrite else len(chat.messages))
    pairs = zip(shown, chat.messages, strict=False)
    is_there = len(shown) == len(chat.messages) and all(
        _text([ours.value]) == _text([theirs]) for ours, theirs in pairs
    )
    conversation = Conversation(namespace, thread_id, None, False)
    if chat.ids is not None and (chat.branches or not is_there):
        log, given = conversation._log(), _as_tree(conversation, chat)
        is_same = partial(_is_same, chat)
        written = log.write(chat_trees.store, log, given, is_same, overwrite, fresh=True)
    else:
        written = not is_there and _put_messages(conversation, chat, overwrite)
    if chat.title or chat.metadata or not chat.messages:
        info = ThreadInfo(thread_id=thread_id, name=chat.title, metadata=chat.metadata or {})
        # A record that is there already may be the application's own.
        threads = Threads(namespace)
        with _ignoring_lost_race():
            threads.put_thread(info, if_version=None)
            return True
        # A product may name a chat only once it has grown.
        stored = threads.get_thread(thread_id, raw=True) if written and chat.title else None
        if stored and stored.name is None:
            threads.update_thread(thread_id, name=chat.title)
    return written


def _check_branches(chat: "Chat", branches: _Branches) -> None:
    parents: dict[str | None, str | None] = {None: None}
    for name, parent, message, time in branches:
        check_name(name, "message id")
        PLAIN.encode(message, "message")
        if name in parents or parent not in parents or (time and not time.tzinfo):
            raise ConfigError(
                f"the message {name!r} needs an id of its own, an earlier message or None as "
                "its parent, and a time with a time zone or None."
            )
        parents[name] = parent
    if chat.ids is None or any(parents.get(b, b) != a for a, b in pairwise([None, *chat.ids])):
        raise ConfigError("its ids must be those of one of its branches.")


def _every_message(chat: "Chat") -> _Branches:
    ids = chat.ids or list(map(str, range(len(chat.messages))))
    times = chat.times or [None] * len(ids)
    return chat.branches or list(zip(ids, [None, *ids], chat.messages, times, strict=False))


def _as_tree(conversation: Conversation, chat: "Chat") -> Tree:
    every = _every_message(chat)
    lines = conversation._new_lines([each[2] for each in every], [each[3] for each in every])
    tree = Tree(last=stored_id(chat.ids[-1]) if chat.ids else None)
    for line, (name, parent, _, _) in zip(lines, every, strict=True):
        named = line._replace(stored_id=stored_id(name))
        tree.nodes[named.stored_id] = Node(named, parent and stored_id(parent))
    return tree


def _is_same(chat: "Chat", *lines: StoredMessage) -> bool:
    ours, theirs = (decompress(line.payload) for line in lines)
    if ours == theirs:
        return True
    ours, theirs = _said(chat, [PLAIN.decode(each, None, True) for each in (ours, theirs)])
    return _text([ours]) == _text([theirs])


def _put_messages(conversation: Conversation, chat: "Chat", overwrite: bool) -> bool:
    lines = conversation._new_lines(chat.messages, chat.times)
    for _ in Retry():
        log, version = conversation._log(), conversation.version()
        present = conversation.list_messages(raw=True) if version else []
        shared = min(len(present), len(lines))
        differs = _differs(chat, present)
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


def _differs(chat: "Chat", present: list[Any]) -> bool:
    """Return whether neither the chat nor the stored messages are a start of the other."""
    shared = min(len(present), len(chat.messages))
    return _text(_said(chat, present[:shared])) != _text(_said(chat, chat.messages[:shared]))


def _said(chat: "Chat", messages: list[Any]) -> list[Any]:
    """Return the messages without a product's bookkeeping, which changes between its exports."""
    if chat.ids is None:
        return messages
    return [{**each, "metadata": None} if type(each) is dict else each for each in messages]


def _prompt(metadata: Any) -> dict[str, Any]:
    return {key: metadata[key] for key in _PROMPT_FIELDS if metadata and metadata.get(key)}


def _dumped(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, default=str).encode()


def _digest(value: Any) -> str:
    return xxh3_128_hexdigest(_dumped(value))


def _ids_of_starts(chat: "Chat") -> Iterator[str]:
    """Yield the id that the chat had if it ever ended at each of its messages, in one pass."""
    starts: dict[str | None, xxh3_128] = {None: xxh3_128()}
    for name, parent, message, _ in _every_message(chat):
        starts[name] = start = starts[parent].copy()
        start.update((b"[" if parent is None else b", ") + _dumped(*_said(chat, [message])))
        (whole := start.copy()).update(b"]")
        yield f"chat-{whole.hexdigest()[:16]}"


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
