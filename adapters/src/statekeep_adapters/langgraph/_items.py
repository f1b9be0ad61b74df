"""An item of LangGraph's store, as one key of the Keep's Store."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from langgraph.store.base import PutOp

from statekeep import Entry, Lenient, Store
from statekeep_adapters._reading import UNREADABLE, report
from statekeep_adapters.langgraph._values import storable

# Keys longer than this end in a digest, to stay within statekeep's 400 bytes.
_READABLE_BYTES = 320

Record = dict[str, Any]


def path_of(namespace: Sequence[str]) -> str:
    return "langgraph/" + "".join(f"{label}." for label in namespace)


def key_of(namespace: Sequence[str], key: str) -> str:
    # A label is never empty and has no period, so the first two periods end the namespace.
    return shortened(f"{path_of(namespace)}.{key}")


def shortened(whole: str) -> str:
    if (start := readable(whole)) == whole:
        return whole
    # Padded, so that no short key can equal it.
    padding = "#" * (_READABLE_BYTES - len(utf8(start)))
    return start + padding + hashlib.sha256(utf8(whole)).hexdigest()


def readable(text: str) -> str:
    text = text[:_READABLE_BYTES]
    while len(utf8(text)) > _READABLE_BYTES:
        text = text[:-1]
    return text


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def lifetime(record: Record) -> timedelta | None:
    return None if record["ttl"] is None else timedelta(minutes=record["ttl"])


def new_record(op: PutOp, created: datetime, updated: datetime) -> Record:
    return {
        "namespace": list(op.namespace),
        "key": op.key,
        "value": dict(op.value or {}),
        "created_at": created,
        "updated_at": updated,
        "ttl": op.ttl,
    }


def as_stored(record: Record) -> Lenient:
    return storable(record, "value", ["value"])


def created_at(record: Record) -> datetime:
    # The first release stored only `updated_at`.
    created: datetime = record.get("created_at") or record["updated_at"]
    return created


def item_fields(record: Record) -> dict[str, Any]:
    fields = {name: record[name] for name in ("namespace", "key", "value", "updated_at")}
    return {**fields, "created_at": created_at(record)}


def is_below(record: Record, prefix: Sequence[str]) -> bool:
    return bool(record["namespace"][: len(prefix)] == list(prefix))


def every_record(
    store: Store, prefix: Sequence[str], *, raw: bool = False
) -> Iterator[tuple[str, Record]]:
    """By key. Those that this program cannot read are left out, with a warning."""
    for key, entry in store.entries(readable(path_of(prefix)), raw=raw):
        if isinstance(entry, Entry):
            if is_below(entry.value, prefix):
                yield key, entry.value
        elif isinstance(entry, UNREADABLE):
            report(entry)
        else:
            raise entry


def records(store: Store, keys: Iterable[str], *, raw: bool = False) -> dict[str, Record | None]:
    """Those that exist. One that this program cannot read is None, with a warning."""
    wanted = list(dict.fromkeys(keys))
    try:
        return store.get_many(wanted, raw=raw)
    except UNREADABLE as error:
        if len(wanted) == 1:
            report(error)
            return {wanted[0]: None}
    return {
        key: record for name in wanted for key, record in records(store, [name], raw=raw).items()
    }
