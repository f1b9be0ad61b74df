"""Chat files as people have them: JSON Lines, JSON or a zip, of conversations or bare messages."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

from statekeep import ConfigError
from statekeep_readers._chat import Chat
from statekeep_readers._data import as_dict
from statekeep_readers._formats.messages import is_message
from statekeep_readers._json_values import JsonValues
from statekeep_readers._lines import OWN_FIELD, ROW_FIELDS
from statekeep_readers._plugins import installed
from statekeep_readers._products import known

_MESSAGE_KEYS = ("messages", "conversations", "conversation")
_THREAD_KEYS = ("thread_id", "threadId", "conversation_id", "session_id", "chat_id")
# A large export from ChatGPT has several, numbered.
_CHATS_IN_ZIP = re.compile(r"(.*/)?conversations(-\d+)?\.json")
# How many records may come before the one that shows whose log it is.
_LOG_PREAMBLE = 1000
_KNOWN = (
    f"The known formats are statekeep's backups, the exports of {', '.join(known.NAMES)}, "
    "ShareGPT, and JSON or JSON Lines of messages."
)


class ChatFile:
    """Reads one format of chat file. Name a subclass in the entry points `statekeep.chat_files`.

    This class reads JSON and JSON Lines, and gets the files that no subclass recognises.
    """

    def __init__(self, path: Path, encoding: str, field: str | None) -> None:
        self.path = path
        #: These two are as given to `import_file`.
        self.encoding = encoding
        self.field = field

    def recognizes(self) -> bool:
        """Return whether the file has this format. It may be any file, so read only its start."""
        return False

    def chats(self) -> Iterator[Chat]:
        """Yield the chats, one at a time. An import reads them twice: to check, and to store."""
        with self.path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
            file.seek(0)
            # A hidden file, such as a pipe that the command saved, has no name worth keeping.
            name = None if self.path.name[0] == "." else re.sub(r"(?i)\.json$", "", self.path.name)
            yield from self._in_zip(file) if is_zip else self._in_text(file, name)

    def _in_zip(self, file: IO[bytes]) -> Iterator[Chat]:
        try:
            with zipfile.ZipFile(file) as archive:
                names = sorted(each.filename for each in archive.infolist() if not each.is_dir())
                if not (chosen := list(filter(_CHATS_IN_ZIP.fullmatch, names))):
                    raise ConfigError(f"The zip has no conversations.json. Unpack it. {_KNOWN}")
                others = {"zip_files": len(names) - len(chosen)}
                for name in chosen:
                    try:
                        for chat in self._in_text(archive.open(name), None):
                            left_out, others = {**(chat.left_out or {}), **others}, {}
                            yield chat._replace(where=f"{name}: {chat.where}", left_out=left_out)
                    except ConfigError as error:
                        raise ConfigError(f"{name}: {error}") from None
        # A RuntimeError is for a password, or for a method of compression that Python lacks.
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise ConfigError(
                f"The zip cannot be read: {error}. Download it again, or unpack it."
            ) from None

    def _in_text(self, file: IO[bytes], name: str | None) -> Iterator[Chat]:
        try:
            text = io.TextIOWrapper(file, self.encoding, errors="surrogateescape")
        except LookupError:
            raise ConfigError(f"There is no text encoding called {self.encoding!r}.") from None
        try:
            with text:
                yield from _chats(_values(JsonValues(text)), self.field, name)
        except UnicodeError:
            raise ConfigError(f"The file is not text in the encoding {self.encoding}.") from None


def read_chats(path: Path, encoding: str, field: str | None) -> Iterator[Chat]:
    formats: list[ChatFile] = [cls(path, encoding, field) for cls in installed("chat_files")]
    return next((f for f in formats if f.recognizes()), ChatFile(path, encoding, field)).chats()


def _chats(
    values: Iterator[tuple[str, Any]], field: str | None, name: str | None
) -> Iterator[Chat]:
    start, product = [], None
    for where, value in values:
        start.append((where, value))
        product = None if field else known.product_of(value)
        may_be_log = "type" in as_dict(value) and not _is_conversation(value)
        if product or not may_be_log or len(start) > _LOG_PREAMBLE:
            break
    if product and known.is_log(product):
        return known.read_log(product, chain(start, values))
    return _conversations(chain(start, values), field, name)


def _conversations(
    values: Iterable[tuple[str, Any]], field: str | None, file_name: str | None = None
) -> Iterator[Chat]:
    loose: dict[str | None, tuple[str, list[Any]]] = {}
    whole = ""
    for where, value in values:
        if isinstance(value, dict) and value.keys() == set(ROW_FIELDS):
            raise ConfigError(
                f"{where} is a row for analysis, which has lost its message's format. "
                "Import a chat file or a backup."
            )
        if field is None and (product := known.product_of(value)) and not known.is_log(product):
            whole = where
            yield known.read_document(product, where, value, file_name)
        elif _is_message(value) and field not in value:
            thread_id = _take_id(where, value, _THREAD_KEYS)
            loose.setdefault(thread_id, (where, []))[1].append(value)
        elif _is_message_list(value):
            whole = where
            yield Chat(value, where=where)
        elif isinstance(value, dict) and (key := _field_of(where, value, field)):
            whole = where
            if not isinstance(messages := value.pop(key), list):
                raise ConfigError(f"{where}: {key!r} must be a list of messages.")
            if messages and all(map(_is_conversation, messages)):
                yield from _conversations(_items(where, messages), field)
            else:
                yield _chat(where, messages, value)
        else:
            raise ConfigError(
                f'{where} is neither a conversation, as in {{"messages": [...]}}, '
                f'nor a message, as in {{"role": ..., "content": ...}}. {_KNOWN}'
            )
        if whole and loose:
            first = next(iter(loose.values()))[0]
            raise ConfigError(f"{first} is a lone message, but {whole.lower()} is a conversation.")
    for thread_id, (where, messages) in loose.items():
        yield Chat(messages, thread_id, where=where)


def _chat(where: str, messages: list[Any], fields: dict[str, Any]) -> Chat:
    is_ours = "thread_id" in fields and isinstance(fields.get(OWN_FIELD), dict)
    own = fields.pop(OWN_FIELD) if is_ours else {}
    thread_id = _take_id(where, fields, (*_THREAD_KEYS, "id"))
    path = _take_namespace(fields) if thread_id and (is_ours or len(fields) == 1) else ()
    fields |= as_dict(own.get("metadata"))
    name = own.get("name", fields.get("title") or fields.get("name"))
    return Chat(messages, thread_id, name if type(name) is str else None, None, fields, path, where)


def _field_of(where: str, conversation: dict[str, Any], chosen: str | None) -> str | None:
    """The field that holds the messages, or that holds a list of conversations."""
    if chosen in conversation:
        return chosen
    usual = next(filter(conversation.__contains__, _MESSAGE_KEYS), None)
    if usual and (chosen is None or _is_batch(conversation[usual])):
        return usual
    found = _fields_with_messages(conversation)
    if chosen is None and len(found) < 2:
        return next(iter(found), None)
    lack = "" if chosen is None else f" no field {chosen!r}, and"
    raise ConfigError(
        f"{where} has{lack} messages in {', '.join(map(repr, found)) or 'none'}. "
        "Choose the field to import, with --field or field=."
    )


def _fields_with_messages(value: dict[str, Any]) -> list[str]:
    return [
        key for key, items in value.items() if type(items) is list and any(map(is_message, items))
    ]


def _take_namespace(metadata: dict[str, Any]) -> tuple[str, ...]:
    """Only as an export writes it. Any other `namespace` is the conversation's own field."""
    path = metadata.get("namespace")
    if type(path) is not list or not path or {*map(type, path)} != {str}:
        return ()
    return tuple(metadata.pop("namespace"))


