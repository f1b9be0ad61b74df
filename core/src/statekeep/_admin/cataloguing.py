"""Work on the whole thread catalog: building it in an upgrade, checking it and sweeping it."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from statekeep._admin.inventory import LOG_CLASSES, Meter, Part, Progress, each_result
from statekeep._api.threads import thread_ids
from statekeep._errors import ConflictError, CorruptDataError, NewerDataError
from statekeep._records import Damage
from statekeep._runtime import clock
from statekeep._storage.cards import ENTRY, SECRET_KEY, Card, Cards, Entry, digest
from statekeep._storage.catalog import ThreadCard, Times, remove_parts
from statekeep._storage.engine import FORMAT_TRUSTED_SECONDS, UPGRADING
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import CARDS, LOGS, RECENT, THREADS
from statekeep._storage.thread_info import check_info
from statekeep.backend import ANY, scan_all

_BATCH = 500


def upgrade(root: Namespace, progress: Progress | None) -> int:
    engine, marker = root.engine, root.engine.marker
    marker.refresh()
    if marker.format >= 2 and not marker.details.get(UPGRADING):
        return 0
    marker.update(**{UPGRADING: True})
    # After this, every worker has seen the new format, or will when its write has landed.
    time.sleep(FORMAT_TRUSTED_SECONDS)
    engine.store.upgrade()
    engine.logs.upgrade()

    def enter(part: Part) -> bool:
        return ThreadCard(part.namespace, part.name, stored_times(part)).settle() is not None

    results = Meter(progress, _threads(root)).count(each_result(enter, _threads(root)))
    count = sum(exists for _, exists in results)
    marker.update(**{UPGRADING: None})
    return count


def stored_times(thread: Part) -> Times:
    """As near as the thread's own records tell."""
    moments: list[int] = []
    for space in LOGS:
        log = LOG_CLASSES[space].of(thread.namespace, thread.name, cached=False)
        with suppress(CorruptDataError, NewerDataError):
            moments += log.read(log.times)
    if moments:
        return times_of(moments)
    with suppress(CorruptDataError, NewerDataError):
        if row := (rows := Rows(thread.namespace, THREADS)).get(thread.name):
            return info_times(rows.decode(thread.name, row, raw=True))
    return Times()


def listed_times(part: Part) -> Times | None:
    """The times on the card of the thread that `part` belongs to, if it has one."""
    if part.kind in (*LOGS, THREADS) and part.namespace.engine.marker.format >= 2:
        with suppress(CorruptDataError):
            card = Cards(part.namespace).get(digest(part.name))
            return card and Times(card.created, card.active)
    return None


def times_of(moments: list[int]) -> Times:
    if not moments:
        return Times()
    # A time that a caller chose may lie ahead, and would then hold the card there.
    latest = clock.now()
    return Times(*(max(1, min(pick(moments), latest)) for pick in (min, max)))


def info_times(info: object) -> Times:
    with suppress(AttributeError, ValueError):
        return Times(max(1, clock.from_datetime(check_info(info)["updated_at"], "updated_at")))
    return Times()


def verify(top: Namespace, repair: bool) -> list[Damage]:
    """Find threads that the catalog hides or shows wrongly, and cards that are damaged."""
    if not top.engine.has_catalog():
        return []
    found = []
    try:
        Cards(top).owner_digest("anyone", create=False)
    except CorruptDataError as error:
        found.append(_catalog_damage(top, top, error, repair))
        if not repair:
            return found
        top.engine.store.delete(SECRET_KEY, ANY)
    for part, problem in each_result(_problem, _threads(top)):
        if problem:
            if repair:
                _rebuild(part)
            found.append(part.damage(problem).model_copy(update={"repaired": repair}))
    named = {(damage.namespace, digest(damage.name)) for damage in found}
    for namespace in top.walk():
        path, cards = namespace.path[len(top.path) :], Cards(namespace)
        for thread, card in _cards(cards, cards.threads()):
            if isinstance(card, CorruptDataError) and (path, thread) not in named:
                found.append(_catalog_damage(top, namespace, f"A card is damaged: {card}.", repair))
                if repair:
                    top.engine.store.delete(cards.key(thread), ANY)
            elif isinstance(card, Card) and _is_phantom(namespace, card):
                part = Part(namespace, path, THREADS, card.thread_id)
                problem = f"The catalog lists the thread {card.thread_id!r}, which is gone."
                found.append(part.damage(problem).model_copy(update={"repaired": repair}))
                if repair:
                    _rebuild(part)
    return found


def sweep(namespace: Namespace) -> None:
    """Settle the cards that dead writers left unsettled, and remove the entries that they left."""
    if not namespace.engine.keeps_catalog():
        return
    cards = Cards(namespace)
    for _, card in _cards(cards, cards.threads()):
        if isinstance(card, Card) and not card.is_settled:
            ThreadCard(namespace, card.thread_id).settle()
    entries = cards.entries()
    while batch := list(islice(entries, _BATCH)):
        cards_of(namespace, batch)


