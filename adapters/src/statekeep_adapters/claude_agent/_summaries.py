"""A session's summary, which its thread's metadata holds so that a listing loads no transcript.

No transaction covers both. So a summary names the version of the conversation that it was made
from, and counts only while that is the stored one. After a kill or an edit it is made again.
"""

import logging
from typing import Any

from claude_agent_sdk import SessionKey, SessionSummaryEntry, fold_session_summary

from statekeep import ConflictError, Keep, StatekeepError, ThreadInfo
from statekeep.adapter import Changes, conversation_changes
from statekeep_adapters._catalog import as_title
from statekeep_adapters._ids import as_id

SUMMARY = "statekeep/claude summary"
# Past this, others are appending too, and the last of them stores the summary.
_TRIES = 4

log = logging.getLogger("statekeep")


def if_current(saved: Any, name: str, version: str | None) -> SessionSummaryEntry | None:
    is_current = saved and (saved["version"], saved["of"]["session_id"]) == (version, as_id(name))
    return saved["of"] if saved and is_current else None


def refresh(keep: Keep, name: str, info: ThreadInfo | None) -> None:
    """Store the summary after an append. If that failed the call, the SDK would append again."""
    try:
        summarize(keep, name, info)
    except StatekeepError as error:
        log.warning("The summary of %r is left to the next listing. %s", name, error)


def summarize(keep: Keep, name: str, info: ThreadInfo | None) -> SessionSummaryEntry | None:
    """Return the summary, and store it if that is possible. `info` was read before this call."""
    conversation, threads = keep.conversation(name), keep.checkpointer
    for _ in range(_TRIES):
        old = info.metadata.get(SUMMARY) if info else None
        changes = conversation_changes(keep, name, old and old["since"])
        new = _fold(name, old, changes) if changes else None
        if new == old:
            break
        try:
            threads.put_thread(
                _with(info, name, old, new), if_version=info.version if info else None
            )
            # Otherwise it could keep text that was removed from the conversation meanwhile.
            if conversation.version() == (changes and changes.version):
                break
        except StatekeepError as error:
            if type(error) is not ConflictError:  # a reader may have no right to write
                log.warning("The summary of %r was not stored. %s", name, error)
                break
        info = threads.get_thread(name)
    return new["of"] if new else None


def _fold(name: str, old: Any, changes: Changes) -> dict[str, Any]:
    key = SessionKey(project_key="", session_id=as_id(name))
    entries: list[Any] = [entry for entry in changes.messages if isinstance(entry, dict)]
    summary = fold_session_summary(None if changes.is_whole else old["of"], key, entries)
    summary["session_id"] = key["session_id"]  # a fork begins with its original's summary
    summary["mtime"] = changes.time // 1000
    return {"of": summary, "version": changes.version, "since": changes.since}


def _with(info: ThreadInfo | None, name: str, old: Any, new: Any) -> ThreadInfo:
    """Return the info with the new summary. A name that the program gave stays until a rename."""
    info = info or ThreadInfo(thread_id=name)
    metadata = {key: value for key, value in info.metadata.items() if key != SUMMARY}
    changes: dict[str, Any] = {"metadata": metadata | ({SUMMARY: new} if new else {})}
    if _title(new) != _title(old):
        changes["name"] = _title(new)
    return info.model_copy(update=changes)


def _title(saved: Any) -> str | None:
    data = saved["of"]["data"] if saved else {}
    return as_title(data.get("custom_title") or data.get("ai_title") or "") or None
