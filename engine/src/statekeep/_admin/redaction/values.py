"""Redacting an encoded value without decoding it, so no class is needed and no type changes."""

import json
import re
from collections.abc import Callable, Collection, Container, Sequence
from contextlib import suppress
from itertools import count

from ormsgpack import unpackb

from statekeep._admin.redaction.texts import Texts
from statekeep._codec import PLAIN
from statekeep._codec.model_lists import CELLS
from statekeep._codec.nodes import Node, parse, with_content
from statekeep._codec.shapes import CUSTOM, DATACLASS, ENUM, MODEL, NAMED_TUPLE, OBJECT
from statekeep._codec.standard import KIND, MODEL_LIST, PAIRS, SERIALIZED
from statekeep._errors import StatekeepError
from statekeep._limits import utf8

#: The keys and positions that lead to a part.
Path = tuple[object, ...]
_Edit = Callable[[Node, Path], bytes]

_SURROGATES, _DEFAULTDICT = 6, 25
# The codes of large integers, complex numbers, times, decimals and UUIDs.
_NUMBERS = {5, *range(8, 18)}
# The kinds that take any text. Another may not load once its parts have changed.
_CONTAINERS = ("collections.", "types.")
# JSON may come in a server-sent event.
_JSON_START = re.compile(r'(?:(?:(?:event|id):.*\n)*data:)?\s*(?=[{\["])')
_JSON_TOKEN = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|-?\d[\d.eE+-]*')
_MOST_ROUNDS = 8


