"""`az://container/prefix`. Each key is one blob, and its version is the blob's ETag."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, cast

from azure.core import MatchConditions, exceptions
from azure.core.pipeline.transport import RequestsTransport
from azure.storage.blob import ContainerClient
from pydantic import Field

import statekeep_core as backend
from statekeep_core import ANY, BackendError, ConfigError, ConflictError, Excerpt, Expected, Item

__all__: list[str] = []

# A key's slash becomes a dot, so that an account with real folders lists in the same order.
_NAME = re.compile(r"([0-9a-z]+)\.([0-9a-z]*)-")
_MOST_BYTES = 32_000_000
# Each worker may make several requests at once. A connection is only opened when it is needed.
_POOL_SIZE = 1024
_CONFLICTS = {"BlobAlreadyExists", "ConditionNotMet", "ContainerAlreadyExists"}


class _NoBlobError(ConflictError):
    pass


class _NoContainerError(BackendError):
    pass


class AzureOptions(backend.Options):
    address_fields = frozenset({"container", "prefix"})

    container: str
    prefix: str
    account: str | None = Field(
        None, pattern="^[0-9a-z]{3,24}$", description="In place of the account in the environment"
    )
    timeout: float = Field(8, gt=0, le=3600, description="Seconds to wait for a reply, and retry")

    @classmethod
    def from_uri(cls, uri: backend.Uri) -> dict[str, Any]:
        if uri.user or uri.password or not re.fullmatch("[0-9a-z][0-9a-z-]{2,62}", uri.host):
            raise ConfigError(
                "An az URI is az://container/prefix. A container's name has 3 to 63 small letters, "
                "digits and hyphens. The account goes in ?account=, and no credentials go in it."
            )
        prefix = "".join(f"{segment}/" for segment in uri.path.split("/") if segment)
        # A blob's name has 1,024 characters, and the longest key takes 866 of them.
        if len(prefix) > 150 or not prefix.isprintable() or "./" in prefix or "\\" in prefix:
            raise ConfigError(
                "An az prefix has at most 150 printable characters, with no backslash, "
                "and no dot before a slash."
            )
        return {"container": uri.host, "prefix": prefix}


class AzureStore(backend.StoreBackend):
    needs_shielding = True

    def __init__(self, options: AzureOptions, create: bool) -> None:
        # Up to this size, a blob is read or written in one request.
        self.limits = backend.Limits(max_value_bytes=_MOST_BYTES, patience=options.timeout)
        self._options = options
        self._may_create = create
        self._has_read = self._has_warned = False
        self._client = backend.PerProcess(lambda: _client(options))

    def get(self, key: str) -> Item | None:
        try:
            with self._request() as container:
                blob = container.download_blob(self._name(key))
                item = Item(blob.readall(), blob.properties.etag)
        except _NoBlobError:
            item = None
        except _NoContainerError:
            # Create it only on opening. Later, that would make a deleted store look empty.
            if self._has_read:
                raise
            if self._may_create:
                with suppress(ConflictError), self._request() as container:
                    container.create_container()
            item = None
        self._has_read = True
        return item

    def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        return list(backend.in_parallel(self.get, keys))

    def peek_many(self, keys: Sequence[str], width: int) -> list[Excerpt | None]:
        return list(backend.in_parallel(lambda key: self._peek(key, width), keys))

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        with self._request(writes=True) as container:
            blob = container.get_blob_client(self._name(key))
            reply = blob.upload_blob(data, overwrite=if_version is not None, **_if(if_version))
            return str(reply["etag"])

    def delete(self, key: str, if_version: Expected) -> bool:
        if if_version is None:
            backend.check_version((item := self.get(key)) and item.version, None)
            return False
        with suppress(_NoBlobError), self._request(writes=True) as container:
            container.delete_blob(self._name(key), delete_snapshots="include", **_if(if_version))
            return True
        backend.check_version(None, if_version)
        return False

    def discard(self, keys: Sequence[str]) -> None:
        list(backend.in_parallel(lambda key: self.delete(key, ANY), keys))

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        root = self._options.prefix
        # `start_from` is a whole path, of any depth in a listing without a delimiter such as this.
        # It only saves requests, so a server may ignore it, as Azurite does.
        more: Any = {"start_from": root + after.replace("/", ".")} if after > prefix else {}
        with self._request() as container:
            names = container.list_blob_names(
                name_starts_with=root + prefix.replace("/", "."),
                results_per_page=min(max(limit + 1, 1000 if more else 1), 5000),
                **more,
            )
            found = (_NAME.fullmatch(name, len(root)) for name in names)
            keys = ("/".join(match.groups()) for match in found if match)
            return list(islice((key for key in keys if key > after), limit))

    def sweep(self, places: Sequence[str] | None = None) -> None:
        """Warn, once, if the account keeps what is deleted. Deleting an empty blob shows that."""
        if self._has_warned:
            return
        name = f"{self._options.prefix}probe-{backend.new_version()}"
        with self._request() as container:
            blob = container.get_blob_client(name)
            is_versioned = blob.upload_blob(b"").get("version_id")
            blob.delete_blob()
            if is_versioned or any(container.list_blobs(name, include=["deleted"])):
                self._has_warned = True
                logging.getLogger("statekeep").warning(
                    "The Azure container %r has %s on, so what was deleted or erased can be "
                    "recovered until Azure removes its copies. Switch that off for the account, "
                    "or give the copies a short lifetime.",
                    self._options.container,
                    "blob versioning" if is_versioned else "soft delete",
                )

    def close(self) -> None:
        if self._client.made:
            self._client.made.close()

    def _peek(self, key: str, width: int) -> Excerpt | None:
        try:
            with self._request() as container:
                blob = container.download_blob(self._name(key), 0, width)
                size = int(str(blob.properties.content_range).rpartition("/")[2])
                return Excerpt(blob.readall(), size, blob.properties.etag)
        except _NoBlobError:
            return None
        except BackendError as error:
            # An empty blob has no such range. `get` reads it, and explains any other refusal.
            if error.retryable:
                raise
        item = self.get(key)
        return item and Excerpt(item.data[:width], len(item.data), item.version)

    def _name(self, key: str) -> str:
        return f"{self._options.prefix}{key.replace('/', '.')}-"

    @contextmanager
    def _request(self, *, writes: bool = False) -> Iterator[ContainerClient]:
        try:
            yield self._client.get()
        except exceptions.AzureError as error:
            raise _explain(error, self._options.container, writes) from None


def _client(options: AzureOptions) -> ContainerClient:
    settings: Any = {
        "container_name": options.container,
        "retry_total": 0,
        "transport": _transport(options.timeout),
    }
    if not options.account and (text := os.environ.get("AZURE_STORAGE_CONNECTION_STRING")):
        try:
            return ContainerClient.from_connection_string(text.strip(), **settings)
        except (ValueError, KeyError):
            raise ConfigError("AZURE_STORAGE_CONNECTION_STRING is not well formed.") from None
    if not (account := options.account or os.environ.get("AZURE_STORAGE_ACCOUNT")):
        raise ConfigError(
            "Which storage account? Add ?account= to the URI, or set AZURE_STORAGE_ACCOUNT or "
            "AZURE_STORAGE_CONNECTION_STRING."
        )
    from azure.identity import DefaultAzureCredential  # noqa: PLC0415 (it is slow to import)

    address = f"https://{account}.blob.core.windows.net"
    return ContainerClient(address, credential=DefaultAzureCredential(), **settings)


def _transport(timeout: float) -> RequestsTransport:
    """Return Azure's transport, with a pool of more than its usual ten connections."""
    transport: Any = RequestsTransport(connection_timeout=timeout, read_timeout=timeout)
    transport.open()
    for adapter in transport.session.adapters.values():
        adapter.init_poolmanager(1, _POOL_SIZE)
    return cast(RequestsTransport, transport)


