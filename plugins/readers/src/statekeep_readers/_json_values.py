"""The JSON values in a text file of any size, one at a time, each with its line."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from statekeep import ConfigError
from statekeep_readers._formats.fields import unique_keys

_CHUNK = 1 << 20
# Files that were joined have a byte order mark at the start of each.
_SPACE = re.compile("[ \t\r\n\ufeff]*")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
# A number, a word or an escape that a chunk cuts fails within this distance of the end.
_LONGEST_TOKEN = 16
_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys)


class JsonValues:
    """Holds only the value that is being read. `items` goes through an array in the same way."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._text, self._position, self._is_all = "", 0, False
        #: The line of `_position`, and how much of its first line `_text` lacks.
        self.line, self._lost_columns = 1, 0

    def peek(self) -> str:
        """Return the next character that is not a space, or "" at the end of the file."""
        while True:
            self._move(_SPACE.match(self._text, self._position).end())  # type: ignore[union-attr]
            if self._position < len(self._text) or self._is_all:
                return self._text[self._position : self._position + 1]
            self._read_more()

    def take(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or self._is_near_end(error.pos)
                if self._is_all or not is_cut:
                    raise self._not_json(error.msg, error.pos, self.line) from None
            except RecursionError:
                raise ConfigError(f"Line {self.line} is nested too deeply.") from None
            except ValueError as error:
                raise ConfigError(f"Line {self.line}: {error}") from None
            else:
                if self._is_all or not self._is_near_end(end):
                    self._move(end)
                    return value
            self._read_more()

    def items(self) -> Iterator[tuple[str, Any]]:
        """Yield the items of the array that is next, each with its place."""
        first_line, number = self.line, 0
        self._move(self._position + 1)
        while self.peek() != "]":
            if number:
                if self.peek() != ",":
                    raise self._not_json("Expecting ',' or ']'", self._position, first_line)
                self._move(self._position + 1)
                if self.peek() == "]":
                    raise self._not_json("Illegal trailing comma", self._position, first_line)
            number += 1
            yield f"Line {self.line}, item {number}", self.take()
        self._move(self._position + 1)

    def _is_near_end(self, position: int) -> bool:
        return len(self._text) - position < _LONGEST_TOKEN

    def _move(self, position: int) -> None:
        self.line += self._text.count("\n", self._position, position)
        self._position = position

    def _column(self, position: int) -> int:
        start = self._text.rfind("\n", 0, position)
        return position - start + (self._lost_columns if start < 0 else 0)

    def _read_more(self) -> None:
        self._lost_columns = self._column(self._position) - 1
        kept = self._text[self._position :]
        # Doubling, so that a large value is parsed only a few times.
        more = self._file.read(max(_CHUNK, len(kept)))
        self._text, self._position, self._is_all = kept + more, 0, not more
        if ("\0" in more or not more.isascii()) and (bad := _NOT_TEXT.search(self._text)):
            line = self.line + self._text.count("\n", 0, bad.start())
            raise ConfigError(
                f"Line {line} is not text in the expected encoding. Save the file as UTF-8, "
                "or name its encoding, such as utf-16 or cp1252. If it is compressed, unpack it."
            )

    def _not_json(self, problem: str, position: int, value_line: int) -> ConfigError:
        rest, before = self._text[position : position + 3], self._text[:position].rstrip()
        is_next_line = self._text[position - 1 : position] == "\n" and rest[:1] in ("{", "[")
        is_open = self._text.count("\n", self._position, position) == 1 and is_next_line
        if len(before) > self._position and (not rest or is_open):
            position = len(before)  # the fault is where a line was cut short
        line = self.line + self._text.count("\n", self._position, position)
        column = self._column(position)
        cause = f"{problem.removesuffix(' at')} at column {column}."
        if rest[:1] in ("]", "}") and before.endswith(","):
            cause = f"remove the comma before the {rest[0]} at column {column}."
        elif rest.startswith(("//", "/*", "#", "```")):
            cause = f"remove the comment or Markdown fence at column {column}."
        elif not rest or problem.startswith("Unterminated"):
            cause += " The file seems to be cut short."
        elif line > value_line:
            cause += f" The value that it is part of begins on line {value_line}."
        return ConfigError(f"Line {line} is not valid JSON: {cause}")
