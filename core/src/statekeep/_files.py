"""Exporting to a file, and importing from one."""

import io
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from statekeep import _backup_file, _chat_file, _transfer
from statekeep._chat_file import Chat
from statekeep._conversation import Conversation
from statekeep._errors import ConfigError, ConflictError
from statekeep._inventory import LARGE_BYTES, Meter, Part, Progress, in_parallel, tolerant
from statekeep._jsonable import jsonable
from statekeep._records import Damage, DumpRecord, ThreadInfo, Transfer
from statekeep._retry import attempts
from statekeep._scope import MESSAGES, NAMESPACES, Scope
from statekeep._tally import Outcome, Tally, attempt
from statekeep._threads import Threads, thread_ids

_Path = str | os.PathLike[str]
# JSON allows these as they are, but a terminal would obey them or UTF-8 cannot hold them.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def export(
    top: Scope,
    target: _Path | IO[bytes],
    format: str,
    skip_damaged: bool,
    messages_of: Callable[[str], list[Any]] | None,
    progress: Progress | None,
) -> Transfer:
    if format not in ("backup", "chat"):
        raise ConfigError(f"The format is 'backup' or 'chat', not {format!r}.")
    tally = Tally()

    def settle() -> None:
        if not skip_damaged:
            _transfer.refuse_damage(tally.damaged, " Repair it, or choose to skip what is damaged.")

    def records() -> Iterator[DumpRecord]:
        for record in _transfer.records(top, progress):
            if isinstance(record, Damage):
                tally.add(record)
            else:
                tally.add(None if record.kind == NAMESPACES else True)
                yield record
        settle()  # before the end mark, which says that the backup is whole

    def line(part: Part) -> bytes:
        if messages_of:
            messages = messages_of(part.name)
        else:
            messages = Conversation(top, part.name, None, False).list_messages(raw=True)
        chat = {"thread_id": part.name, "messages": jsonable(messages)}
        text = json.dumps(chat, ensure_ascii=False)
        text = _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
        return text.encode() + b"\n" if messages else b""

    def threads() -> Iterator[Part]:
        return (Part(top, (), MESSAGES, name) for name in thread_ids(top, "", None, 1000))

    with _writing(target) as file:
        if format == "backup":
            _backup_file.write(file, records())
            return tally.report()
        for _, text in Meter(progress, threads()).count(in_parallel(tolerant(line), threads())):
            if isinstance(text, Damage):
                tally.add(text)
            elif text:
                file.write(text)
                tally.add(True)
        settle()
    return tally.report()


@contextmanager
def _writing(target: _Path | IO[bytes]) -> Iterator[IO[bytes]]:
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    if os.path.exists(target) and not os.path.isfile(target):
        with open(target, "wb") as device:
            yield device
        return
    path = Path(target).resolve()
    try:
        descriptor, draft = tempfile.mkstemp(".partial", ".statekeep-", path.parent)
    except OSError as error:
        error.filename = os.fspath(target)
        raise
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def check_file(path: _Path, *, encoding: str = "utf-8-sig") -> int:
    """Read all of a backup or a chat file, and return how many records or chats it has.

    It raises what `Keep.import_file` would raise for the file, and needs no store.
    """
    total = 0
    for item in _read(path, encoding):
        if isinstance(item, DumpRecord):
            _transfer.content_of(item)
        total += 1
    return total


def load(
    top: Scope, path: _Path, overwrite: bool, encoding: str, progress: Progress | None
) -> Transfer:
    def store(item: Chat | DumpRecord) -> Outcome:
        if isinstance(item, Chat):
            part = Part(top, (), MESSAGES, item.thread_id)
            return attempt(part, lambda: _put_chat(top, item, overwrite))
        part, content = _transfer.counterpart(top, item), _transfer.content_of(item)
        if isinstance(content, _transfer.Value) and content.has_expired:
            return None
        return attempt(part, lambda: _transfer.put(part, content, overwrite))

    tally = Tally()
    meter = Meter(progress, range(check_file(path, encoding=encoding)))

    def small_items() -> Iterator[Chat | DumpRecord]:
        for item in meter.count(_read(path, encoding)):
            if isinstance(item, DumpRecord) and len(item.data) > LARGE_BYTES:
                tally.add(store(item))
            else:
                yield item

    for _, outcome in in_parallel(store, small_items()):
        tally.add(outcome)
    return tally.report()


def _read(path: _Path, encoding: str) -> Iterator[Chat | DumpRecord]:
    with open(path, "rb") as file:
        if not file.seekable():
            raise ConfigError("An import reads its file twice, so it cannot be a pipe.")
        start = file.read(len(_backup_file.MAGIC))
        if start and _backup_file.MAGIC.startswith(start):
            yield from _backup_file.read(file)
            return
        file.seek(0)
        try:
            text = io.TextIOWrapper(file, encoding, errors="surrogateescape")
        except LookupError:
            raise ConfigError(f"There is no text encoding called {encoding!r}.") from None
        chat = None
        try:
            for chat in _chat_file.read(text):
                yield chat
        except UnicodeError:
            raise ConfigError(f"The file is not text in the encoding {encoding}.") from None
        if chat is None:
            raise ConfigError("The file is empty: it holds no conversation and is no backup.")


def _put_chat(scope: Scope, chat: Chat, overwrite: bool) -> bool:
    written = _put_messages(Conversation(scope, chat.thread_id, None, False), chat, overwrite)
    if chat.metadata or not chat.messages:
        title = chat.metadata.get("title") or chat.metadata.get("name")
        name = title if isinstance(title, str) else None
        info = ThreadInfo(thread_id=chat.thread_id, name=name, metadata=chat.metadata)
        # A record that is there already may be the application's own.
        with suppress(ConflictError):
            Threads(scope).put_thread(info, if_version=None)
            return True
    return written


def _put_messages(conversation: Conversation, chat: Chat, overwrite: bool) -> bool:
    def text(messages: list[Any]) -> str:
        # As text, because 1 equals True and NaN does not equal itself.
        return json.dumps(jsonable(messages), sort_keys=True)

    for _ in attempts():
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
