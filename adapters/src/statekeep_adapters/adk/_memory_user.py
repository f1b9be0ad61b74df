"""One user's memories in storage.

An event's memory has the key `event/<event id>/<session id>`. Beside the memories are each
session's events in order, which a rewind needs, and the user's salt and deleted ids.

All of this is sync, so that cancelling a task cannot stop it between two writes.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import quote

from google.adk.events import Event
from google.adk.memory.memory_entry import MemoryEntry

from statekeep.adapter import begin_run
from statekeep_adapters.adk._shared import storable

if TYPE_CHECKING:
    from statekeep_search import Memories

T = TypeVar("T")

_EVENT = "event/"
# An id of this form may be a hash of the text, so it is hashed with the salt before it is a key.
_HASH = re.compile("[0-9a-f]{64}")

Metadata = Mapping[str, object] | None


class _Step(NamedTuple):
    id: str
    invocation: str
    rewinds_to: str | None = None


class UserMemories:
    def __init__(self, memories: "Memories", outlive_sessions: bool) -> None:
        self._memories = memories
        self._outlive_sessions = outlive_sessions

    async def run(self, call: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Make the call as one run, so that it stores nothing once the user has been erased."""
        keep = self._memories.keep
        return await self._memories.arun(lambda: begin_run(keep).call(call, *args, **kwargs))

    def add_events(
        self, session_id: str | None, events: Sequence[Event], metadata: Metadata, *, is_whole: bool
    ) -> None:
        """With `is_whole` they replace the session's events. Otherwise they follow them."""
        memories, user = self._memories, self._user()
        thread_id = None if self._outlive_sessions else session_id or None
        given = [(_id_of(event), event) for event in events if not event.partial]
        steps = [_Step(id, event.invocation_id, _rewind_of(event)) for id, event in given]

        def key(id: str) -> str:
            return _event_prefix(user, id) + ("" if session_id is None else session_id or "/")

        def follow(stored: list[list[str]] | None) -> list[list[str]] | None:
            old = [_Step(*step) for step in stored or ()]
            live = _not_rewound(steps if is_whole else old + steps)
            order = {step.id: [step.id, step.invocation] for step in live}
            # Before the list forgets them, so that a call that fails here can be repeated.
            undone = {step.id for step in old + steps} - order.keys()
            self._delete(name for id in undone for name in (key(id), _EVENT + id))
            return list(order.values()) if order or stored is not None else None

        def live_ids(change: Any = lambda stored: stored) -> set[str]:
            name = "no session" if session_id is None else f"session/{session_id}"
            state = memories.modify_state(name, change, thread_id=thread_id)
            return {id for id, _ in state or ()} - set(self._user()["deleted"])

        live, entries = live_ids(follow), dict[str, MemoryEntry]()
        for id, event in given:
            if id in live and (entry := _entry_of(event, id, metadata)) and _text(entry):
                entries.setdefault(id, entry)
        stored = memories.get_many(map(key, entries), as_type=MemoryEntry)
        new = {
            id: entry
            for id, entry in entries.items()
            if key(id) not in stored or (is_whole and stored[key(id)].content != entry.content)
        }
        self._put({key(id): entry for id, entry in new.items()}, thread_id)
        # The same events under keys that name no session.
        self._delete(_EVENT + id for id in entries)
        if new:
            # A delete or a rewind while they were embedded would have found nothing to remove.
            self._delete(map(key, new.keys() - live_ids()))

    def add_entries(self, entries: Iterable[MemoryEntry], metadata: Metadata) -> None:
        user, new = self._user(), {}
        for entry in entries:
            if text := _text(entry):
                id = getattr(entry, "id", None) or _hashed(text)
                new[_salted(user, id)] = _with_fields(entry, id, metadata)
        self._put(new, None)

    def search(self, query: str, limit: int) -> list[MemoryEntry]:
        found = []
        for hit in self._memories.search(query, limit=limit, as_type=MemoryEntry):
            entry: MemoryEntry = _without_thoughts(hit.value)
            # An event's id was once stored with its key's prefix.
            if getattr(entry, "id", None) == hit.key:
                entry.id = hit.key.removeprefix(_EVENT)
            found.append(entry)
        return found

    def delete(self, id: str) -> None:
        """An event's memory stays deleted when its session is added again."""
        memories = self._memories
        user = memories.modify_state("user", lambda stored: stored)
        of_events = memories.keys(_event_prefix(user, id)) if user else []
        if of_events := [*of_events, *memories.get_many([_EVENT + id], raw=True)]:
            self._user()
            memories.modify_state("user", lambda u: u | {"deleted": sorted({*u["deleted"], id})})
        self._delete([*of_events, id, _salted(user, id) if user else id])

    def _user(self) -> dict[str, Any]:
        """The user's salt and deleted ids. Making the salt renames the keys that need it."""
        memories = self._memories
        user: dict[str, Any] = memories.modify_state(
            "user", lambda stored: stored or {"salt": os.urandom(32), "deleted": []}
        )
        if "is_salted" not in user:
            old = memories.get_many(filter(_HASH.fullmatch, memories.keys()), as_type=MemoryEntry)
            self._put({_salted(user, key): entry for key, entry in old.items()}, None)
            self._delete(old.keys())
            user = memories.modify_state("user", lambda now: (now or user) | {"is_salted": True})
        return user

    def _put(self, entries: Mapping[str, MemoryEntry], thread_id: str | None) -> None:
        values = {key: storable(entry, "memory") for key, entry in entries.items()}
        texts = {key: _text(entry) for key, entry in entries.items()}
        self._memories.put_many(values, texts=texts, thread_id=thread_id)

    def _delete(self, keys: Iterable[str]) -> None:
        """A read costs less than a delete, and most of these are not there."""
        if found := self._memories.get_many(keys, raw=True):
            self._memories.delete_many(list(found))


