"""Both contracts. Each call is one command or one script.

`prefix:items` and `prefix:logs` are sorted sets of names. `prefix:items:name` is a string: a
version, then the data. `prefix:logs:name` is a list: a version and a length, then the records.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from statekeep_core import (
    ANY,
    Append,
    CheckpointerBackend,
    ConflictError,
    CorruptDataError,
    Excerpt,
    Expected,
    Item,
    LogExcerpt,
    LogSlice,
    PoolStats,
    Put,
    Remains,
    StoreBackend,
    batches,
    new_version,
)
from statekeep_redis._scripts import Script
from statekeep_redis._server import Server

_GET, _READ, _SCAN = map(Script, ("get", "read", "scan"))
_WRITE = Script("durability", "write")
_PEEK, _READ_MANY = map(Script, ("peek", "read_many"))
_VERSION = re.compile(rb"[0-9a-f]{24}")
_CONFLICT, _DAMAGED = -1, -2
_FAR = 2**40


class _Keys:
    _kind: ClassVar[str]

    def __init__(self, server: Server) -> None:
        self.server = server
        self._index = f"{server.prefix}:{self._kind}"

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        # "~" follows every character of a key.
        bounds = f"({after}" if after >= prefix else f"[{prefix}", f"({prefix}~"
        names = self._look(_SCAN, [], *bounds, min(limit, _FAR))
        return [name.decode("latin-1") for name in names]

    def remains(self, key: str) -> Remains:
        stored = self._keys([key])[1]
        kind = self.server.ask("TYPE", stored)
        if kind == b"list":
            elements = self.server.ask("LRANGE", stored, 0, -1)
            return Remains(b"".join(elements), list(enumerate(elements[1:])))
        return Remains(self.server.ask("GET" if kind == b"string" else "DUMP", stored) or b"")

    def _keys(self, names: Sequence[str]) -> list[str]:
        return [self._index, *(f"{self._index}:{name}" for name in names)]

    def _look(self, script: Script, names: Sequence[str], *arguments: object) -> Any:
        return self.server.read(script, self._keys(names), arguments)

    def _write(
        self,
        version: str = "",
        puts: Sequence[Put] = (),
        removals: Sequence[tuple[str, Expected]] = (),
        log: tuple[str, str, Sequence[bytes], Expected] | None = None,
    ) -> int:
        """Run write.lua. `log` is what to do to a log, then its key, records and condition."""
        prefix, head = self.server.prefix, version.encode()
        items = [*((put.key, put.if_version) for put in puts), *removals]
        keys = [f"{prefix}:items:{key}" for key, _ in items]
        conditions = [_condition(if_version) for _, if_version in items]
        action, key, records, if_version = log or ("", "", (), None)
        if log:
            keys += f"{prefix}:logs", f"{prefix}:logs:{key}"
            conditions.append(_condition(if_version))
        contents = [head + put.data for put in puts]
        arguments = action, version, len(puts), *conditions, *contents, *records
        outcome = self.server.write(_WRITE, keys, arguments)
        if outcome == _CONFLICT:
            raise ConflictError("The stored version is not the expected one.")
        if outcome == _DAMAGED:
            raise _damaged()
        return outcome


class RedisStore(_Keys, StoreBackend):
    is_self_sufficient = True
    # In a Cluster too, where the prefix always has a hash tag.
    can_commit = True
    _kind = "items"

    def pool_stats(self) -> PoolStats:
        return self.server.pool_stats()

    def get(self, key: str) -> Item | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        return [None if item is None else _split(item) for item in self._look(_GET, keys)]

    def peek_many(self, keys: Sequence[str], width: int) -> list[Excerpt | None]:
        found = self._look(_PEEK, keys, min(width, _FAR))
        return [each and _excerpt(*each) for each in found]

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        return self.commit([Put(key, data, if_version)], ())

    def put_many(self, items: Mapping[str, bytes], if_version: Expected) -> None:
        for batch in batches(items):
            self.commit([Put(key, data, if_version) for key, data in batch.items()], ())

    def commit(
        self, puts: Sequence[Put], discards: Sequence[str], append: Append | None = None
    ) -> str:
        removals = [(key, ANY) for key in discards]
        self._write(version := new_version(), puts, removals, append and ("append", *append))
        return version

    def delete(self, key: str, if_version: Expected) -> bool:
        return self._write(removals=[(key, if_version)]) > 0

    def discard(self, keys: Sequence[str]) -> None:
        for batch in batches(dict.fromkeys(keys, b"")):
            self.commit((), list(batch))

    def close(self) -> None:
        self.server.close()


class RedisLogs(_Keys, CheckpointerBackend):
    _kind = "logs"

    def read(self, key: str, start: int, stop: int | None) -> LogSlice | None:
        found = self._look(_READ, [key], start, _FAR if stop is None else stop)
        if found is None:
            return None
        if not found:
            raise _damaged()
        version, length, records = found
        return LogSlice(records, length, _split(version).version)

    def read_many(
        self, keys: Sequence[str], start: int, limit: int, width: int | None
    ) -> dict[str, LogExcerpt]:
        answers = self._look(_READ_MANY, keys, start, limit, _FAR if width is None else width)
        return {
            keys[place]: LogExcerpt(list(map(Excerpt, starts, sizes)), length, version.decode())
            for place, version, length, starts, sizes in answers
            if _VERSION.match(version)
        }

    def append(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        self._write(version := new_version(), log=("append", key, records, if_version))
        return version

    def rewrite(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        self._write(version := new_version(), log=("rewrite", key, records, if_version))
        return version

    def delete(self, key: str, if_version: Expected) -> bool:
        return self._write(log=("delete", key, (), if_version)) > 0

    def notify(self, topic: str) -> None:
        self.server.publish(topic)

    def watch(self, hear: Callable[[Sequence[str]], bool]) -> None:
        self.server.subscribe(hear)


def _condition(if_version: Expected) -> str:
    return "*" if if_version is ANY else "" if if_version is None else ascii(if_version)


def _split(stored: bytes | int) -> Item:
    if isinstance(stored, int) or not (version := _VERSION.match(stored)):
        raise _damaged()
    return Item(stored[version.end() :], version[0].decode())


def _excerpt(start: bytes | int, size: int = 0) -> Excerpt:
    data, version = _split(start)
    return Excerpt(data, size, version)


def _damaged() -> CorruptDataError:
    return CorruptDataError("the server evicted it, or something other than statekeep changed it")
