"""Both contracts. Each call is one command or one script.

`prefix:items` and `prefix:logs` are sorted sets of names. `prefix:items:name` is a string: a
version, then the data. `prefix:logs:name` is a list: a version and a length, then the records.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from statekeep_core import (
    ANY,
    CheckpointerBackend,
    ConflictError,
    CorruptDataError,
    Excerpt,
    Expected,
    Item,
    LogExcerpt,
    LogSlice,
    PoolStats,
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

    def delete(self, key: str, if_version: Expected) -> bool:
        return self._write("delete", [key], [], if_version, "") > 0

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
        action: str,
        names: Sequence[str],
        contents: Sequence[bytes],
        if_version: Expected,
        version: str,
    ) -> int:
        condition = "*" if if_version is ANY else "" if if_version is None else ascii(if_version)
        arguments = self._kind, action, condition, version, *contents
        outcome = self.server.write(_WRITE, self._keys(names), arguments)
        if outcome == _CONFLICT:
            raise ConflictError("The stored version is not the expected one.")
        if outcome == _DAMAGED:
            raise _damaged()
        return outcome


class RedisStore(_Keys, StoreBackend):
    is_self_sufficient = True
    _kind = "items"

    def pool_stats(self) -> PoolStats:
        return self.server.pool_stats()

    def get(self, key: str) -> Item | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        return [None if item is None else _split(item) for item in self._look(_GET, keys)]

    def peek_many(self, keys: Sequence[str], width: int) -> list[Excerpt | None]:
        found = self._look(_PEEK, keys, min(width, _FAR))
        return [each and Excerpt(_split(each[0]).data, each[1]) for each in found]

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        return self._put({key: data}, if_version)

    def put_many(self, items: Mapping[str, bytes], if_version: Expected) -> None:
        for batch in batches(items):
            self._put(batch, if_version)

    def put_indexed(
        self,
        key: str,
        data: bytes,
        if_version: str | None,
        add: Mapping[str, bytes],
        remove: Sequence[str],
    ) -> str:
        return self._put({key: data, **add}, if_version, "indexed", remove)

    def discard(self, keys: Sequence[str]) -> None:
        for batch in batches(dict.fromkeys(keys, b"")):
            self._write("delete", list(batch), [], ANY, "")

    def close(self) -> None:
        self.server.close()

    def _put(
        self,
        items: Mapping[str, bytes],
        if_version: Expected,
        action: str = "put",
        remove: Sequence[str] = (),
    ) -> str:
        version = new_version()
        contents = [version.encode() + data for data in items.values()]
        self._write(action, [*items, *remove], contents, if_version, version)
        return version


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
        self._write("append", [key], records, if_version, version := new_version())
        return version

    def rewrite(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        self._write("rewrite", [key], records, if_version, version := new_version())
        return version


def _split(stored: bytes | int) -> Item:
    if isinstance(stored, int) or not (version := _VERSION.match(stored)):
        raise _damaged()
    return Item(stored[version.end() :], version[0].decode())


def _damaged() -> CorruptDataError:
    return CorruptDataError("the server evicted it, or something other than statekeep changed it")
