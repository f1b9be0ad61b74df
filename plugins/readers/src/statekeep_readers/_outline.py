"""All of a thread's messages that are still stored, and which follows which."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from statekeep import NotFoundError
from statekeep_readers._records import Stored

Standing = Literal["live", "removed", "abandoned"]


class OutlineEntry(NamedTuple):
    """A message, and its place among the thread's branches."""

    id: str
    #: The message that it follows, or None if it is a first one.
    parent_id: str | None
    #: "removed" is on the live branch, but trimming or a summary took it.
    standing: Standing
    stored: Stored


class Outline:
    """The live branch with its removed messages, and then the abandoned ones, oldest first.

    Get one from `ThreadView.outline`, and iterate over it.
    """

    def __init__(
        self,
        live: Sequence[Stored],
        with_removed: Sequence[Stored],
        abandoned: Sequence[Stored],
        parents: Mapping[str, str | None],
    ) -> None:
        self._entries: dict[str, OutlineEntry] = {}
        live_ids, previous = {each.id for each in live}, None
        for stored in with_removed:
            self._add(stored, previous, "live" if stored.id in live_ids else "removed")
            previous = next(reversed(self._entries))
        known = {*self._entries, *(each.id for each in abandoned)}
        for stored in abandoned:
            parent_id = parents.get(str(stored.id))
            self._add(stored, parent_id if parent_id in known else None, "abandoned")

    def __iter__(self) -> Iterator[OutlineEntry]:
        return iter(self._entries.values())

    def branch(self, message_id: str) -> list[OutlineEntry]:
        """The newest branch through an abandoned message, or the live one through any other.

        Raises:
            NotFoundError: No branch has such a message.
        """
        if message_id not in self._entries:
            raise NotFoundError(f"No branch has the message {message_id!r}.")
        if self._entries[message_id].standing != "abandoned":
            return [entry for entry in self if entry.standing != "abandoned"]
        below = {message_id: None}
        for entry in self:
            if entry.standing == "abandoned" and entry.parent_id in below:
                below[entry.id] = None
        path: dict[str, OutlineEntry] = {}
        wanted: str | None = next(reversed(below))
        while wanted is not None and wanted not in path:
            path[wanted] = self._entries[wanted]
            wanted = path[wanted].parent_id
        return [*path.values()][::-1]

    def _add(
        self,
        stored: Stored,
        parent_id: str | None,
        standing: Standing,
    ) -> None:
        # A state and a conversation may each have a message with the same id.
        name = str(stored.id)
        while name in self._entries:
            name += "'"
        self._entries[name] = OutlineEntry(name, parent_id, standing, stored._replace(id=name))