def _not_rewound(steps: Sequence[_Step]) -> list[_Step]:
    """A rewind undoes all that came since the invocation that it names, earlier rewinds too."""
    starts: dict[str, int] = {}
    for at, step in enumerate(steps):
        starts.setdefault(step.invocation, at)
    live, at = [], len(steps) - 1
    while at >= 0:
        if target := steps[at].rewinds_to:
            at = min(at, starts.get(target, at))
        else:
            live.append(steps[at])
        at -= 1
    return live[::-1]


def _rewind_of(event: Event) -> str | None:
    return getattr(event.actions, "rewind_before_invocation_id", None)


def _id_of(event: Event) -> str:
    return event.id or _hashed(f"{event.author} {event.timestamp} {event.content!r}")


def _hashed(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()


def _salted(user: Mapping[str, Any], id: str) -> str:
    if not _HASH.fullmatch(id):
        return id
    return "salted/" + hashlib.blake2b(id.encode(), digest_size=16, key=user["salt"]).hexdigest()


def _event_prefix(user: Mapping[str, Any], id: str) -> str:
    return f"{_EVENT}{quote(_salted(user, id), safe='', errors='surrogatepass')}/"


def _entry_of(event: Event, id: str, metadata: Metadata) -> MemoryEntry | None:
    if event.content is None:
        return None
    time = datetime.fromtimestamp(event.timestamp).isoformat()
    entry = MemoryEntry(content=event.content, author=event.author, timestamp=time)
    return _with_fields(_without_thoughts(entry), id, metadata)


def _with_fields(entry: MemoryEntry, id: str, metadata: Metadata) -> MemoryEntry:
    own = getattr(entry, "custom_metadata", {})
    fields = {"id": id, "custom_metadata": {**(metadata or {}), **own}}
    # Early releases have neither field.
    known = {name: value for name, value in fields.items() if name in MemoryEntry.model_fields}
    return entry.model_copy(update=known)


def _without_thoughts(entry: MemoryEntry) -> MemoryEntry:
    parts = [part for part in entry.content.parts or () if not part.thought]
    return entry.model_copy(update={"content": entry.content.model_copy(update={"parts": parts})})


def _text(entry: MemoryEntry) -> str:
    parts = entry.content.parts or ()
    return "\n".join(part.text for part in parts if part.text and not part.thought).strip()
