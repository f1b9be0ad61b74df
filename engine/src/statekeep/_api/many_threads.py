"""Reading many threads in few requests, for an adapter's listings."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from statekeep._codec.shallow import plain_field
from statekeep._errors import ConfigError, CorruptDataError, EncodingError
from statekeep._states.log import StateLog
from statekeep._storage.bulk import slices
from statekeep._storage.namespace import Namespace, names_in
from statekeep._storage.rows import open_row
from statekeep._storage.spaces import STATES, THREADS
from statekeep._storage.thread_info import check_info
from statekeep_core import Item, scan_all

_UNREADABLE = (ConfigError, CorruptDataError, EncodingError)
# Infos are small, so a request takes many.
_PAGE = 1000
# Roughly what a cached field takes in memory, beside its own bytes.
_OVERHEAD = 600


def metadata_by_thread(
    namespace: Namespace, field: str, thread_ids: Iterable[str] | None
) -> dict[str, Any]:
    """Each call reads every info, but decodes only those that have changed since the last."""
    states, infos = namespace.prefix(STATES), namespace.prefix(THREADS)
    if thread_ids is None:
        with_state = scan_all(namespace.engine.logs, states, page=4 * _PAGE)
        keys = (infos + key.removeprefix(states) for key in with_state)
    else:
        keys = (namespace.key(THREADS, name) for name in thread_ids)
    cache, place = namespace.engine.cache.get(), (__name__, infos, field)
    # By an info's key: its version, its thread's id and the field.
    old: dict[str, tuple[str | None, str, Any]] = cache.get(place) or {}
    known, size = {}, 0

    def pick(info: Any) -> Any:
        return check_info(info)["metadata"].get(field)

    def decoded(key: str, item: Item | None) -> Any:
        try:
            return plain_field(row.data, pick) if (row := open_row(key, item)) else None
        except _UNREADABLE:
            return None

    while page := list(islice(keys, _PAGE)):
        for key, item in zip(page, _readable(namespace, page), strict=True):
            version = item.version if item else None
            if (entry := old.get(key)) and entry[0] == version:
                known[key] = entry
            else:
                for name in names_in([key]):
                    known[key] = version, name, decoded(key, item)
            size += _OVERHEAD + (len(item.data) if item else 0)
    if thread_ids is None:
        cache.put(place, known, size)
    return {name: value for _, name, value in known.values()}


def latest_states(namespace: Namespace, thread_ids: Iterable[str]) -> dict[str, Any]:
    found = {}
    for name, records in slices(namespace, STATES, thread_ids):
        log = StateLog.of(namespace, name)
        with suppress(*_UNREADABLE):
            if (data := log.read_from(records, log.load_state, "", None)) is not None:
                found[name] = namespace.codec.decode(data, None, True)
    return found


def _readable(namespace: Namespace, keys: list[str]) -> list[Item | None]:
    """Return each key's item, or None if it is missing or unreadable."""
    try:
        return namespace.engine.store.get_many(keys)
    except _UNREADABLE:
        if not (half := len(keys) // 2):
            return [None]
        return _readable(namespace, keys[:half]) + _readable(namespace, keys[half:])
