"""The Store contract on conditional PUTs alone. The core builds its logs on top.

Every write is conditional, so a request that arrives late or twice does nothing. A delete
writes a tombstone, because conditional DELETE is not portable. Each object carries its lineage:
a nonce for this write and for a few before it, which says after a lost reply whether it landed.
"""

import logging
import os
import re
import sys
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from statekeep_core import (
    ANY,
    BackendError,
    ConflictError,
    CorruptDataError,
    Excerpt,
    Expected,
    Item,
    PerProcess,
    Remains,
    Retry,
    StoreBackend,
    check_version,
    key_to_path,
    path_to_key,
)
from statekeep_s3._bucket import Bucket, each
from statekeep_s3._conditions import Conditions
from statekeep_s3._failures import RefusedError
from statekeep_s3._unanswered import Unanswered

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


class _State(NamedTuple):
    """What a key holds now, tombstone or not."""

    etag: str | None = None
    lineage: str = ""
    is_live: bool = False

    @staticmethod
    def of(reply: dict[str, Any] | None) -> "_State":
        if reply is None:
            return _State()
        lineage = {name.lower(): v for name, v in reply["Metadata"].items()}.get("lineage", "")
        return _State(reply["ETag"], lineage, reply["ContentLength"] != _TOMBSTONE_SIZE)

    def version(self, key: str) -> str | None:
        return f"{_tag(key)}.{self.lineage}.{self.etag}" if self.is_live else None


def _tag(key: str) -> str:
    # MinIO accepts If-Match on a missing key, so another key's version must not get that far.
    return f"{zlib.crc32(key.encode()):08x}"


class S3Store(StoreBackend):
    is_self_sufficient = True

    def __init__(self, bucket: Bucket, prefix: str) -> None:
        self._bucket = bucket
        self._prefix = prefix
        self._conditions = Conditions(bucket, prefix)
        self._unanswered = Unanswered(bucket, prefix)
        self._has_warned = False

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
        return self._list(prefix, after, limit, deleted=False)

    def _list(self, prefix: str, after: str, limit: int, *, deleted: bool) -> list[str]:
        query: dict[str, Any] = {"Prefix": self._prefix + key_to_path(prefix)}
        if after >= prefix and after:
            query["StartAfter"] = self._prefix + key_to_path(after)
        keys: list[str] = []
        # Ask for one more, since the suffix makes `after` itself sort after StartAfter.
        size = min(limit + 1, 1000)
        while len(keys) < limit:
            try:
                reply = self._bucket.request("list_objects_v2", MaxKeys=size, **query)
            except RefusedError:
                raise BackendError(f"The bucket {self._bucket.name!r} cannot be listed.") from None
            for entry in reply.get("Contents", ()):
                key = path_to_key(entry["Key"].removeprefix(self._prefix), _SUFFIX)
                if key and key > after and (entry["Size"] == _TOMBSTONE_SIZE) == deleted:
                    keys.append(key)
            if not reply.get("IsTruncated"):
                break
            query["ContinuationToken"], size = reply["NextContinuationToken"], 1000
        return sorted(keys)[:limit]

    def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        return each(self.get, keys)

    def peek_many(self, keys: Sequence[str], width: int) -> list[Excerpt | None]:
        return each(partial(self._peek, width), keys)

    def put_many(self, items: Mapping[str, bytes], if_version: Expected) -> None:
        if items:
            self._conditions.check()  # once, rather than on each thread
        each(lambda key: self.put(key, items[key], if_version), items)

    def discard(self, keys: Sequence[str]) -> None:
        guarded = self._unanswered.keys.intersection(keys)
        self._bucket.delete([self._path(key) for key in keys if key not in guarded])
        for key in guarded:
            self.delete(key, ANY)

    def sweep(self, places: Sequence[str] | None = None) -> Iterator[str]:
        self._unanswered.sweep(self._refuse_create)
        if self._bucket.is_versioned and not self._has_warned:
            self._has_warned = True
            logging.getLogger("statekeep").warning(
                "The S3 bucket %r has versioning on, so what was deleted or erased can be "
                "recovered until its old versions expire. Give it a lifecycle rule with a short "
                "NoncurrentVersionExpiration.",
                self._bucket.name,
            )
        spaces = (place for place in places or () if place.endswith("/"))
        return (key for space in spaces for key in self._list(space, "", sys.maxsize, deleted=True))

    def remains(self, key: str) -> Remains | None:
        try:
            return Remains(self._bucket.request("get_object", Key=self._path(key))["Body"])
        except RefusedError:
            return None

    def close(self) -> None:
        self._bucket.close()

    def _refuse_create(self, key: str) -> None:
        """Give a tombstone to a key that has no object."""
        if self._look(key).etag is None:
            self._swap(key, None, _State())

    def _peek(self, width: int, key: str) -> Excerpt | None:
        try:
            wanted = f"bytes=0-{_NONCE + width}"
            reply = self._bucket.request("get_object", Key=self._path(key), Range=wanted)
        except RefusedError:
            return None
        except BackendError as error:
            # An object that was emptied has no such range.
            if error.retryable:
                raise
        else:
            # A server that ignores the range sends everything, and no total.
            total = reply.get("ContentRange", "").rpartition("/")[2] or str(len(reply["Body"]))
            if total.isdigit() and (size := int(total) - _TOMBSTONE_SIZE - 1) >= 0:
                version = _State.of(reply)._replace(is_live=True).version(key)
                return Excerpt(reply["Body"][_NONCE + 1 :][: min(width, size)], size, str(version))
        item = self.get(key)
        return item and Excerpt(item.data[:width], len(item.data), item.version)

    def _path(self, key: str) -> str:
        return f"{self._prefix}{key_to_path(key)}{_SUFFIX}"

    def _write(self, key: str, data: bytes | None, if_version: Expected) -> _State | None:
        """Put `data`, or a tombstone for None. Returns None if there was nothing to delete."""
        # The condition usually says what is there, which saves asking.
        current, retry = _assumed(key, data, if_version), Retry(longest_pause=0.05)
        while True:
            if current is None:
                current = self._look(key)
                check_version(current.version(key), if_version)
            if data is None and not current.is_live:
                return None
            form_in_doubt = current.etag and not self._conditions.proven
            if written := self._swap(key, data, current):
                return written
            if form_in_doubt and self._look(key).etag == current.etag:
                self._conditions.find_form()
                continue
            if isinstance(if_version, str):
                raise ConflictError("The stored version is not the expected one.")
            current = None
            retry.after_conflict()

    def _look(self, key: str) -> _State:
        return _State.of(self._bucket.keep_trying(partial(self._bucket.head, self._path(key))))

    def _swap(self, key: str, data: bytes | None, old: _State) -> _State | None:
        """Replace exactly `old`, once. None if something else had replaced it first."""
        lineage, content = _successor(old, data)
        unanswered: list[BackendError] = []
        try:
            reply = self._conditions.put(self._path(key), old.etag, unanswered, **content)
        except RefusedError as refusal:
            if not refusal.after_unclear:
                return None
        else:
            return _State(reply["ETag"], lineage, data is not None)
        finally:
            if unanswered and old.etag is None and data is not None:
                self._unanswered.add(key)
        try:
            now = self._look(key)
        except BackendError as error:
            raise _lost_reply() from error
        return _find_write(lineage, now)


