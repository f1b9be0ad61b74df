"""When a thread was made and last written to, for a card that is built or copied."""

from contextlib import suppress

from statekeep._admin.inventory import Part
from statekeep._api.upgrade import times_of
from statekeep._errors import CorruptDataError, NewerDataError
from statekeep._storage.cards import Cards, digest
from statekeep._storage.catalog import Times
from statekeep._storage.spaces import LOGS, THREADS

__all__ = ["listed_times", "times_of"]


def listed_times(part: Part) -> Times | None:
    """The times on the card of the thread that `part` belongs to, if it has one."""
    if part.kind in (*LOGS, THREADS):
        with suppress(CorruptDataError, NewerDataError):
            card = Cards(part.namespace).get(digest(part.name))
            return Times(card.created, card.active) if card and not card.is_vacant else None
    return None
