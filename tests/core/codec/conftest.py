import sys
import types

import pytest

import statekeep


@pytest.fixture
def keep(memory_uri):
    return statekeep.open(memory_uri)


@pytest.fixture
def app(monkeypatch):
    """A module whose classes a test can change between saving and loading."""
    module = types.ModuleType("app")
    monkeypatch.setitem(sys.modules, "app", module)
    module.define = lambda source: exec(source, vars(module))
    module.define("import dataclasses, decimal, enum, pydantic, typing")
    return module
