import pytest
from azure.storage.blob import ContainerClient

import statekeep
from statekeep import BackendError, ConfigError, NotFoundError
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
