"""The Store contract on conditional PUTs alone. The core builds its logs on top.

Every write is conditional, so a request that arrives late or twice does nothing. A delete
writes a tombstone, because conditional DELETE is not portable. Each object carries its lineage:
a nonce for this write and for a few before it, which says after a lost reply whether it landed.
"""

import os
import random
import re
import threading
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from statekeep.backend import (
    ANY,
    BackendError,
    ConflictError,
    CorruptDataError,
    Expected,
    Item,
    PerProcess,
    Remains,
    StoreBackend,
    check_version,
    key_to_path,
    path_to_key,
)
from statekeep_s3._bucket import Bucket, RefusedError, ignores_conditions

_SUFFIX = ".sk"
_NONCE = 10
_LINEAGE = 12 * _NONCE
# An ETag is a digest of the body, so the nonce is in the body too. A live object has a line
# break before and after its data, and is thereby longer than a tombstone.
_TOMBSTONE_SIZE = _NONCE + 1
_VERSION = re.compile(r"([0-9a-f]{8})\.([0-9a-f]*)\.([!-~]+)")
# A tombstone refuses a create, and a server may hang up on a large upload that it refuses,
# which would leave the outcome unknown.
_WORTH_A_LOOK = 200_000
_PATIENCE_SECONDS = 120


class _State(NamedTuple):
    """What a key holds now, tombstone or not."""

    etag: str | None = None
    lineage: str = ""
    is_live: bool = False

    @staticmethod
    def of(reply: dict[str, Any]) -> "_State":
        lineage = {name.lower(): v for name, v in reply["Metadata"].items()}.get("lineage", "")
        return _State(reply["ETag"], lineage, reply["ContentLength"] != _TOMBSTONE_SIZE)

    def version(self, key: str) -> str | None:
        return f"{_tag(key)}.{self.lineage}.{self.etag}" if self.is_live else None


def _tag(key: str) -> str:
    # MinIO accepts If-Match on a missing key, so another key's version must not get that far.
    return f"{zlib.crc32(key.encode()):08x}"


