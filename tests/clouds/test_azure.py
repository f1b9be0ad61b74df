import asyncio
import threading
from contextlib import closing

import pytest
from azure.storage.blob import BlobClient, BlobProperties, ContainerClient
from urllib3 import HTTPConnectionPool

import statekeep
from statekeep import BackendError, ConfigError, NotFoundError
from statekeep.backend import connect, scan_all
from support.clouds import AZURE_KEY


def test_the_container_is_made_on_demand_and_its_loss_is_not_emptiness(azure_uri, azurite):
    container = ContainerClient.from_connection_string(azurite, azure_uri.split("/")[2])
    with pytest.raises(NotFoundError):
        statekeep.open(azure_uri, create=False)
    assert not container.exists()
    with statekeep.open(azure_uri) as keep:
        container.delete_container()
        with pytest.raises(BackendError, match="no container"):
            keep.store.get("k")


def test_an_erase_spares_other_blobs_and_a_store_below(azure_uri, azurite):
    container = ContainerClient.from_connection_string(azurite, azure_uri.split("/")[2])
    with statekeep.open(azure_uri) as keep, statekeep.open(f"{azure_uri}/keys/") as below:
        container.upload_blob("agents/keys.ab", b"theirs")
        below.store.set("k", 1)
        keep.erase(everything=True)
        assert (list(keep.store.keys()), below.store.get("k")) == ([], 1)
    assert container.download_blob("agents/keys.ab").readall() == b"theirs"


def test_the_pool_keeps_a_connection_for_each_of_40_writers(azure_uri, monkeypatch, caplog):
    together, take = threading.Barrier(40, timeout=60), HTTPConnectionPool._get_conn

    def take_together(pool, timeout=None):
        connection = take(pool, timeout)
        together.wait()
        return connection

    async def write(store):
        await asyncio.gather(*(store.aset(str(n), n) for n in range(40)))

    with statekeep.open(azure_uri, workers=40) as keep:
        with monkeypatch.context() as patch:
            patch.setattr(HTTPConnectionPool, "_get_conn", take_together)
            asyncio.run(write(keep.store))
        assert len(list(keep.store.keys())) == 40
    assert "pool is full" not in caplog.text


@pytest.mark.parametrize("feature", [None, "soft delete", "blob versioning"])
def test_an_erase_says_if_the_account_keeps_copies(azure_uri, monkeypatch, caplog, feature):
    """Azurite has neither feature, so its replies are changed to those that Azure documents."""
    upload, listing = BlobClient.upload_blob, ContainerClient.list_blobs

    def upload_a_version(*arguments, **options):
        return upload(*arguments, **options) | {"version_id": "2025-01-01T00:00:00.0000000Z"}

    def list_with_deleted(container, name, include):
        deleted = [BlobProperties(name=name)] if "deleted" in include else []
        return [*listing(container, name, include), *deleted]

    if feature == "soft delete":
        monkeypatch.setattr(ContainerClient, "list_blobs", list_with_deleted)
    elif feature:
        monkeypatch.setattr(BlobClient, "upload_blob", upload_a_version)
    with statekeep.open(azure_uri) as keep:
        keep.namespace("ann").store.set("k", 1)
        assert "recovered" not in caplog.text
        keep.namespace("ann").erase()
    said = [message for message in caplog.messages if "can be recovered" in message]
    assert [f"has {feature} on" in message for message in said] == ([True] if feature else [])


def test_pages_under_a_nested_prefix_are_whole_where_start_from_is_honoured(azure_uri, monkeypatch):
    """Azure starts at that whole path, inclusive. Azurite ignores it."""
    names, starts = ContainerClient.list_blob_names, []

    def starting_from(container, start_from="", **options):
        starts.append(start_from)
        return (name for name in names(container, **options) if name >= start_from)

    monkeypatch.setattr(ContainerClient, "list_blob_names", starting_from)
    keys = ["keys/a", "keys/a0", "keys/aa", "keys/b", "keys0/a"]
    with closing(connect(f"{azure_uri}/eu/prod")) as connection:
        connection.store.put_many(dict.fromkeys(keys, b""), None)
        assert list(scan_all(connection.store, "k", page=1)) == keys
    assert "agents/eu/prod/keys.a" in starts


def test_wrong_or_missing_credentials_are_named(azure_uri, azurite, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azurite.replace(AZURE_KEY, "d3Jvbmc="))
    with pytest.raises(BackendError, match="was denied"):
        statekeep.open(azure_uri)
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    with pytest.raises(ConfigError, match="Which storage account"):
        statekeep.open(azure_uri)


@pytest.mark.parametrize("address", ["A_B", "box@account.blob.core.windows.net", "box/../x"])
def test_a_wrong_uri_says_what_is_right(address):
    with pytest.raises(ConfigError, match="An az "):
        statekeep.open(f"az://{address}")
