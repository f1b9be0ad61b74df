"""The Claude Agent SDK: a conversation of Claude Code's log entries, and a track per subagent."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from typing import Any

from statekeep import SavedState
from statekeep.adapter import remembered
from statekeep.reading import Fork, Reader, Stored
from statekeep_readers._cutting import alone
from statekeep_readers._data import as_dict, as_list
from statekeep_readers._fork_source import no_message
from statekeep_readers._products import claude_code
from statekeep_readers._products.tree import Record, Tree, as_time

_ABOUT_AGENT = "agent_metadata"
_MARKER = {"framework": "claude-agent-sdk"}


class ClaudeAgentReader(Reader):
    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        return as_dict(latest.state).get("framework") == _MARKER["framework"]

    def messages(self, *, whole_thread: bool) -> Sequence[Stored]:
        return self._stored(list(self._tree.ancestry())[::-1])

    def abandoned(self) -> Sequence[Stored]:
        live = set(self._tree.ancestry())
        return self._stored([name for name in self._tree.nodes if name not in live])

    def siblings_of(self, message_ids: Sequence[str]) -> dict[str, list[str]]:
        nodes, children = self._tree.nodes, defaultdict[str | None, list[str]](list)
        for name, node in nodes.items():
            children[node.parent].append(name)
        return {id: children[nodes[id].parent] for id in message_ids if id in nodes}

    def fork(self, new_thread_id: str, through: str | None, owner: str | None) -> Fork:
        if through is not None and through not in self._tree.nodes:
            raise no_message(self.conversation.thread_id, through)
        stored = self.conversation.entries()
        logged = [as_dict(entry.message) for entry in stored]
        branch = _with_links(
            logged, replace(self._tree, leaf=through or self._tree.leaf).ancestry()
        )
        entries = [entry for at, entry in enumerate(stored) if at in branch]
        agents = self._subagents(logged, branch, is_cut=through is not None)
        for entry in chain((logged[at] for at in branch), *agents.values()):
            if "sessionId" in entry:
                entry["sessionId"] = new_thread_id
        states = [alone(self._source.load(t), {**_MARKER, "entries": agents[t]}) for t in agents]
        return Fork(entries, [*states, alone(self._source.load(""), _MARKER)])

    def _subagents(
        self, logged: list[dict[Any, Any]], branch: set[int], *, is_cut: bool
    ) -> dict[str, list[Any]]:
        """By track, the entries of the subagents whose results the branch has, and of theirs."""
        times = sorted((_time(e), at) for at, e in enumerate(logged) if "message" in e)

        def is_for_branch(entry: Any) -> bool:
            """A subagent can be given more work later, so its entry goes with the next message."""
            at = bisect_left(times, (_time(entry), 0))
            return not _time(entry) or (times[at][1] in branch if at < len(times) else not is_cut)

        name, found = self.conversation.thread_id, {}
        tracks = {t.rpartition("agent-")[2]: t for t in self.checkpointer.tracks(name) if t}
        pending = [logged[at] for at in branch]
        for entry in pending:
            if track := tracks.pop(str(as_dict(entry.get("toolUseResult")).get("agentId")), None):
                own = self._entries(track)
                end = next((at for at, e in enumerate(own) if not is_for_branch(e)), len(own))
                found[track] = own[:end] + [e for e in own[end:] if e.get("type") == _ABOUT_AGENT]
                pending += found[track]
        return found

    def is_bookkeeping(self, path: str) -> bool:
        return path == "framework"

    def parents(self) -> dict[str, str | None]:
        # An entry that says nothing stands between no others.
        nodes, last_said = self._tree.nodes, dict[str | None, str | None]()
        for name, node in nodes.items():
            last_said[name] = name if node.message else last_said.get(node.parent)
        return {name: last_said.get(node.parent) for name, node in nodes.items() if node.message}

    def _stored(self, names: list[str]) -> list[Stored]:
        nodes = ((name, self._tree.nodes[name]) for name in names)
        return [
            Stored({key: node.message[key] for key in ("role", "content")}, name, node.time)
            for name, node in nodes
            if node.message
        ]

    @remembered
    def _tree(self) -> Tree:
        assert self.latest is not None
        records = filter(None, map(_record, self._entries(self.latest.checkpoint.track), count(1)))
        return next(claude_code.read(records), None) or Tree(None)

    def _entries(self, track: str) -> list[Any]:
        if not track:
            return self.conversation.list_messages(raw=True)
        saved = self.checkpointer.lineage(self.conversation.thread_id, track=track, raw=True)
        batches = [as_list(as_dict(each.state).get("entries")) for each in saved]
        return [entry for batch in reversed(batches) for entry in batch]


def _time(entry: dict[Any, Any]) -> str:
    """Claude Code writes all times in one form, so they sort as text."""
    return str(entry.get("timestamp", ""))


def _with_links(entries: list[dict[Any, Any]], messages: Iterable[str]) -> set[int]:
    """The positions of these messages, and of the entries through which they name each other.

    The others, such as titles and queued prompts, may quote any branch.
    """
    places = {str(entry.get("uuid") or at + 1): at for at, entry in enumerate(entries)}
    found, pending = set(), list(messages)
    for name in pending:
        if (at := places.pop(name, None)) is not None:
            found.add(at)
            pending.append(
                str(entries[at].get("parentUuid") or entries[at].get("logicalParentUuid"))
            )
    return found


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
