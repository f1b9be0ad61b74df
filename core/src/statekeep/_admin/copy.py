"""Copying between stores: write each part and read it back, then see what the source did since."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import groupby
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from statekeep._admin.dump import Content, Value, counterpart, fetch, fitted, put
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
from statekeep._errors import ConfigError, CorruptDataError
from statekeep._records import Damage, Location, Transfer
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import NAMESPACES

# A part's path, the rank of its kind, its kind and its name, which sort as an Inventory does.
_Place = tuple[tuple[str, ...], int, str, str]
# With its version.
_Sighting = tuple[_Place, str | None]


def copy(
    source: Namespace, target: Namespace, overwrite: bool, progress: Progress | None
) -> Transfer:
    if _overlap(source, target):
        raise ConfigError("The destination is the source itself, or a namespace inside it.")

    def copy_part(part: Part) -> tuple[Outcome, str | None]:
        content, version = fetch(part)
        if content is None:
            return None, version
        twin = counterpart(target, part)
        outcome = attempt(twin, lambda: _put_and_check(twin, fitted(twin, content), overwrite))
        return outcome, version

    target.engine.declared()
    parts, tally = Inventory(source, declared=True), Tally()
    meter = Meter(progress, parts, passes=2)
    # The versions that were copied go to disk, since there may be millions.
    with SpooledTemporaryFile(1_000_000) as ledger:
        for part, result in meter.count(each_result(tolerant(copy_part), parts)):
            outcome, version = (result, None) if isinstance(result, Damage) else result
            tally.add(outcome)
            line = PLAIN.encode(_sighting(part, version))
            ledger.write(len(line).to_bytes(4) + line)
        versions = meter.count(each_result(tolerant(_version), parts))
        now = (_sighting(part, version) for part, version in versions)
        unread = {(item.namespace, item.kind, item.name) for item in tally.damaged}
        for path, _, kind, name in _differences(_replay(ledger), now):
            if (path, kind, name) not in unread:
                tally.changed.append(Location(kind=kind, namespace=path, name=name))
    return tally.report()


def _overlap(source: Namespace, target: Namespace) -> bool:
    one, other = source.engine.connection, target.engine.connection
    # Two servers can have a bucket of one name, and every `memory://` is a store of its own.
    same_address = (one.uri, one._shareable) == (other.uri, other._shareable)
    same_store = one is other or (same_address and not one.uri.endswith("://"))
    return same_store and target.path[: len(source.path)] == source.path


def _put_and_check(part: Part, content: Content, overwrite: bool) -> bool:
    if not put(part, content, overwrite):
        return False
    if fetch(part)[0] != content and not (isinstance(content, Value) and content.has_expired):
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


def _sighting(part: Part, version: Any) -> _Sighting:
    rank = len(KINDS) if part.declared else KINDS.index(part.kind)
    place = part.path, rank, part.kind, part.name
    return place, version if isinstance(version, str) else None


def _replay(ledger: IO[bytes]) -> Iterator[_Sighting]:
    ledger.seek(0)
    while size := int.from_bytes(ledger.read(4)):
        yield PLAIN.decode(ledger.read(size))


def _differences(before: Iterable[_Sighting], after: Iterable[_Sighting]) -> Iterator[_Place]:
    merged = heapq.merge(before, after, key=lambda sighting: sighting[0])
    for place, group in groupby(merged, lambda sighting: sighting[0]):
        first, second, *_ = *(version for _, version in group), None
        if first != second:
            yield place
