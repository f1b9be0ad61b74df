"""`dump` and `restore`: everything in a namespace, as records that any backend can take.

A log travels whole, so that a thread is never seen half restored.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial, reduce
from typing import NamedTuple, cast

from ormsgpack import packb

from statekeep._admin import plugin_data
from statekeep._admin.inventory import LOG_CLASSES, Inventory, Part, Progress, survey
from statekeep._api.owner_checks import gone
from statekeep._api.upgrade import times_of
from statekeep._codec import PLAIN, UnreadableError
from statekeep._errors import (
    ConflictError,
    CorruptDataError,
    NewerDataError,
    StaleError,
    WrongTypeError,
)
from statekeep._records import Damage, DumpRecord, Status
from statekeep._runtime import clock
from statekeep._runtime.error_context import Naming
from statekeep._storage.cached_record import CachedRecord
from statekeep._storage.catalog import RecordUpdater, Times, info_times
from statekeep._storage.journal import Body
from statekeep._storage.lookups import Lookups
from statekeep._storage.namespace import Namespace
from statekeep._storage.row_ownership import portable, unwrap
from statekeep._storage.rows import NEVER, Rows
from statekeep._storage.shared_rows import ALIAS
from statekeep._storage.spaces import KEYS, LOGS, NAMESPACES, STATES, THREADS, Declared
from statekeep._storage.thread_info import OWNERS_FILLED_IN, check_info
from statekeep._storage.thread_records import ThreadRecord, ThreadRecords, digest
from statekeep_core import Retry
from statekeep_core._format import FORMAT


class Value(NamedTuple):
    data: bytes
    expires: int = NEVER

    @property
    def has_expired(self) -> bool:
        return self.expires != NEVER and self.expires <= clock.now()


Content = Value | list[Body]


def fetch(part: Part, *, even_if_orphaned: bool = False) -> tuple[Content | None, str | None]:
    """A part's content, or None if it has gone or expired, and its version."""
    if part.kind == NAMESPACES:
        return Value(b""), ""
    if part.is_log:
        return part.read(lambda log: (log.bodies() or None, log.journal.version))
    row = Rows(part.namespace, part.kind).stored(part.name)
    if row is None:
        return None, None
    data, is_live = row.data, row.is_live
    if part.declared:
        data, owner = portable(data), unwrap(part.kind, data)[0]
        is_live = is_live and (even_if_orphaned or not gone(part.namespace, [owner]))
        if is_live and part.declared.is_shared and not even_if_orphaned:
            is_held = plugin_data.is_held_for_good(part.namespace, part.kind, part.name)
            is_live = is_held and row.expires == NEVER
    return Value(data, row.expires) if is_live else None, row.version


def counterpart(top: Namespace, part: Part | DumpRecord) -> Part:
    """The same place as `part`, below `top`."""
    path = part.path if isinstance(part, Part) else part.namespace
    times, status = _listed(part) if isinstance(part, Part) else (part.times, part.status)
    declared = part.declared if isinstance(part, Part) else _declared(part)
    namespace = reduce(Namespace.child, path, top)
    return Part(
        namespace, path, part.kind, part.name, times=times, status=status, declared=declared
    )


def put(part: Part, content: Content, overwrite: bool) -> bool:
    """Store a part's content, and say whether that took a write.

    Other data is a `ConflictError`.
    """
    if part.declared:
        part.namespace.engine.declare(part.declared)
    if part.kind == NAMESPACES:
        part.namespace.child(part.name).ensure_listed()
        return False
    write = _put_value if isinstance(content, Value) else _put_log
    try:
        is_written = write(part, content, overwrite)  # type: ignore[arg-type]
    except CorruptDataError:
        if not overwrite:
            raise
        # Restoring over damage is what a backup is for.
        part.remove()
        is_written = write(part, content, overwrite)  # type: ignore[arg-type]
    if part.kind in LOGS and (is_written or overwrite):
        _put_status(part, trust_cache=is_written)
    if part.kind == KEYS:
        Lookups(part.namespace)._outdate()
    # A thread from format 1 comes without times, and has no owner until its adapter fills that in.
    if part.times is None and part.kind in (STATES, THREADS):
        part.namespace.remove(KEYS, OWNERS_FILLED_IN)
    return is_written


def would_write(part: Part, content: Content, overwrite: bool) -> bool:
    """Return or raise what `put` would, and write nothing."""
    if part.kind == NAMESPACES:
        return False
    if part.declared:
        part.namespace.engine.spaces.setdefault(part.kind, part.declared.space)
    try:
        present = fetch(part)[0]
    except CorruptDataError:
        if overwrite:
            return True
        raise
    if present is not None and not (overwrite or _leads_to(present, content)):
        if _is_alias(part):
            return False
        raise _differs(part)
    return present != content


def records(top: Namespace, progress: Progress | None) -> Iterator[DumpRecord | Damage]:
    def read(part: Part) -> tuple[Content | None, Times | None, Status | None]:
        return fetch(part)[0], *_listed(part)

    for part, result in survey(read, Inventory(top, declared=True), progress):
        if isinstance(result, Damage):
            yield result
        elif (found := result[0]) is not None:
            value = found if isinstance(found, Value) else Value(packb(list(map(list, found))))
            yield DumpRecord(
                format=FORMAT,
                kind=part.kind,
                namespace=part.path,
                name=part.name,
                data=value.data,
                times=result[1] and (result[1].created, result[1].active),
                status=result[2],
                expires_at=clock.to_datetime(value.expires) if value.expires else None,
                traits=part.declared.traits if part.declared else None,
            )


def dump(top: Namespace) -> Iterator[DumpRecord]:
    damaged = []
    for record in records(top, None):
        if isinstance(record, Damage):
            damaged.append(record)
        else:
            yield record
    refuse_damage(damaged)


