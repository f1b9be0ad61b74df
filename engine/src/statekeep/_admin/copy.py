"""Copying between stores: write each part and read it back, then see what the source did since."""

import heapq
import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from statekeep._admin import decryption, mirror
from statekeep._admin.dump import Content, Value, counterpart, fetch, put, would_write
from statekeep._admin.inventory import (
    KINDS,
    Inventory,
    Meter,
    Part,
    Progress,
    each_result,
    tolerant,
)
from statekeep._admin.report import Outcome, Tally, attempt
from statekeep._codec import PLAIN
from statekeep._errors import ConfigError, CorruptDataError, NewerDataError
from statekeep._records import Damage, Location, Transfer
from statekeep._storage.engine import Engine
from statekeep._storage.lost_and_found import LOST_AND_FOUND
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import KEYS, NAMESPACES
from statekeep._storage.thread_info import OWNERS_FILLED_IN
from statekeep_core import ANY

# A part's path, the rank of its kind, its kind and its name, which sort as an Inventory does.
_Place = tuple[tuple[str, ...], int, str, str]
# With its version.
_Sighting = tuple[_Place, str | None]


def copy(
    source: Namespace,
    target: Namespace,
    *,
    overwrite: bool,
    is_mirror: bool,
    decrypt: bool,
    dry_run: bool,
    progress: Progress | None,
) -> Transfer:
    decryption.check_destination("The source", decryption.layer_of(source), target, decrypt)
    _refuse_overlap(source, target, is_mirror)
    write = would_write if dry_run else _put_and_check

    def copy_part(part: Part) -> tuple[Outcome, str | None, bool]:
        content, version = fetch(part)
        if content is None:
            return None, version, False
        twin = counterpart(target, part)
        outcome = attempt(twin, lambda: write(twin, content, overwrite or is_mirror))
        return outcome, version, True

    target.engine.declared()
    parts, tally = Inventory(source, declared=True), Tally()
    meter = Meter(progress, parts, passes=2)
    # The versions that were copied go to disk, since there may be millions.
    with SpooledTemporaryFile(1_000_000) as ledger:
        for part, result in meter.count(each_result(tolerant(copy_part), parts)):
            outcome, version, exists = (
                (result, None, True) if isinstance(result, Damage) else result
            )
            tally.add(outcome)
            line = PLAIN.encode((_sighting(part, version), exists))
            ledger.write(len(line).to_bytes(4) + line)

        copied = (place for (place, _), exists in _replay(ledger) if exists)
        extra = _only_in(target, source, copied)
        (tally.removed if is_mirror else tally.only_in_destination).extend(
            part.location() for part in extra
        )
        if is_mirror and not dry_run:
            mirror.remove(extra, _gone_threads(source, extra))
            for _, result in each_result(tolerant(copy_part), _linked_rows(source, extra)):
                if not isinstance(result, Damage) and isinstance(result[0], Location):
                    tally.add(result[0])
            mirror.free(target)

        versions = meter.count(each_result(tolerant(_version), parts))
        now = (_sighting(part, version) for part, version in versions)
        unread = {(item.namespace, item.kind, item.name) for item in tally.damaged}
        for path, _, kind, name in _differences((seen for seen, _ in _replay(ledger)), now):
            if (path, kind, name) not in unread:
                tally.changed.append(Location(kind=kind, namespace=path, name=name))
    return tally.report()


def _refuse_overlap(source: Namespace, target: Namespace, is_mirror: bool) -> None:
    if target.path[: len(source.path)] == source.path:
        problem = "The destination is the source itself, or a namespace inside it."
    elif is_mirror and source.path[: len(target.path)] == target.path:
        problem = "The source is a namespace inside the destination, so a mirror would remove it."
    else:
        return
    if _is_same_store(source.engine, target.engine):
        raise ConfigError(problem)


def _is_same_store(one: Engine, other: Engine) -> bool:
    if one is other:
        return True
    for engine in (one, other):
        engine.check_open()
        engine.marker.refresh()
    if one.marker.details.get("id") != other.marker.details.get("id"):
        return False
    # A store that was cloned from its files has the same id, and format 1 has none. URIs cannot
    # tell either. So see whether a write to one shows in the other.
    key = f"meta/{os.urandom(8).hex()}"
    other.store.put(key, b"probe", None)
    try:
        return one.store.get(key) is not None
    finally:
        other.store.delete(key, ANY)


