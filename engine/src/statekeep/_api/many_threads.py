"""Reading many threads in few requests, for an adapter's listings."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from statekeep._errors import ConfigError, CorruptDataError, EncodingError
from statekeep._states.log import StateLog
from statekeep._storage.bulk import slices
from statekeep._storage.namespace import Namespace, names_in
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import STATES, THREADS
from statekeep._storage.thread_info import check_info
from statekeep_core import Item, scan_all

_UNREADABLE = (ConfigError, CorruptDataError, EncodingError)
# Infos are small, so a request takes many.
_PAGE = 1000
# Roughly what a cached field takes in memory, beside its own bytes.
_OVERHEAD = 600


def metadata_by_thread(namespace: Namespace, field: str) -> dict[str, Any]:
    """Each call reads every info, but decodes only those that have changed since the last."""
    cache, place = namespace.engine.cache.get(), (__name__, namespace.prefix(THREADS), field)
    # By an info's key: its version, its thread's id and the field.
    old: dict[str, tuple[str, str, Any]] = cache.get(place) or {}
    known, changed, size = {}, [], 0
    for key, item in _infos(namespace):
        if item and (entry := old.get(key)) and entry[0] == item.version:
            known[key] = entry
        else:
            changed.append(key)
        size += _OVERHEAD + len(item.data) if item else 0
    rows, names = Rows(namespace, THREADS), list(names_in(changed))
    for name, row in rows.each_or_error(names):
        if not isinstance(row, Exception):
            with suppress(*_UNREADABLE):
                value = check_info(rows.decode(name, row, raw=True))["metadata"].get(field)
                known[namespace.key(THREADS, name)] = row.version, name, value
    cache.put(place, known, size)
    return dict.fromkeys(names) | {name: value for _, name, value in known.values()}


def latest_states(namespace: Namespace, thread_ids: Iterable[str]) -> dict[str, Any]:
    found = {}
    for name, records in slices(namespace, STATES, thread_ids):
        log = StateLog.of(namespace, name)
        with suppress(*_UNREADABLE):
            if (data := log.read_from(records, log.load_state, "", None)) is not None:
                found[name] = namespace.codec.decode(data, None, True)
    return found


def _infos(namespace: Namespace) -> Iterator[tuple[str, Item | None]]:
    """Yield the info of each thread that has state, by key. It is None if missing or unreadable."""
    states, infos = namespace.prefix(STATES), namespace.prefix(THREADS)
    keys = scan_all(namespace.engine.logs, states, page=4 * _PAGE)
    while page := [infos + key.removeprefix(states) for key in islice(keys, _PAGE)]:
        items: list[Item | None] = [None] * len(page)
        with suppress(*_UNREADABLE):
            items = namespace.engine.store.get_many(page)
        yield from zip(page, items, strict=True)
