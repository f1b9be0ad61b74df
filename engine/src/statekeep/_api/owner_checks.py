"""Whether the thread or message that owns a plugin's row or log is still there."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import TypeVar

from xxhash import xxh3_128_digest

from statekeep._errors import CorruptDataError, ErasedError, NewerDataError
from statekeep._messages.log import MessageLog, StoredMessage
from statekeep._runtime import clock
from statekeep._storage.cached_record import CachedRecord
from statekeep._storage.catalog import RecordUpdater
from statekeep._storage.compression import decompress
from statekeep._storage.held_locks import held_lock_on, subject_of
from statekeep._storage.namespace import Namespace
from statekeep._storage.row_ownership import ANY_LIFE, Owner, lives, unwrap, wrap
from statekeep._storage.run_starts import current_starts
from statekeep._storage.thread_records import ThreadRecord

T = TypeVar("T")


class OwnerGoneError(ErasedError):
    """The thread or the message that a write was for has been deleted."""


def content_hash(line: StoredMessage) -> bytes:
    return xxh3_128_digest(decompress(line.payload))


def thread_exists(namespace: Namespace, thread_id: str) -> bool:
    """Whether it has a log, its info, or so far only a lock."""
    updater = RecordUpdater(namespace, thread_id)
    if (record := updater.read()) and (
        record.is_running or not (record.is_lock_only or record.pending)
    ):
        return True
    return updater.refreshed(ThreadRecord(thread_id, 0)) is not None


def gone(namespace: Namespace, owners: Iterable[Owner | None]) -> set[Owner]:
    """Return the owners that have gone. It costs one read, and one for each conversation."""
    known = set(filter(None, owners))
    threads = list({owner.thread_id for owner in known if owner.life != ANY_LIFE})
    now = dict(zip(threads, lives(namespace, threads), strict=True))
    dead = {o for o in known if o.life != ANY_LIFE and now[o.thread_id] not in (o.life, ANY_LIFE)}
    messages = defaultdict[str, list[Owner]](list)
    for owner in known - dead:
        if owner.message_id is not None:
            messages[owner.thread_id].append(owner)
    for thread_id, alike in messages.items():
        log = MessageLog.of(namespace, thread_id)
        with suppress(CorruptDataError, NewerDataError):  # unreadable is not gone
            dead.update(log.read(_missing, log, alike, tail=4))
    return dead


def check_locks(namespace: Namespace, thread_ids: Iterable[str]) -> None:
    """Raise `LockedError` if the caller took the lock on one of these threads and has lost it."""
    for thread_id in thread_ids:
        if held_lock := held_lock_on(namespace, thread_id):
            held_lock.check_open()
            held_lock.check(CachedRecord(namespace, thread_id).read())


def write_for(
    namespace: Namespace,
    owners: Collection[Owner],
    write: Callable[[], T],
    undo: Callable[[], object],
    *,
    is_new: bool = False,
) -> T:
    """Call `write` if the caller still has any lock that it took, and the owners are there.

    An owner may go during the write, after its rows were removed. Then `undo` is called.
    A write that `is_new` can replace no row of a later owner, so it needs only that second check.
    """
    check_locks(namespace, {owner.thread_id for owner in owners})
    if not (dead := set() if is_new else gone(namespace, owners)):
        result = write()
        if not (dead := gone(namespace, owners)):
            return result
        undo()
    namespace.check_runs(current_starts(namespace.engine))
    owner = dead.pop()
    what = "The" if owner.message_id is None else f"The message {owner.message_id!r} of"
    raise OwnerGoneError(
        f"{what} {subject_of(namespace, owner.thread_id)} has gone, so nothing was written for it."
    )


def log_header(owner: Owner | None, expires: int) -> bytes:
    """Return the header of a record in a plugin's log. The last one speaks for the whole log."""
    return wrap(owner or Owner(""), expires.to_bytes(8, "little"))


def has_expired(last_header: bytes) -> bool:
    rest = unwrap("", last_header)[1]
    return rest != last_header and 0 < int.from_bytes(rest, "little") <= clock.now()


def is_dead_log(namespace: Namespace, last_header: bytes) -> bool:
    return has_expired(last_header) or bool(gone(namespace, [unwrap("", last_header)[0]]))


def threads_of(owners: Mapping[str, Owner | None]) -> dict[str, str]:
    return {name: owner.thread_id for name, owner in owners.items() if owner}


def _missing(log: MessageLog, owners: list[Owner]) -> list[Owner]:
    lines = (log.find(owner.message_id or "", len(owners)) for owner in owners)
    pairs = zip(owners, lines, strict=True)
    return [owner for owner, line in pairs if not line or content_hash(line) != owner.content]
