"""Stored data names a class by its module, so each must still be found under its old name."""

import sys

import pytest

import statekeep
from release.stored_classes import instances
from support.programs import ROOT
from support.released import run_script, sources

WRITE = """
import dataclasses, enum, sys, pydantic
from release.stored_classes import *
exported = [getattr(module, name) for module in (sk, backend, compat) for name in module.__all__]
storable = {
    cls for cls in exported if isinstance(cls, type)
    and (issubclass(cls, (pydantic.BaseModel, tuple, enum.Enum)) or dataclasses.is_dataclass(cls))
}
# A Connection holds open backends, which cannot be stored.
assert storable - set(map(type, instances())) == {backend.Connection}
with sk.open(sys.argv[1]) as keep:
    keep.store["all"] = instances()
"""
# In a new process, since a module that only some other test imports would hide a fault.
READ = """
import sys
sys.path[:0] = sys.argv[2:]
from release.stored_classes import *
with sk.open(sys.argv[1]) as keep:
    for loaded, made in zip(keep.store["all"], instances(), strict=True):
        assert (type(loaded), loaded) == (type(made), made), loaded
"""


@pytest.fixture(scope="module")
def store(released_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classes")
    run_script(released_python, WRITE, folder)
    return folder


def test_every_class_loads_as_itself(store):
    run_script(sys.executable, READ, store, *sources(ROOT))


def test_a_class_that_moved_is_found_out(store, monkeypatch):
    with statekeep.open(store) as keep:
        assert keep.store["all"] == instances()
    monkeypatch.delitem(sys.modules, "statekeep._records")
    with statekeep.open(store) as keep, pytest.raises(statekeep.EncodingError, match="Entry"):
        keep.store["all"]
