"""The base classes for layers, and what opening a store loads and checks."""

import subprocess
import sys
import uuid

import pytest

import statekeep
import statekeep_core
import statekeep_encryption
import statekeep_memory
from statekeep_core import (
    ANY,
    CheckpointerBackend,
    CheckpointerLayer,
    StoreBackend,
    StoreLayer,
    connect,
)
from statekeep_memory._backend import MemoryStore


class Reversing(StoreLayer):
    def get(self, key):
        item = self.inner.get(key)
        return item and item._replace(data=item.data[::-1])

    def put(self, key, data, if_version):
        return self.inner.put(key, data[::-1], if_version)


def test_no_batch_goes_past_a_layer_that_changes_single_calls():
    inner = MemoryStore()
    layer = Reversing(inner)
    layer.put_many(dict.fromkeys(["k/a", "k/b", "k/c"], b"ab"), ANY)
    keys = layer.scan(prefix="k/", after="", limit=9)
    assert [item.data for item in inner.get_many(keys)] == [b"ba"] * 3
    assert [item.data for item in layer.get_many(keys)] == [b"ab"] * 3
    assert [found[:2] for found in layer.peek_many(keys, 1)] == [(b"a", 2)] * 3


class Committing(Reversing):
    def commit(self, puts, discards, append=None):
        return self.inner.commit(puts, discards, append)


class Deleting(Committing):
    def delete(self, key, if_version):
        return False


class Appending(CheckpointerLayer):
    def append(self, key, records, if_version):
        return self.inner.append(key, [record[::-1] for record in records], if_version)


def same(backend):
    return backend


@pytest.mark.parametrize(
    ("store", "logs", "can_commit"),
    [
        (same, same, True),
        (StoreLayer, CheckpointerLayer, True),
        (Committing, Appending, True),
        (Reversing, same, False),
        (Deleting, same, False),
        (same, Appending, False),
        (StoreLayer, Appending, False),
        (StoreLayer, lambda logs: CheckpointerLayer(logs, before_write=print), False),
    ],
)
def test_no_commit_goes_past_a_layer_that_changes_writes(monkeypatch, store, logs, can_commit):
    wrap_store, wrap_logs = store, logs
    for name, hook in {
        "statekeep_wrap_store": lambda store: wrap_store(store),
        "statekeep_wrap_checkpointer": lambda checkpointer: wrap_logs(checkpointer),
    }.items():
        monkeypatch.setattr(statekeep_encryption, name, statekeep_core.hookimpl(hook))
    name = uuid.uuid4().hex
    layered = connect(f"encrypted+memory://{name}", keys=statekeep_encryption.generate_key()).store
    assert layered.can_commit is can_commit
    assert statekeep_memory._named[name].can_commit
    statekeep_memory._named[name].can_commit = False
    assert not layered.can_commit


@pytest.mark.parametrize(
    ("layer", "contract"), [(StoreLayer, StoreBackend), (CheckpointerLayer, CheckpointerBackend)]
)
def test_a_layer_passes_on_every_method_of_its_contract(layer, contract):
    class Echo:
        def __getattr__(self, name):
            return lambda *arguments: (name, *arguments)

    # The core has dealt with `spaces` before a layer sees the store.
    names = {name for name in dir(contract) if callable(getattr(contract, name))} - {"spaces"}
    for name in [*(name for name in names if name[0] != "_"), "a_plugins_own"]:
        assert getattr(layer(Echo()), name)(1, 2) == (name, 1, 2)


def test_a_sweep_that_takes_no_places_is_refused_with_the_fix(monkeypatch):
    monkeypatch.setattr(MemoryStore, "sweep", lambda self: None)
    with pytest.raises(statekeep.PluginError, match=r"Make it sweep\(self, places=None\)"):
        statekeep.open("memory://")


def test_the_engine_exports_the_cores_own_objects():
    from statekeep import backend  # noqa: PLC0415

    assert all(getattr(backend, name) is getattr(statekeep_core, name) for name in backend.__all__)
    assert statekeep.ConfigError is backend.ConfigError


def test_a_backend_opens_without_the_engine_or_the_layers_for_plain_stores():
    code = "import sys, statekeep_core; statekeep_core.connect('memory://'); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "statekeep_memory" in loaded
    assert not loaded & {"statekeep", "statekeep_core._plain"}
