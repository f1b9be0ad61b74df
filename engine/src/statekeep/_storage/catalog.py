"""Keeping one thread's card true, though no transaction covers both it and the thread.

A write that may make or remove the thread, or change its info, runs between `begin` and `end`.
`begin` puts a mark on the card, and a listing checks a marked card against the thread itself.
`end` takes off only its own mark. So a crash at any point, also beside another writer, neither
hides a thread nor shows one that is gone. Each change of a card is conditional, and whoever
loses a race reads the thread again.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple

from statekeep._errors import (
    BackendError,
    ConflictError,
    CorruptDataError,
    ErasedError,
    LockedError,
    NewerDataError,
    StaleError,
)
from statekeep._runtime import clock
from statekeep._storage import expiries, marks
from statekeep._storage.cards import REVOKED, Card, Cards, Lease, digest
from statekeep._storage.guards import UNGUARDED, Guards
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import NEVER, Row, Rows
from statekeep._storage.spaces import LOGS, THREADS
from statekeep._storage.thread_info import owners_in
from statekeep._storage.thread_rows import remove_declared
from statekeep_core import ANY
from statekeep_core._retry import without_pauses

#: A card's time is at most this many microseconds behind its thread's last write.
GRAIN = 1_000_000
# Each move of a card writes it whole, so larger info is not copied into it.
_LARGEST_INFO = 4096


class Times(NamedTuple):
    """When a thread was made, and last written to. 0 says nothing about either."""

    created: int = 0
    active: int = 0

    @staticmethod
    def now() -> "Times":
        return Times(moment := clock.now(), moment)


#: For a write that is not activity.
NO_TIMES = Times()


def info_times(updated_at: object) -> Times:
    """What the time in a thread's info says of the thread."""
    if isinstance(updated_at, datetime) and updated_at.utcoffset() is not None:
        return Times(created=max(1, clock.from_datetime(updated_at, "updated_at")))
    return NO_TIMES