def _if(if_version: Expected) -> dict[str, Any]:
    if not isinstance(if_version, str):
        return {}
    if not re.fullmatch(r'"\w+"', if_version, re.ASCII):
        raise ConflictError("The stored version is not the expected one.")
    return {"etag": if_version, "match_condition": MatchConditions.IfNotModified}


def _explain(error: exceptions.AzureError, container: str, writes: bool) -> Exception:
    """Azure's own messages can quote a signature, so only its codes are repeated."""
    code, status = getattr(error, "error_code", None), getattr(error, "status_code", None)
    code = getattr(code, "value", code)
    if code in _CONFLICTS or code == "BlobNotFound":
        kind = ConflictError if code in _CONFLICTS else _NoBlobError
        return kind("The stored version is not the expected one.")
    if code == "ContainerNotFound":
        return _NoContainerError(f"Azure has no container {container!r}.")
    if status in (401, 403) or isinstance(error, exceptions.ClientAuthenticationError):
        return BackendError(
            f"Access to the container {container!r} was denied ({code or 'no credentials'}). "
            "Check the credentials, and that they have the role Storage Blob Data Contributor."
        )
    broke = status is None or status >= 500 or status in (200, 206, 408)
    was_sent = not isinstance(error, exceptions.ServiceRequestError)
    return BackendError(
        f"A request to Azure failed ({code or status or type(error).__name__}).",
        retryable=broke or status == 429,
        outcome_unknown=writes and broke and was_sent and code != "ServerBusy",
    )


@backend.hookimpl
def statekeep_options() -> type[backend.Options]:
    return AzureOptions


@backend.hookimpl
def statekeep_open_store(options: AzureOptions, create: bool) -> AzureStore:
    return AzureStore(options, create)
