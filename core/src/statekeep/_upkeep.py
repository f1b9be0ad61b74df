"""Work on a whole namespace and all below it: prune, sweep, usage and erase."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta

from statekeep._checkpointer import Checkpointer
from statekeep._inventory import DATA, KINDS, Inventory, Part, Progress, in_parallel, survey
from statekeep._logs.messages import MessageLog
from statekeep._records import Damage, Kind, Pruning, Usage
from statekeep._retry import attempts
from statekeep._scope import KEYS, LOGS, MESSAGES, NAMESPACES, STATES, Scope
from statekeep._table import Table
from statekeep._transfer import remove

_Path = tuple[str, ...]


def prune(
    top: Scope,
    keep_last: int | None,
    older_than: float | timedelta | datetime | None,
    dry_run: bool,
    progress: Progress | None,
) -> Pruning:
    def prune_thread(scope: Scope, thread_id: str, dry_run: bool) -> int:
        return Checkpointer(scope).prune(
            thread_id, keep_last=keep_last, older_than=older_than, dry_run=dry_run
        )

    def tidy(part: Part) -> int:
        if part.kind == KEYS:
            row = Table(part.scope, KEYS).stored(part.name)
            return row is not None and not row.is_live
        part.read(lambda view: None)  # sends a large log out of the pool
        if part.kind == STATES:
            return prune_thread(part.scope, part.name, dry_run)
        part.log().read(MessageLog.compact, tail=1)
        return 0

    kinds: list[Kind] = [KEYS if dry_run else MESSAGES]
    if keep_last is not None or older_than is not None:
        # A wrong rule is refused before anything is removed, and also in an empty store.
        prune_thread(top, " ", dry_run=True)
        kinds.append(STATES)
    removed: Counter[str] = Counter()
    threads, damaged = 0, []
    for part, result in survey(tidy, Inventory(top, kinds), progress):
        if isinstance(result, Damage):
            damaged.append(result)
        elif result:
            removed[part.kind] += result
            threads += part.kind == STATES
    if not dry_run:
        removed[KEYS] = sum(Table(scope, KEYS).sweep() for scope in top.walk())
        top.engine.sweep()
    return Pruning(
        checkpoints=removed[STATES], threads=threads, expired_keys=removed[KEYS], damaged=damaged
    )


def sweep(top: Scope) -> int:
    return prune(top, None, None, False, None).expired_keys


def usage(top: Scope, progress: Progress | None) -> Usage:
    keys: defaultdict[_Path, Counter[str]] = defaultdict(Counter)
    threads: defaultdict[_Path, Counter[str]] = defaultdict(Counter)
    below: defaultdict[_Path, list[str]] = defaultdict(list)
    damaged: defaultdict[_Path, list[Damage]] = defaultdict(list)
    for part, size in survey(_size, Inventory(top), progress):
        if isinstance(size, Damage):
            damaged[part.path].append(size)
        elif part.kind == NAMESPACES:
            below[part.path].append(part.name)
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
            damaged=damaged[path],
        )

    return of(())


def _size(part: Part) -> int:
    if part.kind in LOGS:
        return part.read(lambda view: view.journal.size, whole=False)
    row = None if part.kind == NAMESPACES else Table(part.scope, part.kind).get(part.name)
    return len(row.payload) if row else 0


def erase(scope: Scope) -> None:
    _erase(scope)
    scope.engine.sweep()


def _erase(scope: Scope) -> None:
    for _ in attempts():
        for name in scope.names(NAMESPACES):
            _erase(scope.child(name))
        parts = (Part(scope, (), kind, name) for kind in DATA for name in scope.names(kind))
        for _part in in_parallel(remove, parts):
            pass
        scope.unlist()
        # A writer that saw the namespace still listed has left its data by now.
        if not any(next(scope.names(kind, page=1), None) for kind in KINDS):
            return
        scope.enlist()