def refuse_damage(damaged: list[Damage], advice: str = "") -> None:
    if damaged:
        more = f" So are {len(damaged) - 1:,} more: verify lists them." if damaged[1:] else ""
        error = NewerDataError if damaged[0].is_newer else CorruptDataError
        raise error(damaged[0].problem + more + ("" if damaged[0].is_newer else advice))


def restore(top: Namespace, records: Iterable[DumpRecord], *, overwrite: bool) -> int:
    top.engine.declared()
    written = 0
    for record in records:
        content, part = content_of(record), counterpart(top, record)
        written += put(part, content, overwrite)
    return written


def content_of(record: DumpRecord) -> Content:
    """What comes from outside is read through once, before any of it is stored."""
    if not isinstance(record, DumpRecord):
        raise WrongTypeError(f"restore takes what dump gives, not a {type(record).__name__}.")
    if record.format not in (1, FORMAT):
        raise NewerDataError(
            f"The dump has format {record.format}, and this release reads format {FORMAT}. "
            "Upgrade statekeep."
        )
    if record.kind == NAMESPACES:
        return Value(b"")
    declared = _declared(record)
    is_log = declared.is_log if declared else record.kind in LOGS
    try:
        # Only its plugin knows what a declared space's row holds.
        decoded = None if declared and not is_log else PLAIN.decode(record.data, None, True)
    except UnreadableError as error:
        # No checksum vouches for these bytes.
        raise CorruptDataError(f"The dumped value {record.name!r} is malformed.") from error
    if record.kind == THREADS:
        with Naming(f"The dumped thread {record.name!r}"):
            check_info(decoded)
    if not is_log:
        expiry = record.expires_at
        expires = max(1, clock.from_datetime(expiry, "expires_at")) if expiry else NEVER
        return Value(record.data, expires)
    pairs = decoded if type(decoded) is list else []
    if not pairs or any(type(p) is not list or list(map(type, p)) != [bytes] * 2 for p in pairs):
        raise CorruptDataError(f"The dumped thread {record.name!r} is malformed.")
    bodies = [Body(*pair) for pair in pairs]
    if not declared:
        with Naming(f"The dumped thread {record.name!r}"):
            LOG_CLASSES[record.kind].draft(bodies).check(decode=False)
    return bodies


def _declared(record: DumpRecord) -> Declared | None:
    if record.traits is None:
        return None
    if not (declared := Declared.of(record.kind, record.traits)).is_valid:
        raise CorruptDataError(f"The dump declares a space {record.kind!r}, which cannot be one.")
    return declared


def _put_value(part: Part, value: Value, overwrite: bool) -> bool:
    if value.has_expired:
        return False
    rows = Rows(part.namespace, part.kind)
    for _ in Retry():
        row = rows.stored(part.name)
        owner = unwrap(part.kind, row.data)[0] if row and part.declared else None
        if row and row.is_live:
            is_same = (portable(row.data), row.expires) == value
            # A row's message may be yet to come, but a thread's earlier life is over.
            if is_same and not gone(part.namespace, [owner and owner._replace(message_id=None)]):
                return False
            if not (overwrite or gone(part.namespace, [owner])):
                if _is_alias(part):
                    return False
                raise _differs(part)
        with suppress(StaleError):
            if part.kind == THREADS:
                info = PLAIN.decode(value.data, None, True)
                times = Times(*part.times) if part.times else info_times(info["updated_at"])
                RecordUpdater(part.namespace, part.name, times).put_info(value.data, row)
            elif part.declared:
                write = partial(rows.replace, part.name, row, *value)
                plugin_data.write_copy(part.namespace, part.declared, part.name, value.data, write)
            else:
                rows.replace(part.name, row, *value)
            break
    return True


def _put_log(part: Part, bodies: list[Body], overwrite: bool) -> bool:
    log = part.log()

    def write() -> bool:
        present = log.bodies()
        if present == bodies:
            return False
        if not (overwrite or _leads_to(present, bodies)):
            raise _differs(part)
        moments = type(log).draft(bodies).times() if part.times is None else []
        log.rewrite(bodies, Times(*part.times) if part.times else times_of(moments))
        return True

    return log.write(write)


def _put_status(part: Part, trust_cache: bool) -> None:
    def change(record: ThreadRecord) -> ThreadRecord:
        if record.is_running:
            return record  # a run in the destination has its own
        is_open = part.status in ("running", "crashed")
        return record._replace(status=None if is_open else part.status, run="-" * is_open)

    updater = CachedRecord(part.namespace, part.name)
    if not (trust_cache and (record := updater.cached()) and change(record) == record):
        updater.change(change)


def _leads_to(present: Content, content: Content) -> bool:
    """Whether a write loses nothing: it is the same, or a log that has only grown since."""
    return present == (content if isinstance(content, Value) else content[: len(present)])


def _is_alias(part: Part) -> bool:
    """Two stores may each have their own group for the same content, and either will do."""
    return bool(part.declared and part.declared.is_shared) and part.name.startswith(ALIAS)


def _differs(part: Part) -> ConflictError:
    return ConflictError(
        f"{part.namespace.subject(part.kind, part.name)} already exists with other content. "
        "overwrite=True replaces it."
    )


def _listed(part: Part) -> tuple[Times | None, Status | None]:
    """The times on the record of the thread that `part` belongs to, and for a log its status."""
    if part.kind in (*LOGS, THREADS):
        with suppress(CorruptDataError, NewerDataError):
            record = ThreadRecords(part.namespace).get(digest(part.name))
            if record and not record.is_lock_only:
                status = cast(Status | None, "crashed" if record.run else record.status)
                return Times(record.created, record.active), status if part.is_log else None
    return None, None
