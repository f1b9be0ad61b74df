"""When a thread was made and last written to, for a card that is built or copied."""

from contextlib import suppress

from statekeep._admin.inventory import LOG_CLASSES, Part
from statekeep._errors import CorruptDataError, NewerDataError
from statekeep._runtime import clock
from statekeep._storage.cards import Cards, digest
from statekeep._storage.catalog import Times, info_times
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import LOGS, THREADS
from statekeep._storage.thread_info import check_info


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
            return info_times(check_info(rows.decode(thread.name, row, raw=True))["updated_at"])
    return Times()


def listed_times(part: Part) -> Times | None:
    """The times on the card of the thread that `part` belongs to, if it has one."""
    if part.kind in (*LOGS, THREADS) and part.namespace.engine.marker.format >= 2:
        with suppress(CorruptDataError, NewerDataError):
            card = Cards(part.namespace).get(digest(part.name))
            return Times(card.created, card.active) if card and not card.is_vacant else None
    return None


def times_of(moments: list[int]) -> Times:
    if not moments:
        return Times()
    # A time that a caller chose may lie ahead, and would then hold the card there.
    latest = clock.now()
    return Times(*(max(1, min(pick(moments), latest)) for pick in (min, max)))
