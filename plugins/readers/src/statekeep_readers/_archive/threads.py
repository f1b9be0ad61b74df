"""One thread's folder: all that it holds as JSON, and its chat as text."""

import mimetypes
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from textwrap import indent
from typing import Any

from statekeep import FilePart, Keep, MessageEntry, ToolCallPart, ToolResultPart
from statekeep_readers._archive.members import Members, safe_name
from statekeep_readers._formats.parts import content_of
from statekeep_readers._lines import escaped, plain_text
from statekeep_readers._outline import Outline, OutlineEntry
from statekeep_readers._records import from_entries
from statekeep_readers._transcript import as_messages
from statekeep_readers._view import ThreadView

#: Given a kind and a name, it notes the damage that its block meets, and goes on after the block.
Tolerating = Callable[[str, str], AbstractContextManager[None]]

_CONTROLS = re.compile("[\0-\x08\x0b-\x1f]")


class ThreadFolder:
    """Reads each part of a thread by itself, so that damage to one does not cost the others."""

    def __init__(self, keep: Keep, thread_id: str, tolerating: Tolerating) -> None:
        self._keep, self._id = keep, thread_id
        self._info: dict[str, Any] = {"thread_id": thread_id}
        self._entries: dict[str, MessageEntry] = {}
        self._messages: dict[str, OutlineEntry] = {}
        self._states: list[dict[str, Any]] = []
        #: How many checkpoints are not the latest of their track.
        self.older_checkpoints = 0
        alone: Iterable[OutlineEntry] = ()
        with tolerating("threads", thread_id):
            if info := keep.checkpointer.get_thread(thread_id, raw=True):
                self._info |= vars(info)
        with tolerating("messages", thread_id):
            chat = keep.conversation(thread_id)
            live, others = chat.entries(raw=True), chat.abandoned(raw=True)
            whole = [*chat.removed(raw=True), *live]
            self._entries = {entry.id: entry for entry in [*whole, *others]}
            parents = {entry.id: entry.parent_id for entry in others}
            alone = Outline(from_entries(live), from_entries(whole), from_entries(others), parents)
        with tolerating("states", thread_id):
            self._read_tracks()
            return
        # Without its state, a conversation is read just as it is stored.
        if not self._messages:
            self._messages = {each.id: each for each in alone}

    def write(self, members: Members, folder: str, number: int) -> None:
        folder += safe_name(number, self._info.get("name") or self._id)
        messages = [self._described(entry) for entry in self._messages.values()]
        # A reader leaves out what is no part of the chat, and may show only some of a record.
        shown = {id: entry.stored.value for id, entry in self._messages.items()}
        others = [e for id, e in self._entries.items() if id not in shown or shown[id] != e.message]
        whole = {"messages": messages, "other_records": others, "states": self._states}
        members.add_json(f"{folder}/thread.json", self._info | whole)
        files: list[FilePart] = []
        if self._messages:
            text = _CONTROLS.sub(lambda c: ascii(c[0])[1:-1], "\n".join(self._chat(files)))
            members.add_bytes(f"{folder}/chat.txt", escaped(text).encode())
        for at, file in enumerate(files, 1):
            members.add_bytes(f"{folder}/{_attached(at, file)}", file.data or b"")

    def _read_tracks(self) -> None:
        saver, whole = self._keep.checkpointer, self._keep.view(self._id)
        for track in saver.tracks(self._id):
            view = self._keep.view(self._id, track)
            if saved := view.state():
                self._states.append(vars(saved))
                self.older_checkpoints += len(view.history()) - 1
        self._take(whole, None)
        main = whole.latest()
        for track in (state["checkpoint"].track for state in self._states):
            if main and track != main.track and (view := self._keep.view(self._id, track)).count():
                self._take(view, track)

    def _take(self, view: ThreadView, track: str | None) -> None:
        """A subgraph often has its caller's messages, which are kept once."""
        for entry in view.outline():
            name = entry.id
            if name in self._messages:
                if self._messages[name].stored.value == entry.stored.value:
                    continue
                name = f"{track}/{name}"
            stored = entry.stored._replace(track=entry.stored.track or track)
            self._messages[name] = entry._replace(id=name, stored=stored)

    def _described(self, entry: OutlineEntry) -> dict[str, Any]:
        own = self._entries.get(entry.id)
        return {
            "id": entry.id,
            "parent_id": entry.parent_id,
            "standing": entry.standing,
            "track": entry.stored.track,
            "created_at": entry.stored.created_at,
            "metadata": own.metadata if own else {},
            "message": entry.stored.value,
        }

    def _chat(self, files: list[FilePart]) -> Iterator[str]:
        """Yield its lines, and add to `files` those that are embedded in its messages."""
        yield _one_line(self._info.get("name") or self._id)
        numbers = {id: number for number, id in enumerate(self._messages, 1)}
        for number, entry in enumerate(self._messages.values(), 1):
            parent = numbers.get(entry.parent_id or "")
            after = f"after #{parent}" if parent else "at the start"
            standing = {"removed": "removed", "abandoned": f"abandoned, {after}"}
            for message in as_messages(entry.stored, number, ()):
                time = message.created_at.isoformat(" ", "seconds") if message.created_at else None
                facts = message.role, message.name, message.track, time
                about = " | ".join(filter(None, (*facts, standing.get(entry.standing))))
                yield f"\n#{number}  {_one_line(about)}"
                for part in message.parts:
                    # Indented, so that no stored line can pass for the start of another message.
                    yield indent(_said(part, files), "    ")
        yield ""


def _said(part: Any, files: list[FilePart]) -> str:
    content = content_of(part)
    text = plain_text(content)
    for each in content if isinstance(content, list) else [content]:
        if isinstance(each, FilePart) and each.data is not None:
            files.append(each)
            text += f"\n(see {_attached(len(files), each)})"
    if isinstance(part, ToolCallPart):
        return f"(calls {part.name}) {text}"
    if isinstance(part, ToolResultPart):
        return f"({'error' if part.is_error else 'result'}) {text}"
    return f"({part.type}) {text}" if part.type in ("reasoning", "error") else text


def _attached(number: int, file: FilePart) -> str:
    name = file.name or f"file{mimetypes.guess_extension(file.mime_type or '') or ''}"
    return f"attached/{safe_name(number, name)}"


def _one_line(text: str) -> str:
    return " ".join(text.split())
