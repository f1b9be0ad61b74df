"""Reading any framework's thread, and adding readers and formats. See docs/reading.md."""

from typing import TYPE_CHECKING

from statekeep._messages.readers import readers as _readers
from statekeep._records import STATUSES

if TYPE_CHECKING:
    from statekeep._keep import Keep
    from statekeep_readers._chat import Chat
    from statekeep_readers._chat_files import ChatFile
    from statekeep_readers._formats.fields import as_text
    from statekeep_readers._formats.messages import is_message
    from statekeep_readers._outline import Outline, OutlineEntry
    from statekeep_readers._reader import Reader, read_item
    from statekeep_readers._records import (
        Fork,
        Match,
        MemoryItem,
        Place,
        RunStatus,
        Stored,
        ToolUse,
    )
    from statekeep_readers._search import find, texts_in
    from statekeep_readers._steps import Step
    from statekeep_readers._transcript import read_message
    from statekeep_readers._view import ThreadView
else:
    __getattr__ = _readers.__getattr__

__all__ = [
    "STATUSES",
    "Chat",
    "ChatFile",
    "Fork",
    "Match",
    "MemoryItem",
    "Outline",
    "OutlineEntry",
    "Place",
    "Reader",
    "RunStatus",
    "Step",
    "Stored",
    "ThreadView",
    "ToolUse",
    "as_text",
    "count_by_status",
    "find",
    "is_message",
    "read_item",
    "read_message",
    "texts_in",
]


def count_by_status(keep: "Keep", limit: int = 1000) -> dict[str, int]:
    """Count the threads here and below that have each status, up to `limit` for each.

    At the root it scans keys, and reads only the records of threads that may be running. So where
    the store has no transactions, a writer's crash may add one to a count until the next sweep.
    """
    from statekeep._api import recent  # noqa: PLC0415 (many never list)

    return recent.count_by_status(keep._namespace, limit)
