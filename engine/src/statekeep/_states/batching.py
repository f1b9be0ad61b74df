"""Attachments that wait for their log, and are batched into whichever write comes next.

A graph's parallel tasks, and the save that follows them, all write to one log at once. Sharing
an append spares each of them a disk sync or a round trip. No call returns before its own items
are stored, and if a batch fails, each attachment in it is tried again by its own caller.
"""

from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass

from statekeep._storage.guards import UNGUARDED, Guards

_MOST = 64
# A large attachment might be refused, and must not make another caller's write fail.
_LARGEST = 64_000


@dataclass(eq=False)
class Attachment:
    """Encoded items for one checkpoint. A key in `if_absent` is left alone if it is there."""

    track: str
    id: str
    items: Mapping[str, bytes]
    if_absent: Collection[str] = ()
    #: When a rewrite first found the items without their checkpoint, or 0.
    waiting_since: int = 0
    #: Only a write with the same guards may take it, or it would get past its own.
    guards: Guards = UNGUARDED
    #: Ids of which the track's latest checkpoint, if it has one, must be one.
    if_latest_in: Container[str] | None = None
    #: It is stored, or its call has failed. Either way, no later write may take it.
    is_done: bool = False


class Batch:
    """The attachments that wait for one log."""

    def __init__(self) -> None:
        self.waiting: list[Attachment] = []

    def join(self, attachment: Attachment) -> None:
        """Offer `attachment` to the next write, if it is small enough for that."""
        if sum(map(len, attachment.items.values())) <= _LARGEST:
            self.waiting.append(attachment)

    def take(self, guards: Callable[[], Guards]) -> list[Attachment]:
        """Those that the next write should store. The caller holds the log's lock."""
        waiting = self.waiting
        # In place and from the front, since other threads append without the lock.
        while waiting and waiting[0].is_done:
            del waiting[0]
        ours = guards() if waiting else None
        return [each for each in waiting[:_MOST] if not each.is_done and each.guards == ours]
