"""Checking the thread catalog against the threads, and rebuilding what is wrong in it."""

from functools import partial

from statekeep._admin.inventory import Part, all_threads, each_result
from statekeep._api.upgrade import stored_times
from statekeep._errors import CorruptDataError, NewerDataError
from statekeep._records import Damage
from statekeep._storage.cards import ENTRY, Card, Cards, digest
from statekeep._storage.catalog import ThreadCard, Times
from statekeep._storage.namespace import Namespace
from statekeep._storage.secret import SECRET_KEY
from statekeep._storage.spaces import THREADS
from statekeep_core import ANY


def verify(top: Namespace, repair: bool) -> list[Damage]:
    """Find threads that the catalog hides or shows wrongly, and cards that are damaged."""
    top.engine.marker.refresh()
    if top.engine.marker.is_upgrading:
        return []
    found = []
    try:
        Cards(top).owner_digest("anyone", create=False)
    except CorruptDataError as error:
        # A new secret moves every namespace's entries.
        if top.path or not repair:
            return [_catalog_damage(top, top, f"{error} Repair the whole store.", False)]
        found.append(_catalog_damage(top, top, error, True))
        top.engine.store.delete(SECRET_KEY, ANY)
    for part, problem in each_result(_problem, all_threads(top)):
        if problem:
            if repair:
                _rebuild(part)
            found.append(part.damage(problem).model_copy(update={"repaired": repair}))
    named = {(damage.namespace, digest(damage.name)) for damage in found}
    for namespace in top.walk():
        path, cards = namespace.path[len(top.path) :], Cards(namespace)
        for (thread, card), is_phantom in each_result(partial(_is_phantom, namespace), cards.all()):
            if isinstance(card, CorruptDataError) and (path, thread) not in named:
                found.append(_catalog_damage(top, namespace, f"A card is damaged: {card}.", repair))
                if repair:
                    top.engine.store.delete(cards.key(thread), ANY)
            elif isinstance(card, Card) and is_phantom:
                part = Part(namespace, path, THREADS, card.thread_id)
                problem = f"The catalog lists the thread {card.thread_id!r}, which is gone."
                found.append(part.damage(problem).model_copy(update={"repaired": repair}))
                if repair:
                    _rebuild(part)
    return found


def _problem(thread: Part) -> str | None:
    cards, name = Cards(thread.namespace), digest(thread.name)
    subject = f"The catalog's card of thread {thread.name!r}"
    checker = ThreadCard(thread.namespace, thread.name)
    try:
        card = cards.get(name)
        true = checker.truth(card or Card(thread.name, 0))
        if true is None or (card and (card.marks or _is_whole(thread, card, true))):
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
    if card.is_vacant:
        return False
    cards = Cards(thread.namespace)
    # Info that cannot be read is reported as such.
    if (true != card and true.info is not None) or cards.entry_starts(card, create=False) != [
        name[:78] for name in card.entries
    ]:
        return False
    entries = thread.namespace.engine.store.get_many(cards.entry_keys(card.entries))
    return all(entry and entry.data == ENTRY for entry in entries)


def _is_phantom(namespace: Namespace, stored: tuple[str, Card | Exception | None]) -> bool:
    thread, card = stored
    if not isinstance(card, Card) or card.marks or card.is_vacant:
        return False
    is_gone = not ThreadCard(namespace, card.thread_id).truth(card)
    return is_gone and Cards(namespace).get(thread) == card


def _rebuild(thread: Part) -> None:
    has_card = ThreadCard(thread.namespace, thread.name).read() is not None
    times = Times() if has_card else stored_times(thread.namespace, thread.name)
    ThreadCard(thread.namespace, thread.name, times).settle(renew=True)


def _catalog_damage(
    top: Namespace, namespace: Namespace, problem: object, repaired: bool
) -> Damage:
    path = namespace.path[len(top.path) :]
    return Damage(kind=THREADS, namespace=path, name="", problem=str(problem), repaired=repaired)