def _only_in(target: Namespace, source: Namespace, copied: Iterator[_Place]) -> list[Part]:
    """List what `target` has and `source` lacks. A namespace stands for all that is in it."""
    gone: set[tuple[str, ...]] = set()

    def candidates() -> Iterator[Part]:
        next_copied = next(copied, None)
        for part in Inventory(target, declared=True):
            place = _place(part)
            while next_copied is not None and next_copied < place:
                next_copied = next(copied, None)
            if place == next_copied or (part.kind, part.name) == (KEYS, OWNERS_FILLED_IN):
                continue
            if any(part.path[: depth + 1] in gone for depth in range(len(part.path))):
                continue
            if part.kind == NAMESPACES and not _exists(counterpart(source, part)):
                gone.add((*part.path, part.name))
            yield part

    def is_extra(part: Part) -> bool:
        # The source is asked again, since it may have got this after it was listed.
        return _exists(part) and not _exists(counterpart(source, part))

    return [part for part, found in each_result(is_extra, candidates()) if found]


def _gone_threads(source: Namespace, extra: list[Part]) -> list[Part]:
    """List a part for each of these threads of which the source has nothing."""
    threads = {(p.path, p.name): p for p in extra if p.kind in mirror.THREAD_PARTS}

    def is_gone(thread: Part) -> bool:
        twin = counterpart(source, thread)
        return not any(_exists(twin._replace(kind=kind)) for kind in mirror.THREAD_PARTS)

    return [thread for thread, found in each_result(is_gone, threads.values()) if found]


def _linked_rows(source: Namespace, removed: list[Part]) -> Iterator[Part]:
    """Yield what may have gone with a removed thread, though the source has kept it.

    Those are its rows in plugins' spaces, and what a repair set aside from it.
    """
    if paths := {part.path for part in removed if part.kind in mirror.THREAD_PARTS}:
        asides = {(*path, LOST_AND_FOUND) for path in paths}
        for part in Inventory(source, (KEYS,), declared=True):
            if part.path in (paths if part.declared else asides):
                yield part


def _exists(part: Part) -> bool:
    """What is damaged exists. What has expired does not."""
    if part.kind == NAMESPACES:
        return next(part.namespace.names(NAMESPACES, part.name, page=1), None) == part.name
    if part.declared:
        part.namespace.engine.spaces.setdefault(part.kind, part.declared.space)
    try:
        return fetch(part)[0] is not None
    except (CorruptDataError, NewerDataError):
        return True


def _put_and_check(part: Part, content: Content, overwrite: bool) -> bool:
    if not put(part, content, overwrite):
        return False
    found = fetch(part, even_if_orphaned=True)[0]  # its message may be yet to come
    if found != content and not (isinstance(content, Value) and content.has_expired):
        raise CorruptDataError(
            f"{part.namespace.subject(part.kind, part.name)} did not read back as it was written."
        )
    return True


def _version(part: Part) -> str | None:
    if part.kind == NAMESPACES:
        return ""
    if part.is_log:
        return part.read(lambda log: log.journal.version, whole=False)
    row = Rows(part.namespace, part.kind).stored(part.name)
    return row.version if row else None


def _place(part: Part) -> _Place:
    rank = len(KINDS) if part.declared else KINDS.index(part.kind)
    return part.path, rank, part.kind, part.name


def _sighting(part: Part, version: Any) -> _Sighting:
    return _place(part), version if isinstance(version, str) else None


def _replay(ledger: IO[bytes]) -> Iterator[tuple[_Sighting, bool]]:
    """Each part that the source listed, and whether it still existed when it was read."""
    ledger.seek(0)
    while size := int.from_bytes(ledger.read(4)):
        yield PLAIN.decode(ledger.read(size))


def _differences(before: Iterable[_Sighting], after: Iterable[_Sighting]) -> Iterator[_Place]:
    merged = heapq.merge(before, after, key=lambda sighting: sighting[0])
    for place, group in groupby(merged, lambda sighting: sighting[0]):
        first, second, *_ = *(version for _, version in group), None
        if first != second:
            yield place