def _is_conversation(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and "role" not in value
        and (
            any(isinstance(value.get(key), list) for key in _MESSAGE_KEYS)
            or (not _is_message(value) and bool(_fields_with_messages(value)))
        )
    )


def _is_batch(value: Any) -> bool:
    return isinstance(value, list) and any(map(_is_conversation, value))


def _is_message(value: Any) -> bool:
    return is_message(value, loosely=True) and not any(key in value for key in _MESSAGE_KEYS)


def _is_message_list(value: Any) -> bool:
    return isinstance(value, list) and any(map(_is_message, value))


def _take_id(where: str, value: dict[str, Any], keys: Iterable[str]) -> str | None:
    for key in keys:
        if (found := value.pop(key, None)) is None:
            continue
        if type(found) not in (str, int):
            raise ConfigError(f"{where}: {key!r} must be a string or a whole number.")
        return str(found)
    return None


def _items(where: str, values: list[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"{where}, item {number}", value) for number, value in enumerate(values, 1))


def _values(text: JsonValues) -> Iterator[tuple[str, Any]]:
    """Yield each value with its place. An array of conversations is opened, and never held."""
    if text.peek() not in ("{", "[", "", "/", "#", "`"):
        raise ConfigError(f"Line {text.line} is not valid JSON. {_KNOWN}")
    is_first = True
    while start := text.peek():
        where = f"Line {text.line}"
        if start != "[":
            yield where, text.take()
        else:
            items, held = text.items(), []
            for item in items:
                held.append(item)
                if _is_conversation(item[1]) or _is_chat(item[1], len(held) == 1):
                    yield from chain(held, items)
                    break
            else:
                value = [item for _, item in held]
                has_ids = any(key in m for m in filter(_is_message, value) for key in _THREAD_KEYS)
                is_opened = (
                    is_first and not text.peek() and (has_ids or not _is_message_list(value))
                )
                yield from held if is_opened else [(where, value)]
        is_first = False


def _is_chat(item: Any, is_first: bool) -> bool:
    """Return whether an array's item is a product's record, or else its first list of messages."""
    return bool(known.product_of(item)) or (is_first and _is_message_list(item))