class ThreadCard:
    """One thread's card, for one write. `times` is what that write says of the thread.

    With `ends_lock`, a removal takes the thread's lock from its holder.
    """

    def __init__(
        self,
        namespace: Namespace,
        thread_id: str,
        times: Times = NO_TIMES,
        guards: Guards = UNGUARDED,
        *,
        ends_lock: bool = False,
    ) -> None:
        self._hold, self._erasure = guards.hold, guards.erasure
        self._ends_lock = ends_lock
        self._namespace = namespace
        self._engine = namespace.engine
        self._thread_id = thread_id
        self._times = times
        self._cards = Cards(namespace)
        self._digest = digest(thread_id)
        self._key = self._cards.key(self._digest)
        self._mark = ""
        self._is_removal = False
        self.was_damaged = self.is_marked = False
        # What `begin` stored, if the card was true until then.
        self._begun: Card | None = None

    def read(self) -> Card | None:
        """The card as it is stored now. A damaged one is removed, to be made again."""
        try:
            card = self._cards.get(self._digest)
        except CorruptDataError:
            self._engine.store.delete(self._key, ANY)
            self.was_damaged, card = True, None
        return self._remember(card)

    def cached(self) -> Card | None:
        """The card as this Keep last saw it."""
        card: Card | None = self._engine.cache.get().get(self._key)
        return card

    def put_lease(self, card: Card | None, lease: Lease | None) -> None:
        """Change only the lock on `card`. Raises `ConflictError` if the card has changed."""
        card = (card or Card(self._thread_id, 0))._replace(lease=lease)
        if card.is_vacant:
            self._delete(card)
        else:
            self._put(card)

    def touch(self, *, trust_cache: bool) -> int:
        """Before a write to a log that exists, move the card up. Return its `active`."""
        card = self.without_expiry((self.cached() if trust_cache else None) or self.read())
        retry = without_pauses()
        while card and not card.is_vacant and len(card.marks) == len(marks.live(card.marks)):
            if card.active + GRAIN > self._times.active:
                return card.active
            try:
                return self._put(self._with_times(card)).active
            except ConflictError:
                retry.after_conflict()
                card = self.without_expiry(self.read())
        self.settle()
        return self._times.active

    def begin(self, owners: Sequence[str] | None = None) -> None:
        """Before a write that may make a log, or one of the info, which then has `owners`."""
        # A lock that is still held shows that no erase has come to unlist the namespace.
        if not (hold := self._hold):
            self._namespace.before_create()
        card = self.cached()
        if hold and not hold.owns(card):
            card = self.read()
        for _ in without_pauses():
            if hold:
                hold.check(card)
            card = self.without_expiry(card)
            if card and card.marks and not self.truth(card):
                card = _vacated(card)
            with suppress(ConflictError):
                self._put_mark(card, marks.WRITE, owners or ())
                return
            card = self.read()

    def without_expiry(self, card: Card | None) -> Card | None:
        """Stop or finish each expiry that has marked `card`. Return the card as it is then."""
        if not (card and any(mark[0] == marks.EXPIRY for mark in card.marks)):
            return card
        card = self.read()  # a mark that has been taken off may name a thread that is gone
        for mark in card.marks if card else ():
            if mark[0] == marks.EXPIRY:
                expiries.stop_or_finish(self._namespace, self._thread_id, mark)
                expiry = ThreadCard(self._namespace, self._thread_id)
                expiry._mark = mark
                expiry.settle(has_written=True)
        return self.read()

    def begin_removal(self) -> bool:
        """Before a write that may remove the thread. False if there is no such thread."""
        for _ in without_pauses():
            if not (card := self.read()) and not self.truth(self._with_times(None)):
                return False
            if self._try_removal_mark(card, marks.REMOVAL):
                break
        return True

    def begin_expiry(self, card: Card, mark: str) -> bool:
        """Before removing the thread as idle. False if `card` has changed since it was read.

        It ends a lock that has run out, but not one that is taken later.
        """
        self._mark = mark
        return self._try_removal_mark(card._replace(lease=card.lease and REVOKED), marks.EXPIRY)

    def end(self, *, exists: bool | None = None, info: bytes | None = None) -> None:
        """After that write. What the caller knows of its outcome spares reading the thread."""
        if (card := self._begun) and exists is not None:
            with suppress(ConflictError):
                if not exists:
                    self._remove(card)
                    return
                card = card if info is None else _with_info(card, info)
                self._put(card._replace(marks=[]), may_fail=True)
                return
        self.settle(has_written=True)

    def landed(self, key: str, undo: Callable[[], object], *, info: bytes | None = None) -> None:
        """`end`, after a write to `key` that leaves the thread in being.

        No version can fence a write that makes its key. So the guards are asked once more, and if
        they refuse, `undo` is called. It raises `StaleError` if the key has changed since.
        """
        try:
            try:
                self._confirm(key, info)
            except (ErasedError, LockedError):
                try:
                    undo()
                except StaleError:
                    return  # it landed in time, and a later run or an erase has dealt with it
                finally:
                    self.settle(has_written=True)
                raise
        except BackendError as error:
            error.outcome_unknown = True  # it has landed, so it must not be blindly repeated
            raise

    def put_info(self, data: bytes, row: Row | None) -> str:
        """Write the thread's info over `row`, or raise `StaleError`. Return its version."""
        key = self._namespace.key(THREADS, self._thread_id)
        if self._hold:
            self._hold.check_open()
        if row:
            self._erasure = None  # the row's version shows that it has not been erased
        elif self._erasure:
            self._erasure._before_create()
        self.begin(owners_in(data))
        try:
            version = Rows(self._namespace, THREADS).replace(self._thread_id, row, data, NEVER)
        except StaleError:
            self.end()
            raise
        self.landed(key, partial(self._undo_info, key, version, is_new=not row), info=data)
        return version

    def settle(
        self, *, has_written: bool = False, renew: bool = False, erase: bool = False
    ) -> Card | None:
        """Make the card agree with the thread, and return it if the thread exists.

        `renew` stores its entries again. With `erase`, the card of a thread that is gone is
        removed even if a writer has marked it.
        """
        retry, card = without_pauses(), self.read()
        while True:
            try:
                for mark in card.marks if card else ():
                    if mark[0] == marks.EXPIRY and not marks.live([mark]):
                        expiries.stop_or_finish(self._namespace, self._thread_id, mark)
                true = self.truth(self._with_times(card))
                if card is None or (true and card.is_vacant):
                    if true is None:
                        return None
                    # Marked and then checked again, since a removal may be finishing meanwhile.
                    card = self._put_mark(true, marks.WRITE)
                    continue
                others = marks.live(mark for mark in card.marks if mark != self._mark)
                if true is None and (erase or not marks.has(others, marks.WRITE)):
                    # An expiry that has died leaves only this record to lead to the thread's rows.
                    if marks.has(others, marks.EXPIRY):
                        remove_declared(self._namespace, self._thread_id)
                    self._remove(card)
                    return None
                new = (true or _vacated(card))._replace(marks=others)
                if others:
                    new = _with_owners(new, card.owners)
                renew |= bool(card.marks) and self._mark not in card.marks
                # After a write it is stored even if it is the same, so that whoever read the
                # thread before that write has to read it again.
                if has_written or renew or new != card:
                    may_fail = has_written and (self._mark in card.marks or self._is_removal)
                    new = self._put(new, renew_entries=renew, may_fail=may_fail)
                return new if true else None
            except ConflictError:
                retry.after_conflict()
                card = self.read()

    def truth(self, card: Card) -> Card | None:
        """`card`, with what the thread holds now. None if there is no such thread."""
        try:
            row = Rows(self._namespace, THREADS).get(self._thread_id)
            card = _with_info(card, row.data if row else b"")
        except (CorruptDataError, NewerDataError):
            card = card._replace(info=None)
        return card if card.info != b"" or any(map(self._has_log, LOGS)) else None

    def _confirm(self, key: str, info: bytes | None) -> None:
        if self._erasure:
            self._erasure._before_create(key)
        if not self._hold:
            self._namespace.after_create()
        self.end(exists=True, info=info)
        # `end` has just stored or read the card.
        if self._hold and not self._hold.owns(self.cached()):
            self._hold.check(self.read())

    def _with_times(self, card: Card | None) -> Card:
        card, times = card or Card(self._thread_id, 0), self._times
        created = card.created or clock.now()
        created = min(created, times.created or created)
        return card._replace(created=created, active=max(card.active, times.active))

    def _has_log(self, space: str) -> bool:
        try:
            key = self._namespace.key(space, self._thread_id)
            return self._engine.logs.read(key, 0, 0) is not None
        except (CorruptDataError, NewerDataError):
            return True

    def _put_mark(self, card: Card | None, kind: str, owners: Sequence[str] = ()) -> Card:
        self._mark = self._mark or marks.new(kind)
        card = _with_owners(self._with_times(card), owners)
        others = marks.live(mark for mark in card.marks if mark != self._mark)
        # A marked card may lack its entries, if the writer that made it has died.
        stored = self._put(
            card._replace(marks=[*others, self._mark]), renew_entries=bool(card.marks)
        )
        self.is_marked = True
        self._begun = None if card.marks or self.was_damaged else stored
        return stored

    def _try_removal_mark(self, card: Card | None, kind: str) -> bool:
        self._is_removal = True
        if card and card.lease and self._ends_lock:
            card = card._replace(lease=REVOKED)
        try:
            self._put_mark(card, kind)
        except ConflictError:
            return False
        except BackendError:
            pass  # a full disk or server must still be able to delete
        return True

    def _put(self, card: Card, *, renew_entries: bool = False, may_fail: bool = False) -> Card:
        """`may_fail` is for after a write, whose mark keeps the listing true without this."""
        try:
            card = self._cards.put(card, renew_entries=renew_entries)
        except BackendError as error:
            self._remember(None)
            if may_fail:
                return card
            if error.outcome_unknown and error.retryable:
                # Whether it landed or not, reading the card again shows what is left to do.
                raise ConflictError("The outcome of a card's write is unknown.") from error
            error.outcome_unknown = False  # this is about the catalog, not the caller's write
            raise
        self._remember(card)
        return card

    def _remove(self, card: Card) -> None:
        """The thread is gone."""
        self._delete(card._replace(lease=None) if self._ends_lock else card)

    def _delete(self, card: Card) -> None:
        if card.lease and card.lease.holder:
            vacant = Card(self._thread_id, 0, entries=card.entries, version=card.version)
            self._put(vacant._replace(lease=card.lease))
        else:
            self._remember(None)
            self._cards.delete(card)

    def _undo_info(self, key: str, version: str, *, is_new: bool) -> None:
        with suppress(ConflictError):
            if is_new and self._engine.store.delete(key, version):
                return
        raise StaleError

    def _remember(self, card: Card | None) -> Card | None:
        cache = self._engine.cache.get()
        if card is None:
            cache.drop(self._key)
        else:
            names = len(card.thread_id) + sum(map(len, card.owners))
            cache.put(self._key, card, 1200 + len(card.info or b"") + 4 * names)
        return card


def _with_info(card: Card, info: bytes) -> Card:
    copied = info if len(info) <= _LARGEST_INFO else None
    return card._replace(info=copied, owners=owners_in(info))


def _with_owners(card: Card, owners: Sequence[str]) -> Card:
    return card._replace(owners=sorted({*card.owners, *owners}))


def _vacated(card: Card) -> Card:
    """The card of a thread that is gone, as a new thread of the same id should find it."""
    return card._replace(created=clock.now(), active=0, info=b"")
