"""`dynamodb://table`. A key's space is its partition, and its name is its sort key."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import botocore.session
from botocore import exceptions
from botocore.config import Config
from pydantic import Field

import statekeep_core as backend
from statekeep_core import ANY, BackendError, ConfigError, ConflictError, Expected, Item

__all__: list[str] = []

_BUSY = {
    "LimitExceededException",
    "ProvisionedThroughputExceededException",
    "ReplicatedWriteConflictException",
    "RequestLimitExceeded",
    "ThrottlingException",
    "TransactionConflictException",
}
# The core keeps the bodies of large values in these spaces, and never lists them. Each starts with
# an empty row, which is all that `spaces` then reads of it.
_BODIES, _FIRST = "parts0", "!"
_SCAN_SEGMENTS = 8
_NEVER_SENT = exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError
_BROKEN = exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.ChecksumError


class _NoTableError(BackendError):
    pass


class DynamoOptions(backend.Options):
    address_fields = frozenset({"table"})

    table: str
    endpoint_url: str | None = Field(
        None, pattern=r"^https?://[^@?\s]+$", description="A server other than AWS's"
    )
    region: str | None = Field(None, description="In place of the region in AWS's settings")
    profile: str | None = Field(None, description="A profile in AWS's settings")
    timeout: float = Field(8, gt=0, le=3600, description="Seconds to wait for a reply, and retry")

    @classmethod
    def from_uri(cls, uri: backend.Uri) -> dict[str, Any]:
        is_name = re.fullmatch(r"[\w.-]{3,255}", uri.host, re.ASCII)
        if uri.user or uri.password or uri.path.strip("/") or not is_name:
            raise ConfigError(
                "A dynamodb URI is dynamodb://table, with a name of 3 to 255 characters. "
                "Credentials come from AWS's settings, and an address goes in ?endpoint_url=."
            )
        return {"table": uri.host}


class DynamoStore(backend.StoreBackend):
    needs_shielding = True

    def __init__(self, options: DynamoOptions) -> None:
        # An item holds 400 KB with its names, and each kilobyte that is written is billed.
        self.limits = backend.Limits(
            max_value_bytes=400_000, max_batch=100, head_bytes=6000, patience=options.timeout
        )
        self._table = options.table
        self._has_first_row: set[str] = set()
        self._client = backend.PerProcess(lambda: _client(options))

    def get(self, key: str) -> Item | None:
        found = self._call("get_item", Key=_key(key), ConsistentRead=True).get("Item")
        return _item(found) if found else None

    def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        found: dict[str, Item] = {}
        left, retry = list(map(_key, set(keys))), backend.Retry(self.limits.patience, routine=True)
        # A reply holds at most 16 MB, so only one that brings nothing counts as a failure.
        while left:
            wanted = {self._table: {"Keys": left, "ConsistentRead": True}}
            reply = self._page("batch_get_item", has_begun=bool(found), RequestItems=wanted)
            rows = reply["Responses"].get(self._table, ())
            found |= {row["s"]["S"] + row["n"]["S"]: _item(row) for row in rows}
            asked, left = (
                left,
                reply.get("UnprocessedKeys", {}).get(self._table, {}).get("Keys", []),
            )
            if len(left) < len(asked):
                retry = backend.Retry(self.limits.patience, routine=True)
            else:
                retry.after_failure(BackendError("DynamoDB is busy.", retryable=True))
        return list(map(found.get, keys))

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        version, space = backend.new_version(), key.partition("/")[0]
        if space.startswith(_BODIES) and space not in self._has_first_row:
            self._call("put_item", Item={"s": {"S": space}, "n": {"S": _FIRST}})
            self._has_first_row.add(space)
        item = _key(key) | {"v": {"S": version}, "d": {"B": data}}
        self._call("put_item", Item=item, **_condition(if_version))
        return version

    def delete(self, key: str, if_version: Expected) -> bool:
        # Asking for the old item would send all its data back, and a condition costs nothing.
        condition = _condition(if_version) or {"ConditionExpression": "attribute_exists(v)"}
        try:
            self._call("delete_item", Key=_key(key), **condition)
        except ConflictError:
            if if_version is ANY:
                return False
            raise
        return if_version is not None

    def discard(self, keys: Sequence[str]) -> None:
        list(backend.in_parallel(lambda key: self.delete(key, ANY), keys))

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        space = prefix.partition("/")[0]
        low, high = max(prefix, after + "!"), prefix + "~"
        values = {":s": space, ":low": low[len(space) :], ":high": high[len(space) :]}
        query: dict[str, Any] = {
            "KeyConditionExpression": "s = :s AND n BETWEEN :low AND :high",
            "ExpressionAttributeValues": {name: {"S": value} for name, value in values.items()},
            "ProjectionExpression": "n",
            "ConsistentRead": True,
        }
        keys: list[str] = []
        # A page ends after a megabyte of items, however few keys that makes.
        while low <= high and len(keys) < limit:
            page = self._page("query", has_begun=bool(keys), Limit=limit - len(keys), **query)
            keys += (space + row["n"]["S"] for row in page["Items"])
            if "LastEvaluatedKey" not in page:
                break
            query["ExclusiveStartKey"] = page["LastEvaluatedKey"]
        return keys

    def spaces(self) -> set[str]:
        return set().union(*backend.in_parallel(self._spaces_in, range(_SCAN_SEGMENTS)))

    def close(self) -> None:
        if self._client.made:
            self._client.made.close()

    def set_up(self, create: bool) -> None:
        """A new table takes some seconds, and is missing until then."""
        retry, is_ordered = backend.Retry(self.limits.patience), False
        while True:
            try:
                self.get("meta/format")
                return
            except _NoTableError as error:
                if not create:
                    raise backend.NotFoundError(str(error)) from None
                if not is_ordered:
                    self._create()
                    retry, is_ordered = backend.Retry(120, routine=True), True
                retry.after_failure(BackendError(str(error), retryable=True))
            except BackendError as error:
                retry.after_failure(error)

    def _create(self) -> None:
        with suppress(ConflictError):
            self._call(
                "create_table",
                AttributeDefinitions=[{"AttributeName": n, "AttributeType": "S"} for n in "sn"],
                KeySchema=[
                    {"AttributeName": "s", "KeyType": "HASH"},
                    {"AttributeName": "n", "KeyType": "RANGE"},
                ],
                BillingMode="PAY_PER_REQUEST",
            )

    def _spaces_in(self, segment: int) -> set[str]:
        """Read one row of each partition: each page starts after the last one's whole partition."""
        scan: dict[str, Any] = {"ProjectionExpression": "s", "ConsistentRead": True, "Limit": 1}
        scan |= {"Segment": segment, "TotalSegments": _SCAN_SEGMENTS}
        spaces: set[str] = set()
        while True:
            page = self._page("scan", has_begun=True, **scan)
            spaces.update(row["s"]["S"] for row in page["Items"])
            if "LastEvaluatedKey" not in page:
                return spaces
            scan["ExclusiveStartKey"] = page["LastEvaluatedKey"] | {"n": {"S": "~"}}

    def _page(self, operation: str, *, has_begun: bool, **arguments: Any) -> Any:
        """Read one of several pages. A later one is retried here, as the core would start over."""
        retry = backend.Retry(self.limits.patience)
        while True:
            try:
                return self._call(operation, **arguments)
            except BackendError as error:
                if not has_begun:
                    raise
                retry.after_failure(error)

    def _call(self, operation: str, **arguments: Any) -> Any:
        table = {} if "RequestItems" in arguments else {"TableName": self._table}
        try:
            return getattr(self._client.get(), operation)(**table, **arguments)
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            writes = operation in ("put_item", "delete_item")
            failure = _explain(error, self._table, writes)
        # Raised outside the handler, because botocore's error can quote credentials.
        raise failure


