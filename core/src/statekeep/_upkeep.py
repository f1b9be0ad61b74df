"""Work on a whole namespace and all below it: sweep, usage, verify and erase."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from statekeep._codec import PLAIN
from statekeep._errors import CorruptDataError
from statekeep._logs.messages import MessageLog
from statekeep._records import Damage, Usage
from statekeep._retry import attempts
from statekeep._scope import KEYS, LOGS, MESSAGES, NAMESPACES, THREADS, Scope, Space
from statekeep._table import Table
from statekeep.backend import ANY

_DATA = (KEYS, THREADS, *LOGS)


def sweep(top: Scope) -> int:
    freed = 0
    for scope in top.walk():
        freed += Table(scope, KEYS).sweep()
        for name in scope.names(MESSAGES):
            # Damage is for verify to report. It must not stop the rest from being swept.
            with suppress(CorruptDataError):
                scope.read(MessageLog, name, MessageLog.compact, tail=1, cached=False)
    _sweep_backends(top)
    return freed


def usage(scope: Scope) -> Usage:
    def sizes(space: Space) -> dict[str, int]:
        if space not in LOGS:
            rows = Table(scope, space).rows(scope.names(space))
            return {name: len(row.payload) for name, row in rows}
        return {
            name: scope.read(LOGS[space], name, lambda v: v.journal.size, tail=1, cached=False)
            for name in scope.names(space)
        }

    keys = sizes(KEYS)
    threads: Counter[str] = Counter()
    for space in (THREADS, *LOGS):
        threads.update(sizes(space))
    return Usage(
        keys=len(keys),
        key_bytes=sum(keys.values()),
        threads=dict(sorted(threads.items())),
        namespaces={name: usage(scope.child(name)) for name in scope.names(NAMESPACES)},
    )


def verify(top: Scope) -> Iterator[Damage]:
    for scope in top.walk():
        path = scope.path[len(top.path) :]
        for space in _DATA:
            for name in scope.names(space):
                try:
                    if space in LOGS:
                        scope.read(LOGS[space], name, lambda view: view.check(), cached=False)
                    elif row := Table(scope, space).stored(name):
                        PLAIN.decode(row.data, None, True)
                except CorruptDataError as error:
                    yield Damage(kind=space, namespace=path, name=name, problem=str(error))


def erase(scope: Scope) -> None:
    _erase(scope)
    _sweep_backends(scope)


def _erase(scope: Scope) -> None:
    for _ in attempts():
        for name in scope.names(NAMESPACES):
            _erase(scope.child(name))
        for space in _DATA:
            for name in scope.names(space):
                key = scope.key(space, name)
                if space in LOGS:
                    scope.engine.delete_log(key)
                else:
                    scope.engine.store.delete(key, ANY)
        scope.unlist()
        # A writer that saw the namespace still listed has left its data by now.
        if not any(next(scope.names(space, page=1), None) for space in (NAMESPACES, *_DATA)):
            return
        scope.enlist()


def _sweep_backends(scope: Scope) -> None:
    scope.engine.logs.sweep()
    scope.engine.store.sweep()