class Redactor:
    """Counts the places that it changes, and adds to `left` the kinds of place that it cannot."""

    def __init__(self, texts: Texts, left: set[str], ids: Collection[str] = ()) -> None:
        self.texts = texts
        self.left = left
        self.count = 0
        self._ids: set[str] = set()
        for each in ids:
            self.spare(each, "the thread's id")

    def spare(self, stored_id: str, what: str) -> None:
        """Note an id, which cannot change. A string that equals it refers to it, and stays too."""
        if self.texts.are_in(stored_id, is_key=True):
            self._ids.add(stored_id)
            self.left.add(what)

    def value(self, data: bytes, only: Container[str] | None = None) -> bytes:
        """Redact an encoded value, or `only` these fields of an encoded dict."""
        if not (data and self._may_change(data)):
            return data
        with suppress(RecursionError):
            if node := parse(data):
                return self._node(node, ()) if only is None else self._fields(node, (), only)
        self._check(data, "a value that cannot be taken apart")
        return data

    def _may_change(self, packed: bytes) -> bool:
        return self.texts.may_be_in(packed)

    def _leaf(self, string: str, path: Path) -> str:
        return self._replaced(string)

    def _replaced(self, string: str, *, is_key: bool = False) -> str:
        if string in self._ids:
            return string
        new, total = string, 0
        # A replacement may form the text again with what is beside it.
        for _ in range(_MOST_ROUNDS):
            new, found = self.texts.replace(new, is_key=is_key)
            if not found:
                self.count += total
                return new
            total += found
        self.left.add("a string where the replacement forms it again")
        return string

    def _node(self, node: Node, path: Path) -> bytes:
        if not self._may_change(node.data):
            return node.data
        match node.type:
            case "list":
                return self._parts(node, path)
            case "map":
                return node.head + b"".join(self._entries(node.items, path))
            case "str":
                string = self._string(node.text, path)
                return node.data if string == node.text else PLAIN.encode(string)
            case "bin":
                new = self._bytes(node.content, path)
            case "ext":
                new = self._extension(node, path)
            case _:
                if node.type == "number" and self.texts.are_in_number(str(unpackb(node.data))):
                    self.left.add("a number")
                return node.data
        return node.data if new == node.content else with_content(node, new)

    def _parts(self, node: Node, path: Path, edits: Sequence[_Edit] = ()) -> bytes:
        """Redact a list, its first items by `edits`. Its head stays, since that may be a flag."""
        parts = [node.head]
        for at, item in enumerate(node.items):
            parts.append((edits[at] if at < len(edits) else self._node)(item, (*path, at)))
        return b"".join(parts)

    def _entries(self, items: Sequence[Node], path: Path) -> list[bytes]:
        """Redact keys and values that come in turn. Keys that would be equal are numbered."""
        parts, taken = list[bytes](), {key.data for key in items[::2]}
        for key, item in zip(items[::2], items[1::2], strict=True):
            if key.type != "str":
                new = self._node(key, (*path, None))
            elif self._may_change(key.data) and (name := self._key(key.text)) != key.text:
                new = PLAIN.encode(_numbered(name, lambda n: PLAIN.encode(n) in taken))
            else:
                new = key.data
            if new != key.data and new in taken:
                self.left.add("a dict's key that would then equal another")
                new = key.data
            taken.add(new)
            parts += new, self._node(item, (*path, key.text))
        return parts

    def _key(self, key: str) -> str:
        return self._replaced(key, is_key=True)

    def _fields(self, node: Node, path: Path, only: Container[str] | None = None) -> bytes:
        """Redact a map whose keys are a class's, and not data."""
        if node.type != "map":
            return self._node(node, path)
        parts = [node.head]
        for name, item in zip(node.items[::2], node.items[1::2], strict=True):
            is_wanted = only is None or name.text in only
            parts += name.data, self._node(item, (*path, name.text)) if is_wanted else item.data
        return b"".join(parts)

    def _given(self, fields: Sequence[Node]) -> _Edit:
        """A model's given names include the keys of its extra fields, which are data."""
        declared = {field.text for field in fields}

        def edit(names: Node, _: Path) -> bytes:
            new = (n.text if n.text in declared else self._key(n.text) for n in names.items)
            return names.head + b"".join(map(PLAIN.encode, new))

        return edit

    def _extension(self, node: Node, path: Path) -> bytes:
        code, inner = node.head[-1], parse(node.content)
        if inner is None:
            self._check(node.content, "binary data")
            return node.content
        if code == _SURROGATES and inner.type == "bin":
            string = self._string(inner.content.decode(errors="surrogatepass"), path)
            return with_content(inner, utf8(string, "text"))
        if code in _NUMBERS and not _names_a_class(inner):
            with suppress(StatekeepError):
                shown = str(PLAIN.decode(node.data, None, True))
                if self.texts.are_in_number(shown) or self.texts.are_in_number(_iso(shown)):
                    self.left.add("a number, a time or a UUID")
                return node.content
        return self._flat(code, inner, path)

    def _flat(self, code: int, flat: Node, path: Path) -> bytes:
        """Redact what an extension holds. In bytes that a framework packed, codes mean others."""
        items = flat.items
        if flat.type != "list" or not items:
            return self._node(flat, path)
        if code == PAIRS and all(len(pair.items) == 2 for pair in items):
            new = iter(self._entries([each for pair in items for each in pair.items], path))
            return flat.head + b"".join(pair.head + next(new) + next(new) for pair in items)
        fields = self._fields
        edits: list[_Edit] = [_as_it_is] if code in (CUSTOM, _DEFAULTDICT) else []
        if code == MODEL_LIST:
            cells: list[_Edit] = [_as_it_is, fields, self._node, fields]
            edits = [self._table, *cells * (len(items) // CELLS)]
        elif code == MODEL and len(items) > 1:
            edits = [_as_it_is, fields, self._given(items[1].items[::2]), self._node, fields]
        elif code in (NAMED_TUPLE, DATACLASS, OBJECT):
            edits = [_as_it_is, fields, fields]
        elif code == ENUM:
            edits = [_as_it_is, self._fixed("an enum's value"), _as_it_is]
        elif code == KIND and items[0].text == SERIALIZED:
            edits = [_as_it_is, self._serialized]
        elif code == KIND:
            fixed = self._fixed(f"a {items[0].text}")
            edits = [_as_it_is, self._node if items[0].text.startswith(_CONTAINERS) else fixed]
        return self._parts(flat, path, edits)

    def _table(self, table: Node, path: Path) -> bytes:
        def row(row: Node, path: Path) -> bytes:
            return self._parts(row, path, [*[_as_it_is] * 4, self._given(row.items[2].items)])

        return self._parts(table, path, [row] * len(table.items))

    def _serialized(self, parts: Node, path: Path) -> bytes:
        """A field that went through its serializer is validated as it loads, so it must stay."""
        code, names, _, flat = parts.items[:4]
        serialized, fields = {name.text for name in names.items}, flat.items[1].items
        for name, item in zip(fields[::2], fields[1::2], strict=True):
            if name.text in serialized:
                self._fixed("a field that is stored through its serializer")(item, path)
        others = {name.text for name in fields[::2]} - serialized
        edits: list[_Edit] = [_as_it_is, lambda node, path: self._fields(node, path, others)]
        edits += [self._given(fields[::2]), self._node] if code.data[0] == MODEL else []
        new = self._parts(flat, path, [*edits, self._fields])
        return self._parts(parts, path, [*[_as_it_is] * 3, lambda *_: new])

    def _fixed(self, what: str) -> _Edit:
        def check(node: Node, _: Path) -> bytes:
            trial = Redactor(self.texts, set())
            if trial.value(node.data) != node.data or trial.left:
                self.left.add(what)
            return node.data

        return check

    def _bytes(self, data: bytes, path: Path) -> bytes:
        """Bytes may be an encoded value, as a memory's is, or a text, or anything."""
        if len(data) > 1 and (node := parse(data)):
            before = self.count
            with suppress(LookupError, ValueError):  # another program's extension with our code
                return self._node(node, path)
            self.count = before
        try:
            string = data.decode()
        except UnicodeDecodeError:
            string = "\0"
        if "\0" in string:  # its format may state lengths, which a replacement would make wrong
            self._check(data, "binary data")
            return data
        return utf8(self._string(string, path), "text")

    def _string(self, string: str, path: Path) -> str:
        if string not in self._ids and (start := _JSON_START.match(string)):
            try:
                json.loads(body := string[start.end() :], parse_int=str)
            except (ValueError, RecursionError):
                return self._leaf(string, path)
            string = start[0] + self._json(body, path)
            return self._across_tokens(string)
        return self._leaf(string, path)

    def _across_tokens(self, document: str) -> str:
        """Replace a text that is itself a piece of JSON, such as a key with its value."""
        tokens = [token.span() for token in _JSON_TOKEN.finditer(document)]
        for start, end, _ in self.texts.find(document):
            if not any(low <= start and end <= high for low, high in tokens):
                return self._replaced(document)
        return document

    def _json(self, document: str, path: Path) -> str:
        """Change single tokens, so that it stays JSON and the rest stays as it was written."""
        last_key, renamed = "", dict[str, str]()

        def change(token: re.Match[str]) -> str:
            nonlocal last_key
            if not token[1]:
                if not self.texts.are_in_number(token[0]):
                    return token[0]
                self.count += 1
                return json.dumps(self.texts.replacement)
            old = json.loads(token[1])
            if not token[2]:
                new = self._string(old, (*path, last_key))
            elif (new := self._key(last_key := old)) != old:
                if old not in renamed:
                    renamed[old] = _numbered(
                        new, lambda n: n in renamed.values() or f"{json.dumps(n)}:" in document
                    )
                new = renamed[old]
            return token[0] if new == old else json.dumps(new) + (token[2] or "")

        return _JSON_TOKEN.sub(change, document)

    def _check(self, data: bytes, what: str) -> None:
        if self.texts.are_in_bytes(data):
            self.left.add(what)


def _as_it_is(node: Node, _: Path) -> bytes:
    return node.data


def _names_a_class(flat: Node) -> bool:
    """As LangGraph's own extensions do, whose codes are those of our numbers."""
    return [item.type for item in flat.items[:2]] == ["str", "str"]


def _iso(shown: str) -> str:
    return shown.replace(" ", "T")


def _numbered(name: str, is_taken: Callable[[str], bool]) -> str:
    names = (f"{name} ({number})" if number > 1 else name for number in count(1))
    return next(each for each in names if not is_taken(each))
