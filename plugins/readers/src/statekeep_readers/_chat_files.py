"""Chat files as people have them: JSON Lines or JSON, of conversations or of bare messages."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from statekeep import ConfigError
from statekeep_readers._formats.fields import unique_keys
from statekeep_readers._formats.messages import is_message
from statekeep_readers._lines import ROW_FIELDS
from statekeep_readers._plugins import installed

_MESSAGE_KEYS = ("messages", "conversations", "conversation")
_THREAD_KEYS = ("thread_id", "threadId", "conversation_id", "session_id", "chat_id")
_SPACE = re.compile(r"[ \t\r\n]*")


class Chat(NamedTuple):
    """One conversation of a chat file. Give all but `messages` by keyword."""

    #: Oldest first, as JSON data in any message format.
    messages: list[Any]
    #: Without one, it is made from the messages, so that a second import finds the same thread.
    thread_id: str | None = None
    title: str | None = None
    #: When each message was said, with a time zone. The default is the time of the import.
    times: Sequence[datetime | None] | None = None
    metadata: dict[str, Any] | None = None
    #: The path below the namespace that is imported into.
    namespace: tuple[str, ...] = ()
    #: Its place in the file, for errors, such as "Line 3".
    where: str | None = None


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
        try:
            text = self.path.open(encoding=self.encoding, errors="surrogateescape")
        except LookupError:
            raise ConfigError(f"There is no text encoding called {self.encoding!r}.") from None
        try:
            with text:
                yield from _conversations(_values(_numbered(text)), self.field)
        except UnicodeError:
            raise ConfigError(f"The file is not text in the encoding {self.encoding}.") from None


def read_chats(path: Path, encoding: str, field: str | None) -> Iterator[Chat]:
    formats: list[ChatFile] = [cls(path, encoding, field) for cls in installed("chat_files")]
    return next((f for f in formats if f.recognizes()), ChatFile(path, encoding, field)).chats()


def _conversations(values: Iterable[tuple[str, Any]], field: str | None) -> Iterator[Chat]:
    loose: dict[str | None, tuple[str, list[Any]]] = {}
    whole = ""
    for where, value in values:
        if isinstance(value, dict) and value.keys() == set(ROW_FIELDS):
            raise ConfigError(
                f"{where} is a row for analysis, which has lost its message's format. "
                "Import a chat file or a backup."
            )
        if _is_message(value) and field not in value:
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
                thread_id = _take_id(where, value, (*_THREAD_KEYS, "id"))
                path = _take_namespace(value) if thread_id else ()
                title = (
                    name if type(name := value.get("title") or value.get("name")) is str else None
                )
                yield Chat(messages, thread_id, title, None, value, path, where)
        else:
            raise ConfigError(
                f'{where} is neither a conversation, as in {{"messages": [...]}}, '
                'nor a message, as in {"role": ..., "content": ...}.'
            )
        if whole and loose:
            first = next(iter(loose.values()))[0]
            raise ConfigError(f"{first} is a lone message, but {whole.lower()} is a conversation.")
    for thread_id, (where, messages) in loose.items():
        yield Chat(messages, thread_id, where=where)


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
    if len(metadata) > 1 or type(path) is not list or not path or {*map(type, path)} != {str}:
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


def _numbered(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, 1):
        try:
            line.encode()
            is_text = "\0" not in line
        except UnicodeEncodeError:
            is_text = False
        if not is_text:
            raise ConfigError(
                f"Line {number} is not text in the expected encoding. Save the file as UTF-8, "
                "or name its encoding, such as utf-16 or cp1252. If it is compressed, unpack it."
            )
        # Files that were joined have a byte order mark at the start of each.
        yield number, line.removeprefix("\ufeff")


def _values(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[str, Any]]:
    """JSON Lines are read a line at a time. JSON that spans lines is read whole."""
    filled = ((number, line) for number, line in lines if line.strip())
    start = list(islice(filled, 2))
    texts = [line for _, line in start]
    if len(start) == 2 and (_is_whole(texts[0]) or _follows_a_bad_line(*texts)):
        for number, line in chain(start, filled):
            for where, value in _document(line.rstrip(), number, unwrap=False):
                yield from _items(where, value) if _is_batch(value) else [(where, value)]
    elif start:
        gap = "\n" * (start[-1][0] - start[0][0] - 1)
        text = gap.join(texts) + "".join(line for _, line in lines)
        yield from _document(text.rstrip(), start[0][0], unwrap=True)


def _is_whole(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _follows_a_bad_line(first: str, second: str) -> bool:
    return second[0] in "{[" and first.rstrip()[-1] not in "[,:" and _is_whole(second)


def _document(text: str, first_line: int, *, unwrap: bool) -> Iterator[tuple[str, Any]]:
    """The values in `text` with their lines. `unwrap` opens an array that is all of it."""
    line, counted = first_line, 0

    def skip(position: int) -> int:
        return _SPACE.match(text, position).end()  # type: ignore[union-attr]

    def take(position: int) -> tuple[str, Any, int]:
        nonlocal line, counted
        line, counted = line + text.count("\n", counted, position), position
        try:
            value, end = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise _not_json(error, first_line, line) from None
        except RecursionError:
            raise ConfigError(f"Line {line} is nested too deeply.") from None
        except ValueError as error:
            raise ConfigError(f"Line {line}: {error}") from None
        return f"Line {line}", value, skip(end)

    position = start = skip(0)
    while position < len(text):
        alone = unwrap and position == start
        where, value, position = take(position)
        if not (alone and position == len(text) and isinstance(value, list)):
            yield where, value
        elif _is_message_list(value) and not any(map(_is_conversation, value)):
            has_ids = any(
                key in item for item in filter(_is_message, value) for key in _THREAD_KEYS
            )
            yield from _items(where, value) if has_ids else [(where, value)]
        else:
            # Read again item by item, to learn their lines.
            end, length, value = start, len(value), None
            for number in range(1, length + 1):
                where, item, end = take(skip(end + 1))
                yield f"{where}, item {number}", item


def _not_json(error: json.JSONDecodeError, first_line: int, value_line: int) -> ConfigError:
    line, rest = first_line + error.lineno - 1, error.doc[error.pos : error.pos + 3]
    cause = f"{error.msg.removesuffix(' at')} at column {error.colno}."
    if rest[:1] in ("]", "}") and error.doc[: error.pos].rstrip().endswith(","):
        cause = f"remove the comma before the {rest[0]} at column {error.colno}."
    elif rest.startswith(("//", "/*", "#", "```")):
        cause = f"remove the comment or Markdown fence at column {error.colno}."
    elif line > value_line:
        cause += f" The value that it is part of begins on line {value_line}."
    return ConfigError(f"Line {line} is not valid JSON: {cause}")


_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys)
