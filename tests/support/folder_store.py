"""Fixtures for tests that look at the files of a store, and run commands on it."""

import pytest

import statekeep


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "kept"


@pytest.fixture
def keep(folder, monkeypatch):
    """An empty store, which commands use by default. It caches nothing, so it sees damage."""
    uri = f"{folder.as_uri()}?sync=false&cache_bytes=0"
    monkeypatch.setenv("STATEKEEP_URI", uri)
    with statekeep.open(uri) as opened:
        yield opened
