"""Importing a file, which is checked whole before any of it is stored."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any

from statekeep._admin import dump
from statekeep._admin.files import backups, chats
from statekeep._admin.files.chats import Chat
from statekeep._admin.inventory import LARGE_BYTES, Meter, Part, Progress, each_result
from statekeep._admin.report import Outcome, Tally, attempt
from statekeep._api.conversation import Conversation
from statekeep._api.threads import Threads
from statekeep._errors import ConfigError, ConflictError
from statekeep._records import DumpRecord, ThreadInfo, Transfer
from statekeep._runtime.jsonable import jsonable
from statekeep._runtime.retry import Retry
from statekeep._storage.namespace import Namespace
from statekeep._storage.spaces import MESSAGES

_Path = str | os.PathLike[str]


def check_file(path: _Path, *, encoding: str = "utf-8-sig", field: str | None = None) -> int:
    """Read all of a backup or a chat file, and return how many records or chats it has.

    It raises what `Keep.import_file` would raise for the file, and needs no store.
    """
    total = 0
    for item in _read(path, encoding, field):
        if isinstance(item, DumpRecord):
            dump.content_of(item)
        total += 1
    return total


def load(
    top: Namespace,
    path: _Path,
    overwrite: bool,
    encoding: str,
    field: str | None,
    progress: Progress | None,
) -> Transfer:
    def store(item: Chat | DumpRecord) -> Outcome:
        if isinstance(item, Chat):
            namespace = reduce(Namespace.child, item.namespace, top)
            part = Part(namespace, item.namespace, MESSAGES, item.thread_id)
            return attempt(part, lambda: _put_chat(namespace, item, overwrite))
        part, content = dump.counterpart(top, item), dump.content_of(item)
        if isinstance(content, dump.Value) and content.has_expired:
            return None
        return attempt(part, lambda: dump.put(part, dump.fitted(part, content), overwrite))

    top.engine.declared()
    tally = Tally()
    meter = Meter(progress, range(check_file(path, encoding=encoding, field=field)))
    if not top.engine.marker.is_format_2():
        for item in _read(path, encoding, field):
            if isinstance(item, DumpRecord) and item.format > 1:
                dump.fitted(dump.counterpart(top, item), dump.content_of(item))

    def small_items() -> Iterator[Chat | DumpRecord]:
        for item in meter.count(_read(path, encoding, field)):
            if isinstance(item, DumpRecord) and len(item.data) > LARGE_BYTES:
                tally.add(store(item))
            else:
                yield item

    for _, outcome in each_result(store, small_items()):
        tally.add(outcome)
    return tally.report()


def _read(path: _Path, encoding: str, field: str | None) -> Iterator[Chat | DumpRecord]:
    with open(path, "rb") as file:
        if not file.seekable():
            raise ConfigError("An import reads its file twice, so it cannot be a pipe.")
        start = file.read(len(backups.MAGIC))
        if start and backups.MAGIC.startswith(start):
            yield from backups.read(file)
            return
        file.seek(0)
        try:
            text = io.TextIOWrapper(file, encoding, errors="surrogateescape")
        except LookupError:
            raise ConfigError(f"There is no text encoding called {encoding!r}.") from None
        chat = None
        try:
            for chat in chats.read(text, field):
                yield chat
        except UnicodeError:
            raise ConfigError(f"The file is not text in the encoding {encoding}.") from None
        if chat is None:
            raise ConfigError("The file is empty: it holds no conversation and is no backup.")


def _put_chat(namespace: Namespace, chat: Chat, overwrite: bool) -> bool:
    written = _put_messages(Conversation(namespace, chat.thread_id, None, False), chat, overwrite)
    if chat.metadata or not chat.messages:
        title = chat.metadata.get("title") or chat.metadata.get("name")
        name = title if isinstance(title, str) else None
        info = ThreadInfo(thread_id=chat.thread_id, name=name, metadata=chat.metadata)
        # A record that is there already may be the application's own.
        with suppress(ConflictError):
            Threads(namespace).put_thread(info, if_version=None)
            return True
    return written


def _put_messages(conversation: Conversation, chat: Chat, overwrite: bool) -> bool:
    def text(messages: list[Any]) -> str:
        # As text, because 1 equals True and NaN does not equal itself.
        return json.dumps(jsonable(messages), sort_keys=True)

    for _ in Retry():
        version = conversation.version()
        present = conversation.list_messages(raw=True) if version else []
        shared = min(len(present), len(chat.messages))
        differs = text(present[:shared]) != text(chat.messages[:shared])
        if overwrite and (differs or len(present) > shared):
            conversation.update_from_state({"messages": chat.messages})
            return True
        if differs:
            raise ConflictError
        if shared == len(chat.messages):
            return False
        with suppress(ConflictError):
            conversation.add_messages(chat.messages[shared:], if_version=version)
            break
    return True