def _client(options: DynamoOptions) -> Any:
    config = Config(
        retries={"total_max_attempts": 1, "mode": "standard"},
        connect_timeout=min(options.timeout, 3),
        read_timeout=options.timeout,
        max_pool_connections=1024,
        parameter_validation=False,
    )
    session = botocore.session.Session(profile=options.profile)
    return session.create_client(
        "dynamodb", options.region, endpoint_url=options.endpoint_url, config=config
    )


def _explain(error: Exception, table: str, writes: bool) -> Exception:
    if isinstance(error, _BROKEN):
        message = f"DynamoDB did not answer ({type(error).__name__})."
        was_sent = not isinstance(error, _NEVER_SENT)
        return BackendError(message, retryable=True, outcome_unknown=writes and was_sent)
    if not isinstance(error, exceptions.ClientError):
        return ConfigError(f"The AWS credentials or settings are not usable: {error}")
    code, said = error.response["Error"].get("Code"), error.response["Error"].get("Message")
    if code in ("ConditionalCheckFailedException", "ResourceInUseException"):
        return ConflictError("The stored version is not the expected one.")
    if code == "ResourceNotFoundException":
        return _NoTableError(f"DynamoDB has no table {table!r} in this region.")
    broke = error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500
    # The other messages about signatures repeat the request's headers.
    detail = f": {said!r}" if code in ("AccessDeniedException", "ValidationException") else ""
    return BackendError(
        f"DynamoDB answered {code} for the table {table!r}{detail}.",
        retryable=broke or code in _BUSY,
        outcome_unknown=writes and broke,
    )


def _key(key: str) -> dict[str, Any]:
    space, slash, name = key.partition("/")
    return {"s": {"S": space}, "n": {"S": slash + name}}


def _item(row: Any) -> Item:
    return Item(row["d"]["B"], row["v"]["S"])


def _condition(if_version: Expected) -> dict[str, Any]:
    if isinstance(if_version, str):
        # An expression takes no empty string.
        values = {":v": {"S": if_version or "-"}}
        return {"ConditionExpression": "v = :v", "ExpressionAttributeValues": values}
    return {} if if_version is ANY else {"ConditionExpression": "attribute_not_exists(v)"}


@backend.hookimpl
def statekeep_options() -> type[backend.Options]:
    return DynamoOptions


@backend.hookimpl
def statekeep_open_store(options: DynamoOptions, create: bool) -> DynamoStore:
    store = DynamoStore(options)
    store.set_up(create)
    return store
