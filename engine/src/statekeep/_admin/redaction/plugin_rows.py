"""Redacting the rows and logs that plugins keep for a thread, without those plugins.

A message's row carries a hash of the message, and no transaction covers both. So while messages
change, their rows are *detached*: the thread owns them, and the hash's place holds the way back.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from hashlib import blake2b

from statekeep._admin import plugin_data
from statekeep._admin.redaction.logs import Hashes
from statekeep._admin.redaction.streams import redact_stream
from statekeep._admin.redaction.values import Redactor
from statekeep._api.owner_checks import gone
from statekeep._codec import PLAIN
from statekeep._codec.nodes import parse
from statekeep._errors import ConfigError, CorruptDataError
from statekeep._limits import utf8
from statekeep._storage import saved_index, shared_rows
from statekeep._storage.compression import compress, decompress
from statekeep._storage.journal import Body, Journal
from statekeep._storage.namespace import Namespace
from statekeep._storage.row_ownership import Owner, RowLinks, thread_prefix, unwrap, wrap
from statekeep._storage.rows import Row, Rows
from statekeep._storage.spaces import Declared
from statekeep_core import Document

DAMAGED = "damaged data, which verify(repair=True) sets aside"
# In an indexed space, the fields of a row that hold its embeddings and name their model.
_EMBEDDINGS = {"vectors": PLAIN.encode([]), "model": PLAIN.encode("")}

#: Takes a row's name, owner and value, and returns the last two as they should be.
_Change = Callable[[str, Owner, bytes], tuple[Owner, bytes]]


class PluginData:
    def __init__(
        self, namespace: Namespace, thread_id: str, redactor: Callable[[], Redactor], dry_run: bool
    ) -> None:
        self._namespace = namespace
        self._thread_id = thread_id
        self._redactor = redactor
        self._dry_run = dry_run
        self._start = thread_prefix(thread_id)

    def exists(self) -> bool:
        return any(names for _, names in self._owned())

    def detach(self, hashes: Hashes) -> None:
        """Call this before the messages with these hashes change."""

        def change(_: str, owner: Owner, value: bytes) -> tuple[Owner, bytes]:
            owner = self._attached(owner, {})
            if owner.content in hashes and not gone(self._namespace, [owner]):
                way_back = PLAIN.encode([owner.message_id, owner.content, hashes[owner.content]])
                owner = owner._replace(message_id=None, content=way_back)
            return owner, value

        for space, names in self._owned():
            if not space.is_log:
                self._change_rows(space, names, change)

    def redact(self, hashes: Hashes) -> int:
        """Redact every row and log, attach rows to their messages, and count the places."""
        return sum(
            sum(map(partial(self._redact_log, space), names))
            if space.is_log
            else self._redact_rows(space, names, hashes)
            for space, names in self._owned()
        )

    def check_shared(self) -> None:
        """Look through the groups that the thread holds. They may be other threads' too."""
        redactor = self._redactor()
        for space, names in self._owned():
            for group in set(map(shared_rows.group_of, names)) if space.is_shared else ():
                stored, end = self._namespace.names(space.name, f"{group}/"), b""
                members = (name for name in stored if name != f"{group}/{shared_rows.GUARD}")
                for _, row in self._read(space, members):
                    node = parse(value := unwrap(space.name, row.data)[1])
                    data = end + (node.content if node and node.type == "bin" else value)
                    if redactor.texts.are_in_bytes(data):
                        redactor.left.add(f"a file's content (the space {space.name!r})")
                        break
                    end = data[-redactor.texts.longest :]

    def sweep_indexes(self) -> None:
        """A call that was killed may have changed rows, and left their words in a saved index."""
        saved_index.sweep(self._namespace, plugin_data.spaces_of(self._namespace))

    def _owned(self) -> Iterator[tuple[Declared, list[str]]]:
        namespace = self._namespace
        namespace.engine.declared()
        spaces = plugin_data.spaces_of(namespace)
        links = list(RowLinks(namespace).each(self._thread_id)) if spaces else []
        if not all(link.thread_id for link in links):
            self._redactor().left.add(DAMAGED)
        for space in spaces:
            linked = (name for link in links if link.space == space.name for name in link.rows)
            yield space, sorted({*namespace.names(space.name, self._start), *linked})

    def _read(self, space: Declared, names: Iterator[str]) -> Iterator[tuple[str, Row]]:
        for name, row in Rows(self._namespace, space.name).each_or_error(names, expired=True):
            if isinstance(row, Row):
                yield name, row
            elif isinstance(row, CorruptDataError):
                self._redactor().left.add(DAMAGED)
            else:
                raise row

    def _attached(self, owner: Owner, hashes: Hashes) -> Owner:
        """Return a row's owner with the hash that its message has now."""
        new = hashes.get(owner.content)
        if owner.content and owner.message_id is None:
            message_id, old, new = PLAIN.decode(owner.content)
            owner = owner._replace(message_id=message_id, content=old)
        return owner._replace(content=new) if new and gone(self._namespace, [owner]) else owner

    def _redact_rows(self, space: Declared, names: list[str], hashes: Hashes) -> int:
        counts = {}

        def change(name: str, owner: Owner, value: bytes) -> tuple[Owner, bytes]:
            redactor, own = self._redactor(), name.removeprefix(self._start)
            for each in (own, own.partition("/")[2], _hashed_name(own, value)):
                redactor.spare(each, f"a name in the space {space.name!r}")
            new = redactor.value(value)
            counts[name] = redactor.count
            if new != value and space.is_indexed:
                new = _without_embeddings(new)
            return self._attached(owner, hashes) if self._is_ours(owner) else owner, new

        if space.is_shared:  # first, since a repeat finds them only by an unchanged hold
            self._change_rows(space, self._copies_of_holds(space, names), change, of_others=True)
        self._change_rows(space, names, change)
        return sum(counts.values())

    def _copies_of_holds(self, space: Declared, names: list[str]) -> list[str]:
        """Other threads' holds with the same group and value, as all links to one file have."""
        copies = set[str]()
        for name, row in self._read(space, iter(names)):
            owner, value = unwrap(space.name, row.data)
            if self._is_ours(owner) and self._redactor().value(value) != value:
                start = f"{shared_rows.HOLD}{shared_rows.group_of(name)}/"
                holds = self._read(space, self._namespace.names(space.name, start))
                copies.update(n for n, hold in holds if unwrap(space.name, hold.data)[1] == value)
        return sorted(copies.difference(names))

    def _is_ours(self, owner: Owner | None) -> bool:
        return owner is not None and owner.thread_id == self._thread_id

    def _change_rows(
        self, space: Declared, names: list[str], change: _Change, *, of_others: bool = False
    ) -> None:
        rows = Rows(self._namespace, space.name)

        def changed(name: str, row: Row) -> bytes | None:
            owner, value = unwrap(space.name, row.data)
            if owner is None or not (of_others or self._is_ours(owner)):
                return None
            new = change(name, owner, value)
            return None if new == (owner, value) else wrap(*new)

        def write(name: str) -> None:
            if (row := rows.stored(name)) and (data := changed(name, row)):
                # Before, in case this is killed. After, in case a search has sent it again.
                self._blank_on_server(space, name, row.version)
                self._blank_on_server(space, name, rows.replace(name, row, data, row.expires))

        def write_all(group: list[str]) -> None:
            for name in group:
                rows.contend(name, partial(write, name))

        wanted = [name for name, row in self._read(space, iter(names)) if changed(name, row)]
        if not self._dry_run:
            saved_index.change(self._namespace, space, wanted, write_all)

    def _blank_on_server(self, space: Declared, name: str, version: str) -> None:
        """Empty a row's entry in the backend's own index. The next search fills it again."""
        folder, slash, rest = name.partition("/")
        if space.is_indexed and slash and (server := self._namespace.engine.connection.search):
            with suppress(ConfigError):  # this server cannot search, so it has no entry
                server.prepare(None)
                blank = Document(utf8(rest, "name").hex(), version, {})
                server.index(self._namespace.key(space.name, folder + slash), [blank])

    def _redact_log(self, space: Declared, name: str) -> int:
        engine, key = self._namespace.engine, self._namespace.key(space.name, name)

        def attempt() -> int:
            redactor = self._redactor()
            redactor.spare(name.removeprefix(self._start), f"a name in the space {space.name!r}")
            (journal := Journal(key, engine.logs)).refresh(1)
            bodies = [body for _, body in journal.forward(0, journal.length)]
            values = redact_stream(redactor, [decompress(body.payload) for body in bodies])
            if redactor.count and not self._dry_run:
                headers = (body.header for body in bodies)
                journal.rewrite(list(map(Body, headers, map(compress, values))))
            return redactor.count

        try:
            return engine.fairness.contend(key, attempt)
        except CorruptDataError:
            self._redactor().left.add(DAMAGED)
            return 0


def _hashed_name(row_name: str, value: bytes) -> str:
    """The `name` in a value whose row is named after its hash, and so is found only by it."""
    node = parse(value) if len(row_name) == 32 else None
    items = node.items if node and node.type == "map" else ()
    name = next(
        (v.text for k, v in zip(items[::2], items[1::2], strict=True) if k.text == "name"), ""
    )
    return name if blake2b(utf8(name, "name"), digest_size=16).hexdigest() == row_name else ""


def _without_embeddings(value: bytes) -> bytes:
    """A vector can give its text away, and only the program can make a new one."""
    node = parse(value)
    if not (node and node.type == "map" and "vectors" in (key.text for key in node.items[::2])):
        return value
    fields = zip(node.items[::2], node.items[1::2], strict=True)
    return node.head + b"".join(k.data + _EMBEDDINGS.get(k.text, v.data) for k, v in fields)
