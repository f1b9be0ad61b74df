"""A namespace's threads, keys, memories, files and plugins' data, as members of a zip."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from textwrap import indent
from typing import IO, TYPE_CHECKING, Any

from statekeep import (
    CorruptDataError,
    Damage,
    Entry,
    Keep,
    NewerDataError,
    NotFoundError,
    StatekeepError,
)
from statekeep.plugin import Host
from statekeep_readers._archive.members import Members, safe_name
from statekeep_readers._archive.threads import ThreadFolder
from statekeep_readers._data import as_dict
from statekeep_readers._files import files_of, has_files
from statekeep_readers._lines import escaped

if TYPE_CHECKING:
    from statekeep_files import Files

#: A plugin's row or log as plain data: its `name`, `thread_id`, `message_id`, `value` and so on.
PluginRow = dict[str, Any]

_FILE_SPACES = "files", "filehashes"
_PIECE_BYTES = 1 << 20
_README = """\
This is a copy of your data. Any text editor opens the .txt, .json and .jsonl files.
A .jsonl file has one item on each line. What you have none of is not here.

threads/         A folder for each chat
  chat.txt       Its messages, for reading
  thread.json    Its name and details, each message in full, and what the assistant last noted
  attached/      Pictures and documents that are part of its messages
files/           Your files. files.jsonl has their full names, and the chats that they belong to.
memories.jsonl   What is remembered from one chat to the next
keys.jsonl       Settings and other values
other/           What other parts of the service have stored
namespaces/      Further sections of your data, each laid out in the same way

A message is "live" if it is part of the chat, "abandoned" if an edit or another answer took its
place, and "removed" if it was dropped to shorten the chat.
"""


class Archive:
    """Until `finish`, what has been written is no zip that a program would open."""

    def __init__(self, file: IO[bytes]) -> None:
        self.written = 0
        self.damaged: list[Damage] = []
        self.left_out: Counter[str] = Counter()
        self._members = Members(file)
        self._namespaces = 0
        # Of the namespace that is being added.
        self._path: tuple[str, ...] = ()
        self._folder = ""

    def add(
        self,
        keep: Keep,
        path: tuple[str, ...],
        thread_ids: Iterable[str],
        spaces: Mapping[str, Iterable[PluginRow | Damage]],
    ) -> None:
        """Add one namespace, without those below it. Each of `spaces` is read only if needed."""
        self._path, self._folder = path, ""
        if path:
            self._namespaces += 1
            self._folder = f"namespaces/{safe_name(self._namespaces, '-'.join(path))}/"
            self._members.add_json(f"{self._folder}namespace.json", {"namespace": path})
        files = files_of(keep) if "files" in spaces and has_files(keep) else None
        threads_of = defaultdict[str, list[str]](list)
        for number, thread_id in enumerate(thread_ids, 1):
            thread = ThreadFolder(keep, thread_id, self._tolerating)
            thread.write(self._members, f"{self._folder}threads/", number)
            self.written += 1
            self.left_out["older_checkpoints"] += thread.older_checkpoints
            with self._tolerating("files", thread_id):
                for file in files.list(thread_id) if files else ():
                    threads_of[file.id].append(thread_id)
        self._add_lines("keys.jsonl", self._keys(keep))
        if files:
            self._add_lines("files.jsonl", list(self._add_files(files, threads_of)))
        for space, found in spaces.items():
            rows = self._sound(found)
            if space == "memories":
                rows = self._add_memories(keep, rows)
            if space not in _FILE_SPACES:
                self._add_lines(f"other/{space}.jsonl", (_opened(keep, row) for row in rows))

    def finish(self) -> None:
        notes = [_README]
        if count := self.left_out["older_checkpoints"]:
            notes.append(
                f"Earlier versions of the assistant's notes ({count:,}) are not included, "
                "but their messages are.\n"
            )
        if self.damaged:
            notes.append("These could not be read, so this copy is not complete:")
            notes += (indent(damage.problem, "    ") for damage in self.damaged)
        self._members.add_bytes("README.txt", escaped("\n".join(notes)).encode())
        self._members.finish()

    def close(self) -> None:
        self._members.close()

    def _add_lines(self, name: str, values: Iterable[dict[str, Any]]) -> None:
        def counted() -> Iterator[dict[str, Any]]:
            for value in values:
                self.written += 1
                yield value

        self._members.add_lines(self._folder + name, counted())

    def _keys(self, keep: Keep) -> Iterator[dict[str, Any]]:
        for key, entry in keep.store.entries(raw=True):
            with self._tolerating("keys", key):
                if not isinstance(entry, Entry):
                    raise entry
                yield {"key": key, "value": entry.value, "expires_at": entry.expires_at}

    def _add_files(
        self, files: "Files", threads_of: Mapping[str, list[str]]
    ) -> Iterator[dict[str, Any]]:
        """Add each file's content, and yield its description."""
        listed = []
        with self._tolerating("files", ""):
            listed = files.list()
        for number, file in enumerate(listed, 1):
            member = f"files/{safe_name(number, file.name)}"
            # It may have been deleted since it was listed.
            with self._tolerating("files", file.id), suppress(NotFoundError):
                with files.open(file.id) as stream:
                    pieces = iter(partial(stream.read, _PIECE_BYTES), b"")
                    self._members.add(self._folder + member, pieces, file.size)
                yield vars(file) | {"threads": threads_of.get(file.id, []), "path": member}

    def _add_memories(self, keep: Keep, rows: Iterable[PluginRow]) -> Iterator[PluginRow]:
        """Return the rows that are no memories. Unlike `Memories`, this reads on past damage."""
        others = []

        def memories() -> Iterator[dict[str, Any]]:
            for row in rows:
                collection, slash, _ = row["name"].partition("/")
                if not slash:
                    others.append(row)
                    continue
                key, record = row["value"]["key"], row["value"]
                with self._tolerating("memories", row["name"]):
                    yield {
                        "collection": collection,
                        "key": key,
                        "value": Host(keep).decode(
                            record["value"], f"The memory {key!r}", raw=True
                        ),
                        "texts": record["texts"],
                        "thread_id": record["thread_id"],
                        "expires_at": row["expires_at"],
                    }

        self._add_lines("memories.jsonl", memories())
        return iter(others)

    def _sound(self, rows: Iterable[PluginRow | Damage]) -> Iterator[PluginRow]:
        for row in rows:
            if isinstance(row, Damage):
                self.damaged.append(row)
            else:
                yield row

    @contextmanager
    def _tolerating(self, kind: str, name: str) -> Iterator[None]:
        try:
            yield
        except (CorruptDataError, NewerDataError) as error:
            # Reading a thread's next part may meet the same damage again.
            if str(error) not in (damage.problem for damage in self.damaged[-3:]):
                where: dict[str, Any] = {"kind": kind, "namespace": self._path, "name": name}
                is_newer = isinstance(error, NewerDataError)
                self.damaged.append(Damage(**where, problem=str(error), is_newer=is_newer))


def _opened(keep: Keep, value: Any) -> Any:
    """Plugins keep users' values encoded. Only they know which bytes are such, so show both."""
    if isinstance(value, bytes):
        with suppress(StatekeepError):
            return {"bytes": value, "decoded": Host(keep).decode(value, "The value", raw=True)}
    if isinstance(value, list | tuple):
        return [_opened(keep, item) for item in value]
    return {key: _opened(keep, item) for key, item in as_dict(value).items()} or value
