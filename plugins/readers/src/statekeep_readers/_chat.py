"""What every reader of a chat file yields."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple


class Chat(NamedTuple):
    """One conversation of a chat file. Give all but `messages` by keyword."""

    #: The live branch, oldest first, as JSON data in any message format.
    messages: list[Any]
    #: Without one, it is made from the messages, so that a second import finds the same thread.
    thread_id: str | None = None
    title: str | None = None
    #: When each message was said, with a time zone. The default is the time of the import.
    times: Sequence[datetime | None] | None = None
    metadata: dict[str, Any] | None = None
    #: The path below the namespace that is imported into.
    namespace: tuple[str, ...] = ()
    #: Its place in the file, for errors, such as "Line 3".
    where: str | None = None
    #: Each message's id. With these, a message whose `metadata` field alone differs is the same.
    ids: Sequence[str] | None = None
    #: What the file has and this lacks, counted by kind. It is added to `Transfer.left_out`.
    left_out: Mapping[str, int] | None = None
    #: It has no `thread_id`, and continues a thread that was made from its first messages.
    grows: bool = False
    #: The same chat as another reader gave it. If that was imported, its thread is continued.
    formerly: "Chat | None" = None
    #: If it has other branches, the id, parent's id, message and time of every message on any,
    #: oldest first. It needs `ids`, which then say which branch is live.
    branches: Sequence[tuple[str, str | None, Any, datetime | None]] | None = None