class SingleWriterStore(S3Store):
    """For a server without conditional writes: a lock in this process takes their place."""

    def __init__(self, bucket: Bucket, prefix: str) -> None:
        super().__init__(bucket, prefix)
        self._lock = PerProcess(threading.Lock)

    def put_many(self, items: Mapping[str, bytes], if_version: Expected) -> None:
        for key, data in items.items():
            self.put(key, data, if_version)

    def _write(self, key: str, data: bytes | None, if_version: Expected) -> _State | None:
        path = self._path(key)
        unclear: list[tuple[_State, str]] = []

        # Other threads may write between tries, so each try starts from a new look.
        def attempt() -> _State | None:
            with self._lock.get():
                current = _State.of(self._bucket.head(path))
                for before, lineage in unclear:
                    if current != before and (written := _find_write(lineage, current)):
                        return written
                check_version(current.version(key), if_version)
                if data is None and not current.is_live:
                    return None
                lineage, content = _successor(current, data)
                try:
                    reply = self._bucket.send("put_object", Key=path, **content)
                except BackendError as error:
                    if error.outcome_unknown:
                        unclear.append((current, lineage))
                    raise
                return _State(reply["ETag"], lineage, data is not None)

        return self._bucket.keep_trying(attempt)


def _successor(old: _State, data: bytes | None) -> tuple[str, dict[str, Any]]:
    """The lineage of the object that follows `old`, and the arguments of its PUT."""
    nonce = os.urandom(_NONCE // 2).hex()
    lineage = (nonce + old.lineage)[:_LINEAGE]
    parts = (b"x",) if data is None else (b"\n", data, b"\n")
    return lineage, {"Body": b"".join((nonce.encode(), *parts)), "Metadata": {"lineage": lineage}}


def _find_write(lineage: str, now: _State) -> _State | None:
    """What the write with this lineage stored, or None if it is not in the object's past."""
    past = re.findall(f".{{{_NONCE}}}", now.lineage)
    ours, base = lineage[:_NONCE], lineage[_NONCE : 2 * _NONCE]
    if ours in past:
        return now if past[0] == ours else _State("replaced", lineage, is_live=True)
    if past and (base in past[1:] or len(now.lineage) < _LINEAGE):
        return None
    raise _lost_reply()


def _lost_reply() -> BackendError:
    return BackendError("A reply from S3 was lost.", retryable=True, outcome_unknown=True)


def _assumed(key: str, data: bytes | None, if_version: Expected) -> _State | None:
    if if_version is None and data is not None and len(data) < _WORTH_A_LOOK:
        return _State()
    if if_version is ANY or if_version is None:
        return None
    match = _VERSION.fullmatch(if_version)
    return _State(match[3], match[2], is_live=True) if match and match[1] == _tag(key) else None
