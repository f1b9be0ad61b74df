"""Adding each of a thread's messages to a collection once.

A memory's key ends in a hash that is keyed by the thread's own salt. The salt is in a row's value,
so encryption hides it, and copies and backups carry it.

That row also lists the messages that were added, and each later call lists its own in a small row
beside it. While the thread only grows, a cursor saves reading any of them.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from statekeep import ConflictError, CorruptDataError, Keep, NotFoundError
from statekeep.adapter import Retry, is_lost_race
from statekeep.plugin import Owner, OwnerGoneError, Row, Rows
from statekeep_search._records import digest, pages, short_prefix
from statekeep_search._threads import Said, read_news

if TYPE_CHECKING:
    from statekeep_search._collection import MemoryCollection, Ttl

#: By a message's id, the hash of its role and text.
_Seen = dict[str, str]

# In place of that hash for a memory that goes with its message, so no other can stand for it.
_TIED = "tied"

# A cursor remembers so many messages that have left the thread, in case they come back.
_MOST_DEPARTED = 64
# How a key ended when its hash had no salt.
_UNSALTED = re.compile("[0-9a-f]{24}")


class ThreadMemories:
    def __init__(self, keep: Keep, collection: MemoryCollection, thread_id: str) -> None:
        self._cursors = Rows(keep, "memorycursors", thread_id, derived=True)
        self._thread = Owner(thread_id)
        self._collection = collection
        self._rows = collection.rows
        self._thread_id = thread_id
        self._start = f"thread/{thread_id}/"
        self._row = f"{collection.name}:seen:{digest(thread_id)}"
        self._salt = b""
        self._redacted_at = 0

    def add(self, track: str | None, roles: Collection[str], ttl: Ttl) -> int:
        """Store the messages that were not added before, and count them."""
        retry = Retry()
        while True:
            try:
                self._thread = self._rows.host.owner(self._thread_id)
                return self._add(track, roles, ttl)
            except NotFoundError:
                return 0
            except OwnerGoneError:  # a message, or the thread, went while it was embedded
                retry.after_conflict()

    def _add(self, track: str | None, roles: Collection[str], ttl: Ttl) -> int:
        name = self._collection.name
        cursor = self._cursors.get_many([name], skip_damaged=True).get(name, Row(None))
        asked, old = [track, sorted(roles)], cursor.value
        # The cursor is derived data, and holds only while the rows that it sums up are there.
        if old and old["row"] not in self._rows.names(old["row"]):
            old = None
        since = old["position"] if old and old["asked"] == asked else None
        began = max(self._rows.host.now(), self._redacted_at)
        news = read_news(self._rows.host, self._thread, track, roles, since)
        if old and not news.is_whole:
            if not news.said:
                return 0
            self._salt, seen, batches = old["salt"], old["departed"], None
            left = set[str]()
        else:
            old_names = [] if old else self._linked_names()
            if not (news.said or old_names):
                return 0
            seen, batches = self._read_seen(news.said)
            seen |= self._rename(old_names, seen, news.said)
            # These memories went with their messages, and are added again if those come back.
            live = {said.id for said in news.said}
            left = {id for id, content in seen.items() if content == _TIED and id not in live}

        ids = _matched(news.said, seen)
        if batches is not None and not seen.keys() >= set(ids):
            ids = _matched(news.said, seen | self._as_stored(seen.keys() - set(ids)))
        left -= set(ids)
        if left:  # another call may have added one since the messages were read
            left -= self._as_stored(left).keys()
        seen = {id: content for id, content in seen.items() if id not in left}
        keys = [old["last"] if old and batches is None else "", *map(self._key, ids)]
        new = {at: said for at, said in enumerate(news.said) if ids[at] not in seen}
        drafts = []
        for at, (id, role, text, owner) in new.items():
            value = {"thread_id": self._thread_id, "role": role, "text": text}
            draft = self._collection.draft(keys[at + 1], value, "value", text, ttl, self._thread_id)
            draft.record["previous"], draft.record["message"] = keys[at], id
            drafts.append(draft._replace(owner=owner))
        self._collection.store(drafts)
        # A memory that goes with its message is refused if that has been redacted. Others are not.
        if untied := [draft for draft in drafts if draft.owner == self._thread]:
            self._redacted_at = self._rows.host.redacted_at(self._thread_id)
            if self._redacted_at > began:
                self._collection.delete(
                    [self._collection.row_name(d.record["key"]) for d in untied]
                )
                return self._add(track, roles, ttl)
        added = {
            s.id: _TIED if s.owner.message_id else _content(s.role, s.text) for s in new.values()
        }
        if batches is None:
            row = self._write_batch(added)
        else:
            row = self._merge(seen | added, left, batches)

        live = set(ids)
        departed = [pair for pair in seen.items() if pair[0] not in live][-_MOST_DEPARTED:]
        place = {"asked": asked, "position": news.position, "row": row, "last": keys[-1]}
        place |= {"salt": self._salt, "departed": dict(departed)}
        try:
            self._cursors.put_row(name, Row(place, self._thread), cursor.version or None)
        except (ConflictError, CorruptDataError) as error:
            if isinstance(error, ConflictError) and not is_lost_race(error):
                raise
            self._cursors.delete(name)  # another call got in between, so trust neither
        return len(new)

    def _as_stored(self, ids: Collection[str]) -> _Seen:
        """Return what these memories hold now. A redaction changes them and their messages."""
        names = {self._collection.row_name(self._key(id)): id for id in sorted(ids)}
        rows = self._rows.get_many(names, skip_damaged=True)
        return {names[name]: self._content_of(row) for name, row in rows.items()}

    def _key(self, id: str) -> str:
        return self._start + self._salted(id)

    def _salted(self, text: str) -> str:
        return hashlib.blake2b(text.encode(), digest_size=16, key=self._salt).hexdigest()

    def _read_seen(self, said: list[Said]) -> tuple[_Seen, list[str]]:
        """All that was added, and the names of the small rows. It makes the salt if it must."""

        def with_salt(row: dict[str, Any] | None) -> dict[str, Any]:
            return {"salt": os.urandom(32), "seen": {}} | (row or {})

        # These first, since one that has gone meanwhile is in the main row by then.
        names = list(self._rows.names(f"{self._row}:"))
        batches = self._rows.get_many(names, skip_damaged=True).values()
        try:
            main = self._rows.modify(self._row, with_salt, lambda: self._thread)
        except CorruptDataError:
            self._rows.delete_many([self._row])
            main = self._rows.modify(self._row, with_salt, lambda: self._thread)
        self._salt, seen = main["salt"], dict(main["seen"])
        for batch in batches:
            seen |= batch.value["seen"]
        # Before there was a salt, an id came from the content and how often it had been said.
        times, unsalted = Counter[tuple[str, str]](), set(main.get("ids", ()))
        for _, role, text, _ in said if unsalted else ():
            times[role, text] += 1
            if (id := digest(f"{times[role, text]} {role} {text}")) in unsalted:
                seen[id] = _content(role, text)
        return seen, names

    def _write_batch(self, added: _Seen) -> str:
        name = f"{self._row}:{self._salted(' '.join(added))}"
        self._rows.put_row(name, Row({"seen": added}, self._thread))
        return name

    def _merge(self, seen: _Seen, left: set[str], batches: list[str]) -> str:
        def merged(row: dict[str, Any] | None) -> dict[str, Any] | None:
            return row and row | {
                "seen": {id: c for id, c in (row["seen"] | seen).items() if id not in left}
            }

        self._rows.modify(self._row, merged, lambda: self._thread)
        self._rows.delete_many(batches)
        return self._row

    def _linked_names(self) -> list[str]:
        start = self._collection.start + short_prefix(self._start)
        return sorted(n for n in self._rows.owned_by(self._thread_id) if n.startswith(start))

    def _rename(self, names: list[str], seen: _Seen, said: list[Said]) -> _Seen:
        """Give their keys to memories that have no salt, or another store's. Return their ids."""
        expected = {self._collection.row_name(self._key(id)) for id in seen}
        names = [name for name in names if name not in expected]
        rows = self._rows.get_many(names, skip_damaged=True)
        ids = {name: id for name, row in rows.items() if (id := self._message_id(row))}
        keys = {rows[name].value["key"]: self._key(id) for name, id in ids.items()}
        renamed = {id: self._content_of(rows[name]) for name, id in ids.items()}
        owners = dict(zip(_matched(said, seen | renamed), (s.owner for s in said), strict=True))
        start = self._collection.start + self._start
        gone = [n for n in names if n not in rows and _UNSALTED.fullmatch(n.removeprefix(start))]
        for page in pages(ids):
            moved = {}
            for name in page:
                old = rows[name].value
                if (key := keys[old["key"]]) != old["key"]:
                    previous = keys.get(old["previous"], old["previous"])
                    fields = {"key": key, "previous": previous, "message": ids[name]}
                    owner = owners.get(ids[name], self._thread)
                    moved[self._collection.row_name(key)] = Row(
                        old | fields, owner, rows[name].expires
                    )
                    gone.append(name)
            self._collection.add_rows(moved)
        if gone:
            self._collection.delete(gone)
        return renamed

    def _message_id(self, row: Row) -> str | None:
        end: str = row.value["key"].removeprefix(self._start)
        if row.value["thread_id"] != self._thread_id:
            return None
        return row.value.get("message") or (end if _UNSALTED.fullmatch(end) else None)

    def _content_of(self, row: Row) -> str:
        value = self._rows.decode(row.value["key"], row.value["value"], raw=True)
        return _content(value.get("role"), value.get("text")) if isinstance(value, dict) else ""


def _content(role: object, text: object) -> str:
    return digest(f"{role} {text}")


def _matched(said: list[Said], seen: Mapping[str, str]) -> list[str]:
    """The id that each message was added under, or else its own.

    Not every framework's ids are steady, so a message may stand for an equal one that has gone.
    """
    live, departed = {each.id for each in said}, defaultdict[str, list[str]](list)
    for id, content in reversed(list(seen.items())):
        if id not in live:
            departed[content].append(id)

    def id_of(each: Said) -> str:
        equal = None if each.id in seen else departed.get(_content(each.role, each.text))
        return equal.pop() if equal else each.id

    return list(map(id_of, said))
