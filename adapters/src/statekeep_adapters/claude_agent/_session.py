"""A session as a thread. Its conversation is the main transcript, and each subpath is a track."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from statekeep import ConfigError, Keep, Lenient
from statekeep.adapter import Report, Retry, WrongTypeError, reporting
from statekeep_adapters._builtins import as_builtin
from statekeep_adapters._ids import as_name
from statekeep_adapters._runs import losing_a_race
from statekeep_adapters.claude_agent._summaries import SUMMARY, refresh

# The one checkpoint of the main track. Readers and listings know a session by it.
_MARKER = {"framework": "claude-agent-sdk"}


class Session:
    """`keep` is the project's namespace."""

    def __init__(self, keep: Keep, session_id: str) -> None:
        self.keep = keep
        self.name = as_name(session_id)
        self._threads = keep.checkpointer

    def is_marked(self) -> bool:
        return bool(self._threads.load_state(self.name, raw=True) == _MARKER)

    def load(self, subpath: str | None) -> list[Any]:
        if not subpath:
            return self.keep.conversation(self.name).list_messages()
        batches = [saved.state for saved in self._threads.lineage(self.name, track=subpath)]
        return once_each(entry for batch in reversed(batches) for entry in batch["entries"])

    def append(self, subpath: str | None, entries: list[Any]) -> None:
        if not isinstance(entries, list | tuple) or not all(isinstance(e, dict) for e in entries):
            raise WrongTypeError("A session's entries must be a list of dicts.")
        if not entries:
            return
        info = self._threads.get_thread(self.name)
        if not (info and SUMMARY in info.metadata) and not self.is_marked():
            if self._threads.history(self.name, limit=1, raw=True):
                raise ConfigError(f"The thread {self.name!r} holds another framework's state.")
            self._threads.save_state(self.name, _MARKER)
        if subpath:
            # Only the batch, so that an append never writes back entries that it has read.
            batch = Lenient({**_MARKER, "entries": list(entries)}, as_builtin)
            self._threads.save_state(self.name, batch, track=subpath, needs_parent=True)
            return
        values, ids = [Lenient(entry, as_builtin) for entry in entries], map(uuid_of, entries)
        reports = [report for entry in entries if (report := _report(entry))]
        with reporting(reports[-1]) if reports else nullcontext():
            self.keep.conversation(self.name).add_messages(values, ids=ids)
        refresh(self.keep, self.name, info)

    def subpaths(self) -> list[str]:
        return [track for track in self._threads.tracks(self.name) if track]

    def delete_subpath(self, subpath: str) -> None:
        for _ in Retry():
            ids = [each.id for each in self._threads.history(self.name, track=subpath, raw=True)]
            with losing_a_race():
                self._threads.delete_checkpoints(self.name, ids, track=subpath)
                return


def uuid_of(entry: Any) -> str | None:
    found = entry.get("uuid")
    return found if found and isinstance(found, str) else None


def once_each(entries: Iterable[Any]) -> list[Any]:
    """As in a conversation, an entry with a known uuid takes the place of the earlier one."""
    return [*{uuid_of(entry) or at: entry for at, entry in enumerate(entries)}.values()]


def _report(entry: dict[str, Any]) -> Report:
    """What an entry shows of its run. Titles, tags and the like show nothing."""
    if entry.get("type") not in ("user", "assistant") or entry.get("isMeta"):
        return None
    if entry.get("isApiErrorMessage"):
        return "failed"
    message = entry.get("message")
    reason = message.get("stop_reason") if isinstance(message, dict) else None
    return "working" if reason in (None, "tool_use", "pause_turn") else "finished"
