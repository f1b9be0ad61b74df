"""Keeping one thread's card true, though no transaction covers both it and the thread.

A write that may make or remove the thread, or change its info, runs between `begin` and `end`.
`begin` marks the card as unsettled, and a listing checks such a card against the thread itself.
So a crash at any point neither hides a thread nor shows one that is gone. Each change of a card
is conditional, and whoever loses a race reads the thread again.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from statekeep._errors import (
    BackendError,
    ConflictError,
    CorruptDataError,
    NewerDataError,
    StaleError,
)
from statekeep._runtime import clock
from statekeep._runtime.retry import Retry
from statekeep._storage.cards import Card, Cards, digest
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import NEVER, Row, Rows
from statekeep._storage.spaces import LOGS, THREADS
from statekeep._storage.thread_info import owners_in
from statekeep.backend import ANY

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


class ThreadCard:
    """One thread's card, for one write. `times` is what that write says of the thread."""

    def __init__(self, namespace: Namespace, thread_id: str, times: Times = NO_TIMES) -> None:
        self._namespace = namespace
        self._engine = namespace.engine
        self._thread_id = thread_id
        self._cards = Cards(namespace)
        self._digest = digest(thread_id)
        self._key = self._cards.key(self._digest)
        # What `begin` stored, if no other write was under way then.
        self._begun: Card | None = None
        self._times = times
        self.is_creating = False

    def read(self) -> Card | None:
        """The card as it is stored now. A damaged one is removed, to be made again."""
        try:
            card = self._cards.get(self._digest)
        except CorruptDataError:
            self._engine.store.delete(self._key, ANY)
            card = None
        return self._remember(card)

    def touch(self, *, trust_cache: bool) -> int:
        """Before a write to a log that exists, move the card up. Return its `active`."""
        card = (self._cached() if trust_cache else None) or self.read()
        retry = Retry()
        while card and card.active + GRAIN <= self._times.active:
            try:
                return self._put(self._with_times(card)).active
            except ConflictError:
                retry.after_conflict()
                card = self.read()
        if card is None:
            self.settle()
        return card.active if card else self._times.active

    def begin(self, owners: Sequence[str] = ()) -> None:
        """Before a write that may make the thread, or give it one of `owners`."""
        self.is_creating, card = True, self._cached()
        self._namespace.before_create()
        for _ in Retry() if self._engine.keeps_catalog() else ():
            new = self._with_times(card)
            with suppress(ConflictError):
                self._unsettle(new._replace(owners=list(dict.fromkeys([*new.owners, *owners]))))
                return
            card = self.read()

    def begin_removal(self, expected: Card | None = None) -> bool:
        """Before a write that may remove the thread. False if its card is not `expected`."""
        for _ in Retry() if self._engine.keeps_catalog() else ():
            if not (card := expected or self.read()):
                break
            try:
                self._unsettle(self._with_times(card))
            except ConflictError:
                if not expected:
                    continue
                return False
            except BackendError:
                pass  # a full disk or server must still be able to delete
            break
        return True

    def end(self, *, exists: bool | None = None, info: bytes | None = None) -> None:
        """After that write. What the caller knows of its outcome spares reading the thread."""
        if not self._engine.keeps_catalog():
            return
        if (card := self._begun) and exists is not None:
            with suppress(ConflictError):
                if exists:
                    card = card if info is None else _with_info(card, info)
                    self._put(card._replace(is_settled=True))
                else:
                    self._delete(card)
                return
        self.settle()

    def landed(self, *, info: bytes | None = None) -> None:
        """`end`, after a write that has made the thread or changed its info."""
        try:
            self._namespace.after_create()
            self.end(exists=True, info=info)
        except BackendError as error:
            error.outcome_unknown = True  # it has landed, so it must not be blindly repeated
            raise

    def put_info(self, data: bytes, row: Row | None) -> str:
        """Write the thread's info over `row`, or raise `StaleError`. Return its version."""
        self.begin(owners_in(data))
        try:
            version = Rows(self._namespace, THREADS).replace(self._thread_id, row, data, NEVER)
        except StaleError:
            self.end()
            raise
        self.landed(info=data)
        return version

    def settle(self, *, renew: bool = False) -> Card | None:
        """Make the card agree with the thread. `renew` also stores its entries again."""
        retry, card = Retry(), self.read()
        while True:
            try:
                true = self.truth(self._with_times(card))
                if true is None:
                    if card:
                        self._delete(card)
                    return None
                if card is None:
                    # Unsettled and then checked again, since a removal may be finishing meanwhile.
                    card = self._begun = self._put(true._replace(is_settled=False))
                    continue
                if true == card and not renew:
                    return card
                # Another's unsettled card may lack its entries, if that writer has died.
                is_anothers = not card.is_settled and card != self._begun
                return self._put(true, renew_entries=renew or is_anothers)
            except ConflictError:
                retry.after_conflict()
                card = self.read()

    def truth(self, card: Card) -> Card | None:
        """`card`, settled by what the thread holds now. None if there is no such thread."""
        try:
            row = Rows(self._namespace, THREADS).get(self._thread_id)
            card = _with_info(card, row.data if row else b"")
        except (CorruptDataError, NewerDataError):
            card = card._replace(info=None)
        if card.info != b"" or any(map(self._has_log, LOGS)):
            return card._replace(is_settled=True)
        return None

    def _with_times(self, card: Card | None) -> Card:
        card, times = card or Card(self._thread_id, clock.now()), self._times
        created = min(card.created, times.created or card.created)
        return card._replace(created=created, active=max(card.active, times.active))

    def _has_log(self, space: str) -> bool:
        try:
            key = self._namespace.key(space, self._thread_id)
            return self._engine.logs.read(key, 0, 0) is not None
        except (CorruptDataError, NewerDataError):
            return True

    def _unsettle(self, card: Card) -> None:
        is_alone = card.is_settled or card.version is None
        stored = self._put(card._replace(is_settled=False), renew_entries=not is_alone)
        self._begun = stored if is_alone else None

    def _put(self, card: Card, *, renew_entries: bool = False) -> Card:
        try:
            card = self._cards.put(card, renew_entries=renew_entries)
        except BackendError as error:
            error.outcome_unknown = False  # this is about the catalog, not the caller's write
            raise
        self._remember(card)
        return card

    def _delete(self, card: Card) -> None:
        self._remember(None)
        self._cards.delete(card)

    def _cached(self) -> Card | None:
        card: Card | None = self._engine.cache.get().get(self._key)
        return card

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


def remove_parts(
    namespace: Namespace, thread_id: str, spaces: Sequence[str], times: Times = NO_TIMES
) -> None:
    """Delete a thread's logs or info without reading them, which also works on damage."""
    card = ThreadCard(namespace, thread_id, times)
    card.begin_removal()
    for space in spaces:
        namespace.remove(space, thread_id)
    card.end(exists=False if {*LOGS, THREADS} <= {*spaces} else None)
