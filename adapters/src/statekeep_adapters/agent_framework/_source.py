"""One provider's messages in a thread's conversation.

Each has its provider's `source_id` in its metadata. One that has none is every provider's.
A conversation grows only at its end, so a summary that belongs earlier says where: after which
message, and in which place among the summaries there.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple, TypeAlias

from agent_framework import Message

import statekeep
from statekeep.adapter import Retry
from statekeep_adapters._runs import losing_a_race
from statekeep_adapters._setup import optional
from statekeep_adapters._stand_ins import StandIns

# Releases without this rule store every message that they are given.
_new_messages: Callable[[Sequence[Message], Sequence[Message]], Sequence[Message]] = optional(
    "agent_framework._sessions:filter_new_messages", lambda _, incoming: incoming
)
# `Message.to_dict` leaves out what has no `to_dict`.
_storable = StandIns(
    lambda value: value.to_dict() if hasattr(value, "to_dict") else None, ("agent_framework.",)
)

_SOURCE, _PLACE = "source_id", "goes_after"
_Entry: TypeAlias = "statekeep.MessageEntry[Message]"


class Draft(NamedTuple):
    """`messages` is for a compaction to change in place. The rest is how things stood."""

    messages: list[Message]
    entries: list[_Entry]
    contents: list[dict[str, Any]]
    version: str | None


class Source:
    def __init__(self, conversation: statekeep.Conversation, source_id: str) -> None:
        self._conversation, self._id = conversation, source_id
        self.thread_id = conversation.thread_id

    def messages(self) -> list[Message]:
        return [entry.message for entry in self._in_order(self._conversation.entries())]

    def add_new(self, messages: Sequence[Message]) -> None:
        for _ in Retry():
            version = self._conversation.version()
            # Replayed messages overlap at most this much. One more tells a tail from the whole.
            new = _new_messages(self._last(len(messages) + 1), messages)
            with losing_a_race():
                self._conversation.add_messages(
                    [_storable(message, "message") for message in new],
                    metadata={_SOURCE: self._id},
                    if_version=version,
                )
                return

    def draft(self) -> Draft:
        version = self._conversation.version()
        entries = self._in_order(self._conversation.entries())
        messages = [entry.message for entry in entries]
        return Draft(messages, entries, [deepcopy(m.to_dict()) for m in messages], version)

    def revise(self, draft: Draft) -> None:
        """Store a compaction in one write. If another run has added a turn, the next one does."""
        unseen = {id(entry.message): at for at, entry in enumerate(draft.entries)}
        changes: list[tuple[Any, str | None, dict[str, Any]]] = []
        anchor, anchor_at, rank = "", -1, 0
        for message in draft.messages:
            at = unseen.pop(id(message), None)
            entry = None if at is None else draft.entries[at]
            metadata = entry.metadata if entry else {_SOURCE: self._id}
            if entry and at is not None and at > anchor_at and _PLACE not in metadata:
                anchor, anchor_at, rank = entry.id, at, 0
            else:
                metadata, rank = metadata | {_PLACE: [anchor, rank]}, rank + 1
            is_same = at is not None and message.to_dict() == draft.contents[at]
            if not (entry and is_same and metadata == entry.metadata):
                known_id = entry.id if entry else None
                changes.append((_storable(message, "message"), known_id, metadata))
        with losing_a_race():
            if changes:
                values, ids, notes = zip(*changes, strict=True)
                self._conversation.add_messages(
                    values, ids=ids, metadata=notes, if_version=draft.version
                )
            # The framework's own strategies only flag messages. Others may remove them.
            for at in unseen.values():
                self._conversation.delete_message(draft.entries[at].id)

    def _last(self, count: int) -> list[Message]:
        window = count
        while True:
            entries = self._conversation.entries(last=window)
            own = self._in_order(entries)
            if len(entries) < window or sum(_PLACE not in e.metadata for e in own) >= count:
                return [entry.message for entry in own[-count:]]
            window *= 4

    def _in_order(self, entries: list[_Entry]) -> list[_Entry]:
        own = [entry for entry in entries if entry.metadata.get(_SOURCE, self._id) == self._id]
        positions = {entry.id: at for at, entry in enumerate(own)}

        def place(entry: _Entry) -> tuple[int, int]:
            anchor, rank = entry.metadata.get(_PLACE, (entry.id, -1))
            return positions.get(anchor, -1), rank

        return sorted(own, key=place)
