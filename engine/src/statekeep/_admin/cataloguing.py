"""Clearing the thread catalog: of what dead writers left, or of everything."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from statekeep._admin.inventory import each_result
from statekeep._errors import BackendError, ConflictError
from statekeep._storage.cards import BATCH, Card, Cards, Entry
from statekeep._storage.catalog import ThreadCard
from statekeep._storage.holds import hold_on
from statekeep._storage.namespace import Namespace
from statekeep._storage.removal import remove_with_lock
from statekeep._storage.spaces import CARDS
from statekeep_core import ANY


def sweep(namespace: Namespace) -> None:
    """Remove what dead writers left: marks, entries, and the locks of threads that never began."""
    cards = Cards(namespace)
    for _, card in cards.all():
        with suppress(BackendError, ConflictError):  # a full store must still be swept
            if isinstance(card, Card) and card.marks:
                ThreadCard(namespace, card.thread_id).settle()
            elif isinstance(card, Card) and card.is_vacant and not card.is_running:
                cards.delete(card)
    for _card in cards_of(namespace, cards.entries()):
        pass


def cards_of(
    namespace: Namespace, entries: Iterator[Entry], *, tidy: bool = True
) -> Iterator[Card]:
    """The cards that have these entries. With `tidy`, entries that no card has are removed."""
    cards = Cards(namespace)
    while batch := list(islice(entries, BATCH)):
        names: defaultdict[str, set[str]] = defaultdict(set)
        for entry in batch:
            names[entry.thread].add(entry.name)
        live: list[Card] = []
        stale: list[str] = []
        for thread, card in cards.each(names):
            if isinstance(card, Exception):
                continue
            if card and not names[thread].isdisjoint(card.entries):
                live.append(card)
            if tidy and (unused := names[thread].difference(card.entries if card else ())):
                with suppress(ConflictError, BackendError):
                    if card:
                        # Whoever put these may be about to name them. Make that write fail.
                        cards.put(card)
                    stale += unused
        if stale:
            namespace.engine.store.discard(cards.entry_keys(stale))
        yield from live


def erase_card(namespace: Namespace, thread_id: str) -> None:
    """Remove a deleted thread's card, which stays while a writer's mark is on it."""
    is_holder = hold_on(namespace, thread_id, only_in_context=True) is not None
    ThreadCard(namespace, thread_id, ends_lock=not is_holder).settle(erase=True)


def erase(namespace: Namespace) -> None:
    """Remove a namespace's threads one by one, so that a crash leaves the catalog true."""
    cards = Cards(namespace)

    def remove(found: tuple[str, Card | Exception | None]) -> None:
        thread, card = found
        if isinstance(card, Card):
            remove_with_lock(namespace, card.thread_id)
            if card.marks:
                ThreadCard(namespace, card.thread_id, ends_lock=True).settle(erase=True)
        elif card:
            namespace.engine.store.delete(cards.key(thread), ANY)

    for _ in each_result(remove, cards.all()):
        pass
    for _card in cards_of(namespace, cards.entries()):
        pass


def is_empty(namespace: Namespace) -> bool:
    return not namespace.engine.store.scan(namespace.prefix(CARDS), "", 1)
