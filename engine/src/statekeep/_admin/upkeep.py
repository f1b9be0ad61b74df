"""Work on a whole namespace and all below it: prune, sweep and usage."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta

from statekeep._admin import cataloguing, plugin_data
from statekeep._admin.headers import from_headers
from statekeep._admin.inventory import Inventory, Part, Progress, survey
from statekeep._messages.log import MessageLog
from statekeep._records import Damage, Kind, Pruning, Usage
from statekeep._states import retention
from statekeep._states.log import StateLog
from statekeep._states.retention import Pruned, Rules
from statekeep._storage import wide_index
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import KEYS, MESSAGES, NAMESPACES, STATES

_Path = tuple[str, ...]
# The start of a log's last record says how many bytes come before it.
_SIZE_BYTES = 256


def prune(
    top: Namespace,
    keep_last: int | None,
    older_than: float | timedelta | datetime | None,
    dry_run: bool,
    progress: Progress | None,
    finished_tracks: bool = False,
) -> Pruning:
    def tidy_log(log: StateLog | MessageLog) -> Pruned | bool:
        if not isinstance(log, StateLog):
            log.compact()
        elif rules:
            return retention.prune(log, rules, dry_run)
        else:
            retention.compact(log)
        return False

    def tidy(part: Part) -> Pruned | bool:
        if part.kind != KEYS:
            return part.write(tidy_log)
        row = Rows(part.namespace, KEYS).stored(part.name)
        return row is not None and not row.is_live

    def in_bulk(namespace: Namespace, kind: str, names: list[str]) -> Mapping[str, Pruned | bool]:
        if kind != KEYS:
            # A conversation's last record says whether it has any to remove.
            return from_headers(tidy_log, namespace, kind, names, 0 if kind == STATES else -1)
        return {name: not size for name, size in Rows(namespace, KEYS).live_sizes(names).items()}

    has_rule = keep_last is not None or older_than is not None or finished_tracks
    rules = Rules.of(keep_last, older_than, finished_tracks) if has_rule else None
    kinds: list[Kind] = [KEYS if dry_run else MESSAGES]
    if rules or not dry_run:
        kinds.append(STATES)
    counts: Counter[str] = Counter(checkpoints=0, threads=0, expired_keys=0)
    damaged = []
    for _, result in survey(tidy, Inventory(top, kinds), progress, in_bulk):
        if isinstance(result, Damage):
            damaged.append(result)
        elif isinstance(result, Pruned):
            counts.update(result._asdict(), threads=int(result.checkpoints > 0))
        elif result:
            counts["expired_keys"] += 1
    if not dry_run:
        counts["expired_keys"] = sum(Rows(namespace, KEYS).sweep() for namespace in top.walk())
        top.engine.declared()
        for namespace in top.walk():
            counts["expired_keys"] += plugin_data.sweep(namespace)
            cataloguing.sweep(namespace)
        if not top.path:
            wide_index.sweep(top.engine)
        top.engine.sweep()
    return Pruning(**counts, damaged=damaged)


def sweep(top: Namespace) -> int:
    return prune(top, None, None, False, None).expired_keys


def usage(top: Namespace, progress: Progress | None) -> Usage:
    keys: defaultdict[_Path, Counter[str]] = defaultdict(Counter)
    threads: defaultdict[_Path, Counter[str]] = defaultdict(Counter)
    plugins: defaultdict[_Path, Counter[str]] = defaultdict(Counter)
    below: defaultdict[_Path, list[str]] = defaultdict(list)
    damaged: defaultdict[_Path, list[Damage]] = defaultdict(list)
    for part, size in survey(_size, Inventory(top, declared=True), progress, _sizes):
        if isinstance(size, Damage):
            damaged[part.path].append(size)
        elif part.kind == NAMESPACES:
            below[part.path].append(part.name)
        elif size and part.declared:
            plugins[part.path][part.kind] += size
        elif size and part.kind == KEYS:
            keys[part.path].update(count=1, bytes=size)
        elif size:
            threads[part.path][part.name] += size

    def of(path: _Path) -> Usage:
        return Usage(
            keys=keys[path]["count"],
            key_bytes=keys[path]["bytes"],
            threads=dict(sorted(threads[path].items())),
            namespaces={name: of((*path, name)) for name in below[path]},
            plugins=plugins[path],
            damaged=damaged[path],
        )

    return of(())


def _size(part: Part) -> int:
    if part.is_log:
        return part.read(lambda log: log.journal.size, whole=False)
    row = None if part.kind == NAMESPACES else Rows(part.namespace, part.kind).get(part.name)
    return len(row.payload) if row else 0


def _sizes(namespace: Namespace, kind: str, names: list[str]) -> dict[str, int]:
    if namespace.space(kind).is_log:
        return from_headers(lambda log: log.journal.size, namespace, kind, names, -1, _SIZE_BYTES)
    return (
        dict.fromkeys(names, 0) if kind == NAMESPACES else Rows(namespace, kind).live_sizes(names)
    )
