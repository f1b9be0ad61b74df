"""`dump` and `restore`: everything in a namespace, as records that any backend can take."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce

from ormsgpack import packb

from statekeep import _clock
from statekeep._codec import PLAIN
from statekeep._errors import ConfigError, ConflictError, CorruptDataError, WrongTypeError
from statekeep._logs.journal import Body, Journal
from statekeep._logs.view import View
from statekeep._records import DumpRecord
from statekeep._retry import attempts
from statekeep._scope import KEYS, LOGS, NAMESPACES, THREADS, Scope
from statekeep._table import NEVER, Table
from statekeep.backend._format import FORMAT


def dump(top: Scope) -> Iterator[DumpRecord]:
    for scope in top.walk():
        path = scope.path[len(top.path) :]
        if path:
            yield DumpRecord(kind=NAMESPACES, namespace=path[:-1], name=path[-1])
        for space in (KEYS, THREADS):
            for name, row in Table(scope, space).rows(scope.names(space)):
                expiry = _clock.to_datetime(row.expires) if row.expires else None
                yield DumpRecord(
                    kind=space, namespace=path, name=name, data=row.data, expires_at=expiry
                )
        for space, kind in LOGS.items():
            for name in scope.names(space):
                if bodies := scope.read(kind, name, kind.bodies, cached=False):
                    data = packb([list(body) for body in bodies])
                    yield DumpRecord(kind=space, namespace=path, name=name, data=data)


def restore(top: Scope, records: Iterable[DumpRecord], *, overwrite: bool) -> int:
    written = 0
    for record in records:
        if not isinstance(record, DumpRecord):
            raise WrongTypeError(f"restore takes what dump gives, not a {type(record).__name__}.")
        if record.format != FORMAT:
            raise ConfigError(f"The dump has format {record.format}; this release reads {FORMAT}.")
        scope = reduce(Scope.child, record.namespace, top)
        if record.kind == NAMESPACES:
            scope.child(record.name).enlist()
        elif record.kind in LOGS:
            written += _restore_log(scope, LOGS[record.kind], record, overwrite)
        else:
            written += _restore_row(scope, record, overwrite)
    return written


def _restore_row(scope: Scope, record: DumpRecord, overwrite: bool) -> bool:
    PLAIN.decode(record.data, None, True)
    expires = _clock.from_datetime(record.expires_at, "expires_at") if record.expires_at else NEVER
    if record.expires_at and expires <= _clock.now():
        return False
    table = Table(scope, record.kind)
    for _ in attempts():
        row = table.stored(record.name)
        if row and row.is_live:
            if (row.data, row.expires) == (record.data, expires):
                return False
            if not overwrite:
                raise _differs(scope, record)
        with suppress(ConflictError):
            table.swap(record.name, record.data, expires, row.version if row else None)
            break
    return True


def _restore_log(scope: Scope, kind: type[View], record: DumpRecord, overwrite: bool) -> bool:
    bodies = _checked_bodies(kind, record)

    def write(view: View) -> bool:
        present = view.bodies()
        if present == bodies:
            return False
        # A log that has only grown since an earlier copy loses nothing by being replaced.
        if present != bodies[: len(present)] and not overwrite:
            raise _differs(scope, record)
        view.journal.rewrite(bodies)
        return True

    return scope.write(kind, record.name, write, cached=False)


def _checked_bodies(kind: type[View], record: DumpRecord) -> list[Body]:
    """A log from outside is read through once before any of it is stored."""
    pairs = PLAIN.decode(record.data, None, True)
    shapes = [type(p) is list and list(map(type, p)) for p in pairs] if type(pairs) is list else []
    if not shapes or any(shape != [bytes, bytes] for shape in shapes):
        raise CorruptDataError(f"The dumped thread {record.name!r} is malformed.")
    bodies = [Body(*pair) for pair in pairs]
    draft = kind(Journal(record.kind))
    draft.journal.append(bodies)
    draft.reset()
    draft.check(decode=False)
    return bodies


def _differs(scope: Scope, record: DumpRecord) -> ConflictError:
    return ConflictError(
        f"{scope.subject(record.kind, record.name)} already exists with other content. "
        "overwrite=True replaces it."
    )
