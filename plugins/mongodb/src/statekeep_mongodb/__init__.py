"""`mongodb://` and `mongodb+srv://`. Each key is one document, written to a majority."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import quote, urlencode

import pymongo
from pydantic import Field, SecretStr
from pymongo import errors
from pymongo.collection import Collection
from pymongo.common import URI_OPTIONS_VALIDATOR_MAP
from pymongo.read_concern import ReadConcern

import statekeep_core as backend
from statekeep_core import ANY, BackendError, ConfigError, ConflictError, Excerpt, Expected, Item

__all__: list[str] = []

_SECRET = {"tlscertificatekeyfilepassword", "authmechanismproperties"}
# MongoDB cannot send part of a binary field, so a large value has its start and size beside it.
_LARGE, _START = 16_000, 1024
_EXCERPT = {"$project": {"v": 1, "size": 1, "d": {"$ifNull": ["$start", "$d"]}}}
_DUPLICATE_KEY = 11000
# Cosmos DB's answer when its request units are used up. The request was not carried out.
_THROTTLED = 16500
# The server is not the primary, is stopping, is busy, or cannot reach the others.
_PASSING = {6, 7, 50, 64, 89, 91, 112, 134, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436}


class MongoOptions(backend.Options):
    address_fields = frozenset({"server", "user", "password", "database", "secrets"})
    drivers = frozenset({"srv"})

    server: str
    user: str | None
    password: SecretStr | None
    database: str
    secrets: dict[str, str] = Field(repr=False)
    client: dict[str, str] = Field({}, description="The URI's options for MongoDB's own client")
    collection: str = Field("statekeep", min_length=1, description="The collection that is used")
    timeout: float = Field(30, gt=0, le=3600, description="Seconds to wait for a primary or reply")

    @classmethod
    def passes_on(cls, name: str) -> bool:
        return name.lower() in URI_OPTIONS_VALIDATOR_MAP

    @classmethod
    def from_uri(cls, uri: backend.Uri) -> dict[str, Any]:
        given = {name: value for name, value in uri.query.items() if cls.passes_on(name)}
        return {
            "server": f"mongodb{uri.driver and '+srv'}://{quote(uri.host, safe=':,[]')}",
            "user": uri.user,
            "password": uri.password or os.environ.get("STATEKEEP_MONGODB_PASSWORD"),
            "database": uri.path.strip("/"),
            "secrets": {name: given.pop(name) for name in list(given) if name.lower() in _SECRET},
            "client": given,
        }

    def to_uri(self, uri: backend.Uri) -> str:
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        return f"{self.server.replace('://', f'://{user}')}/{quote(self.database)}"


class MongoStore(backend.StoreBackend):
    needs_shielding = True

    def __init__(self, options: MongoOptions) -> None:
        # A document holds 16 MiB.
        self.limits = backend.Limits(
            max_value_bytes=16_000_000, max_batch=1000, head_bytes=32_000, patience=options.timeout
        )
        self._collection = backend.PerProcess(lambda: _collection(options))
        # A primary that has been replaced without knowing it would give stale "majority" reads.
        asked = {name.lower(): value for name, value in options.client.items()}
        self._is_linearizable = asked.get("readconcernlevel") != "majority"

    def get(self, key: str) -> Item | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        wanted = {"_id": keys[0] if len(keys) == 1 else {"$in": list(keys)}}
        with self._request() as items:
            rows = items.find(wanted, batch_size=len(keys) + 1)
            found = {row["_id"]: Item(row["d"], row["v"]) for row in rows}
        return list(map(found.get, keys))

    def peek_many(self, keys: Sequence[str], width: int) -> list[Excerpt | None]:
        if width > _START:
            return super().peek_many(keys, width)
        wanted = {"$match": {"_id": {"$in": list(keys)}}}
        with self._request() as items:
            found = {
                row["_id"]: Excerpt(row["d"][:width], row.get("size", len(row["d"])), row["v"])
                for row in items.aggregate([wanted, _EXCERPT], batchSize=len(keys) + 1)
            }
        return list(map(found.get, keys))

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        row = _row(key, data)
        with self._request(writes=True) as items:
            if if_version is None:
                items.insert_one(row)
            elif if_version is ANY:
                items.replace_one({"_id": key}, row, upsert=True)
            elif not items.replace_one({"_id": key, "v": if_version}, row).matched_count:
                raise ConflictError("The stored version is not the expected one.")
        return str(row["v"])

    def put_many(self, items: Mapping[str, bytes], if_version: backend.Anything | None) -> None:
        rows = [_row(key, data) for key, data in items.items()]
        with self._request(writes=True) as collection:
            if if_version is None:
                collection.insert_many(rows)
            else:
                writes = [pymongo.ReplaceOne({"_id": row["_id"]}, row, upsert=True) for row in rows]
                collection.bulk_write(writes)

    def delete(self, key: str, if_version: Expected) -> bool:
        if if_version is None:
            backend.check_version((item := self.get(key)) and item.version, None)
            return False
        with self._request(writes=True) as items:
            wanted = {"_id": key} if if_version is ANY else {"_id": key, "v": if_version}
            if items.delete_one(wanted).deleted_count:
                return True
        backend.check_version(None, if_version)
        return False

    def discard(self, keys: Sequence[str]) -> None:
        with self._request(writes=True) as items:
            items.delete_many({"_id": {"$in": list(keys)}})

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        wanted = {"_id": {"$gte": prefix, "$gt": after, "$lt": prefix + "~"}}
        with self._request() as items:
            rows = items.find(wanted, ["_id"], limit=limit, sort=[("_id", 1)], batch_size=limit)
            # To MongoDB, a limit of 0 means all.
            return [row["_id"] for row in rows] if limit else []

    def set_up(self) -> None:
        retry = backend.Retry(self.limits.patience)
        while True:
            try:
                self._check_collation()
                self._choose_read_concern()
                return
            except BackendError as error:
                retry.after_failure(error)

    def _choose_read_concern(self) -> None:
        """A single server needs no linearizable reads, and refuses them, as some services do."""
        try:
            self.get("meta/format")
        except BackendError as error:
            if error.retryable:
                raise
            self._is_linearizable = False

    def _check_collation(self) -> None:
        """Refuse a collection whose index would sort keys as words, and so hide them from scans."""
        with self._request() as items:
            collation = items.index_information().get("_id_", {}).get("collation", {})
        if (locale := collation.get("locale", "simple")) != "simple":
            raise ConfigError(
                f"The collection {items.name!r} has a default collation ({locale!r}), under which "
                "keys cannot be listed. Name a new one with ?collection=. To keep what is stored, "
                f"first run db.getCollection({items.name!r}).aggregate([{{$out: 'NEW_NAME'}}])."
            )

    def close(self) -> None:
        if self._collection.made is not None:
            self._collection.made.database.client.close()

    @contextmanager
    def _request(self, *, writes: bool = False) -> Iterator[Collection[Any]]:
        try:
            items = self._collection.get()
            if self._is_linearizable and not writes:
                items = items.with_options(read_concern=ReadConcern("linearizable"))
            yield items
        except errors.PyMongoError as error:
            raise _explain(error, writes) from None


def _row(key: str, data: bytes) -> dict[str, Any]:
    row = {"_id": key, "v": backend.new_version(), "d": data}
    return row | {"start": data[:_START], "size": len(data)} if len(data) > _LARGE else row


def _collection(options: MongoOptions) -> Collection[Any]:
    wait = str(int(options.timeout * 1000))
    query = dict.fromkeys(("serverselectiontimeoutms", "sockettimeoutms", "connecttimeoutms"), wait)
    query["retryreads"] = "false"  # the core retries them, so this would only double each wait
    query |= {name.lower(): value for name, value in (options.client | options.secrets).items()}
    password = options.password.get_secret_value() if options.password else None
    login: Any = {"username": options.user, "password": password} if options.user else {}
    address = f"{options.server}/{quote(options.database)}?{urlencode(query, quote_via=quote)}"
    try:
        client = pymongo.MongoClient[Any](address, **login)
    except (ValueError, OSError) as error:
        raise ConfigError(f"The MongoDB URI is not usable: {error}") from None
    # Whatever the URI says, since anything less could lose a write or give a stale read.
    return client.get_default_database("statekeep").get_collection(
        options.collection,
        read_preference=pymongo.ReadPreference.PRIMARY,
        write_concern=pymongo.WriteConcern("majority", j=True),
        read_concern=ReadConcern("majority"),
    )


def _explain(error: errors.PyMongoError, writes: bool) -> Exception:
    if isinstance(error, errors.ConfigurationError | errors.InvalidName):
        return ConfigError(f"The MongoDB URI is not usable: {error}")
    if isinstance(error, errors.OperationFailure):
        details = error.details or {}
        [cause, *_] = details.get("writeConcernErrors") or details.get("writeErrors") or [details]
        if cause.get("code") == _DUPLICATE_KEY:
            return ConflictError("The key exists.")
        if cause.get("code") == _THROTTLED:
            return BackendError("MongoDB is busy: the request rate is too large.", retryable=True)
        passes = cause.get("code") in _PASSING or error.has_error_label("RetryableError")
        is_unclear = passes or isinstance(error, errors.WriteConcernError | errors.BulkWriteError)
        message = f"MongoDB refused a request: {cause.get('errmsg')!r}."
        return BackendError(message, retryable=passes, outcome_unknown=writes and is_unclear)
    # The client may have sent a write once before it gave up looking for a primary.
    return BackendError(
        f"MongoDB did not answer: {str(error).partition(', Timeout:')[0]}",
        retryable=isinstance(error, errors.ConnectionFailure),
        outcome_unknown=writes,
    )


@backend.hookimpl
def statekeep_options() -> type[backend.Options]:
    return MongoOptions


@backend.hookimpl
def statekeep_open_store(options: MongoOptions) -> MongoStore:
    store = MongoStore(options)
    with ExitStack() as undo:
        undo.callback(store.close)
        store.set_up()
        undo.pop_all()
    return store
