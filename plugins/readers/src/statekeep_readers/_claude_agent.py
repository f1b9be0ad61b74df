"""The Claude Agent SDK: a conversation of Claude Code's log entries, and a track per subagent."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from statekeep import SavedState
from statekeep.adapter import remembered
from statekeep.reading import Reader, Stored
from statekeep_readers._data import as_dict, as_list
from statekeep_readers._products import claude_code
from statekeep_readers._products.tree import Record, Tree, as_time


class ClaudeAgentReader(Reader):
    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        return as_dict(latest.state).get("framework") == "claude-agent-sdk"

    def messages(self, *, whole_thread: bool) -> Sequence[Stored]:
        return self._stored(list(self._tree.ancestry())[::-1])

    def abandoned(self) -> Sequence[Stored]:
        live = set(self._tree.ancestry())
        return self._stored([name for name in self._tree.nodes if name not in live])

    def is_bookkeeping(self, path: str) -> bool:
        return path == "framework"

    def _stored(self, names: list[str]) -> list[Stored]:
        nodes = ((name, self._tree.nodes[name]) for name in names)
        return [
            Stored({key: node.message[key] for key in ("role", "content")}, name, node.time)
            for name, node in nodes
            if node.message
        ]

    @remembered
    def _tree(self) -> Tree:
        records = filter(None, map(_record, self._entries(), count(1)))
        return next(claude_code.read(records), None) or Tree(None)

    def _entries(self) -> list[Any]:
        assert self.latest is not None
        if not (track := self.latest.checkpoint.track):
            return self.conversation.list_messages(raw=True)
        saved = self.checkpointer.lineage(self.conversation.thread_id, track=track, raw=True)
        batches = [as_list(as_dict(each.state).get("entries")) for each in saved]
        return [entry for batch in reversed(batches) for entry in batch]


def _record(entry: Any, number: int) -> Record | None:
    """Return an entry as the log's reader needs it, since a store takes any dict."""
    entry = as_dict(entry)
    texts = {key: value for key, value in entry.items() if isinstance(value, str)}
    message = as_dict(entry.get("message"))
    is_said = isinstance(message.get("role"), str) and "content" in message
    if not (is_said or "uuid" in texts):
        return None
    time = None
    with suppress(ValueError):
        time = as_time(entry.get("timestamp")) and entry["timestamp"]
    return {
        "type": "user" if is_said else "other",
        "message": message | {"id": str(message["id"]) if "id" in message else None},
        "attachment": entry.get("attachment"),
        "timestamp": time,
        "uuid": texts.get("uuid") or str(number),
        # An unknown parent stands for the message before.
        "parentUuid": texts.get("parentUuid", None if "parentUuid" in entry else "unknown"),
        "logicalParentUuid": texts.get("logicalParentUuid"),
        # A transcript is one chat, even if it goes on from another session's messages.
        "sessionId": "",
    }