def cards_of(namespace: Namespace, entries: list[Entry], *, tidy: bool = True) -> list[Card]:
    """The cards that have these entries. With `tidy`, entries that no card has are removed."""
    cards, live = Cards(namespace), []
    stale: list[str] = []
    names: defaultdict[str, set[str]] = defaultdict(set)
    for entry in entries:
        names[entry.thread].add(entry.name)
    for thread, card in _cards(cards, iter(names)):
        if isinstance(card, Exception):
            continue
        if card and not names[thread].isdisjoint(card.entries):
            live.append(card)
        if tidy and (unused := names[thread].difference(card.entries if card else ())):
            with suppress(ConflictError):
                if card:
                    # Whoever put these may be about to name them. Make that write fail.
                    cards.put(card)
                stale += unused
    if stale:
        namespace.engine.store.discard(cards.entry_keys(stale))
    return live


def erase(namespace: Namespace) -> None:
    """Remove a namespace's threads one by one, so that a crash leaves the catalog true."""
    if not namespace.engine.keeps_catalog():
        return
    cards, store = Cards(namespace), namespace.engine.store

    def remove(found: tuple[str, Card | Exception | None]) -> None:
        thread, card = found
        if isinstance(card, Card):
            remove_parts(namespace, card.thread_id, (*LOGS, THREADS))
        elif card:
            store.delete(cards.key(thread), ANY)

    for _ in each_result(remove, _cards(cards, cards.threads())):
        pass
    entries = scan_all(store, namespace.prefix(RECENT))
    while batch := list(islice(entries, _BATCH)):
        cards_of(namespace, [Entry(key.partition("/")[2]) for key in batch])


def is_empty(namespace: Namespace) -> bool:
    engine = namespace.engine
    return not engine.keeps_catalog() or not engine.store.scan(namespace.prefix(CARDS), "", 1)


def _threads(top: Namespace) -> Iterator[Part]:
    for namespace in top.walk():
        for name in thread_ids(namespace, "", None, 1000):
            yield Part(namespace, namespace.path[len(top.path) :], THREADS, name)


def _cards(cards: Cards, threads: Iterator[str]) -> Iterator[tuple[str, Card | Exception | None]]:
    """Each digest with its card, or with the reason why that cannot be read."""
    while batch := list(islice(threads, _BATCH)):
        try:
            found = cards.get_many(batch)
        except (CorruptDataError, NewerDataError) as error:
            if len(batch) == 1:
                yield batch[0], error
                continue
            for thread in batch:
                yield from _cards(cards, iter([thread]))
        else:
            yield from zip(batch, found, strict=True)


def _problem(thread: Part) -> str | None:
    cards, name = Cards(thread.namespace), digest(thread.name)
    subject = f"The catalog's card of thread {thread.name!r}"
    checker = ThreadCard(thread.namespace, thread.name)
    try:
        card = cards.get(name)
        true = checker.truth(card or Card(thread.name, 0))
        if true is None or (card and (not card.is_settled or _is_whole(thread, card, true))):
            return None
        # A card that a writer has changed meanwhile was not wrong.
        if cards.get(name) != card:
            return None
    except CorruptDataError as error:
        return f"{subject} is damaged: {str(error).rstrip('.')}."
    except NewerDataError:
        return None
    return f"{subject} is {'wrong or has lost its place' if card else 'missing'}."


def _is_whole(thread: Part, card: Card, true: Card) -> bool:
    cards = Cards(thread.namespace)
    # Info that cannot be read is reported as such.
    if (true != card and true.info is not None) or cards.entry_starts(card) != [
        name[:78] for name in card.entries
    ]:
        return False
    entries = thread.namespace.engine.store.get_many(cards.entry_keys(card.entries))
    return all(entry and entry.data == ENTRY for entry in entries)


def _is_phantom(namespace: Namespace, card: Card) -> bool:
    if not card.is_settled or ThreadCard(namespace, card.thread_id).truth(card):
        return False
    return Cards(namespace).get(digest(card.thread_id)) == card


def _rebuild(thread: Part) -> None:
    has_card = ThreadCard(thread.namespace, thread.name).read() is not None
    times = Times() if has_card else stored_times(thread)
    ThreadCard(thread.namespace, thread.name, times).settle(renew=True)


def _catalog_damage(
    top: Namespace, namespace: Namespace, problem: object, repaired: bool
) -> Damage:
    path = namespace.path[len(top.path) :]
    return Damage(kind=THREADS, namespace=path, name="", problem=str(problem), repaired=repaired)