class S3Store(StoreBackend):
    def __init__(self, bucket: Bucket, prefix: str, *, single_writer: bool) -> None:
        self._bucket = bucket
        self._prefix = prefix
        self._only_writer = PerProcess(threading.Lock) if single_writer else None
        self._checked = single_writer

    def get(self, key: str) -> Item | None:
        try:
            reply = self._bucket.request("get_object", Key=self._path(key))
        except RefusedError:
            return None
        body = reply["Body"]
        if len(body) == _TOMBSTONE_SIZE and body.endswith(b"x"):
            return None
        version = _State.of(reply).version(key)
        if version is None or len(body) < _TOMBSTONE_SIZE:
            raise CorruptDataError(f"The object {self._path(key)} is cut short.")
        return Item(body[_NONCE + 1 : -1], version)

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        written = self._write(key, data, if_version)
        assert written is not None
        return str(written.version(key))

    def delete(self, key: str, if_version: Expected) -> bool:
        return self._write(key, None, if_version) is not None

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        query: dict[str, Any] = {"Prefix": self._prefix + key_to_path(prefix)}
        if after >= prefix and after:
            query["StartAfter"] = self._prefix + key_to_path(after)
        keys: list[str] = []
        # One spare, since `after` itself follows StartAfter by its suffix.
        size = min(limit + 1, 1000)
        while len(keys) < limit:
            try:
                reply = self._bucket.request("list_objects_v2", MaxKeys=size, **query)
            except RefusedError:
                raise BackendError(f"The bucket {self._bucket.name!r} cannot be listed.") from None
            for entry in reply.get("Contents", ()):
                key = path_to_key(entry["Key"].removeprefix(self._prefix), _SUFFIX)
                if key and key > after and entry["Size"] != _TOMBSTONE_SIZE:
                    keys.append(key)
            if not reply.get("IsTruncated"):
                break
            query["ContinuationToken"], size = reply["NextContinuationToken"], 1000
        return sorted(keys)[:limit]

    def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        return self._bucket.each(self.get, keys)

    def put_many(self, items: Mapping[str, bytes], if_version: Expected) -> None:
        self._bucket.each(lambda key: self.put(key, items[key], if_version), items)

    def discard(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), 1000):
            objects = [{"Key": self._path(key)} for key in keys[start : start + 1000]]
            reply = self._bucket.request(
                "delete_objects", Delete={"Objects": objects, "Quiet": True}
            )
            for error in reply.get("Errors", ()):
                if error["Code"] != "NoSuchKey":
                    raise BackendError(f"S3 did not delete {error['Key']}: {error['Code']}.")

    def remains(self, key: str) -> Remains | None:
        try:
            return Remains(self._bucket.request("get_object", Key=self._path(key))["Body"])
        except RefusedError:
            return None

    def close(self) -> None:
        self._bucket.close()

    def _path(self, key: str) -> str:
        return f"{self._prefix}{key_to_path(key)}{_SUFFIX}"

    def _write(self, key: str, data: bytes | None, if_version: Expected) -> _State | None:
        """Put `data`, or a tombstone for None. Returns None if there was nothing to delete."""
        with self._only_writer.get() if self._only_writer else nullcontext():
            # The condition usually says what is there, which saves asking.
            current = None if self._only_writer else _assumed(key, data, if_version)
            began = time.monotonic()
            while (waited := time.monotonic() - began) < _PATIENCE_SECONDS:
                if current is None:
                    current = self._look(key)
                    check_version(current.version(key), if_version)
                if data is None and not current.is_live:
                    return None
                if written := self._swap(key, data, current):
                    return written
                if isinstance(if_version, str):
                    raise ConflictError("The stored version is not the expected one.")
                current = None
                time.sleep(random.uniform(0, min(waited, 0.05)))
        raise BackendError("Other writers kept changing the same object.", retryable=True)

    def _look(self, key: str) -> _State:
        try:
            return _State.of(self._bucket.request("head_object", Key=self._path(key)))
        except RefusedError:
            return _State()

    def _swap(self, key: str, data: bytes | None, old: _State) -> _State | None:
        """Replace exactly `old`, once. None if something else had replaced it first."""
        self._check_server()
        nonce = os.urandom(_NONCE // 2).hex()
        lineage = (nonce + old.lineage)[:_LINEAGE]
        parts = (b"x",) if data is None else (b"\n", data, b"\n")
        condition = {"IfMatch": old.etag} if old.etag else {"IfNoneMatch": "*"}
        try:
            reply = self._bucket.request(
                "put_object",
                Key=self._path(key),
                Body=b"".join((nonce.encode(), *parts)),
                Metadata={"lineage": lineage},
                **({} if self._only_writer else condition),
            )
        except RefusedError as refusal:
            return self._settle(key, lineage) if refusal.after_unclear else None
        return _State(reply["ETag"], lineage, data is not None)

    def _settle(self, key: str, lineage: str) -> _State | None:
        """Whether the write with this lineage is in the object's past."""
        unknown = BackendError("A reply from S3 was lost.", retryable=True, outcome_unknown=True)
        try:
            now = self._look(key)
        except BackendError as error:
            raise unknown from error
        past = re.findall(f".{{{_NONCE}}}", now.lineage)
        ours, base = lineage[:_NONCE], lineage[_NONCE : 2 * _NONCE]
        if ours in past:
            return now if past[0] == ours else _State("replaced", lineage, is_live=True)
        if past and (base in past[1:] or len(now.lineage) < _LINEAGE):
            return None
        raise unknown

    def _check_server(self) -> None:
        """Before the first write, see that both kinds of condition can fail."""
        if self._checked:
            return

        def lands(**condition: str) -> bool:
            try:
                key = f"{self._prefix}conditional-writes.probe"
                self._bucket.request("put_object", Key=key, Body=b"probe", **condition)
            except RefusedError:
                return False
            except BackendError as error:
                error.outcome_unknown = False  # the caller's write has not been sent
                raise
            return True

        if (lands(IfNoneMatch="*") and lands(IfNoneMatch="*")) or lands(IfMatch=f'"{"0" * 32}"'):
            raise ignores_conditions("ignores")
        self._checked = True


def _assumed(key: str, data: bytes | None, if_version: Expected) -> _State | None:
    if if_version is None and data is not None and len(data) < _WORTH_A_LOOK:
        return _State()
    if if_version is ANY or if_version is None:
        return None
    match = _VERSION.fullmatch(if_version)
    return _State(match[3], match[2], is_live=True) if match and match[1] == _tag(key) else None
