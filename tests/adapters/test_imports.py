"""An adapter without its framework says what to install."""

import importlib
import sys
import tomllib

import pytest

from support.packages import require
from support.programs import ROOT

require("statekeep_adapters")

from statekeep_adapters._setup import needs_extra  # noqa: E402

# The package that each adapter imports, and its extra.
ADAPTERS = {
    "a2a": ("a2a", "a2a"),
    "adk": ("google", "adk"),
    "agent_framework": ("agent_framework", "agent-framework"),
    "agentle": ("agentle", "agentle"),
    "agentswarm": ("agentswarm", "agentswarm"),
    "claude_agent": ("claude_agent_sdk", "claude-agent"),
    "crewai": ("crewai", "crewai"),
    "langgraph": ("langgraph", "langgraph"),
    "llamaindex": ("llama_index", "llamaindex"),
    "openai_agents": ("agents", "openai-agents"),
    "pyagenity": ("tenxgraph", "10xgraph"),
    "pydantic_ai": ("pydantic_ai", "pydantic-ai"),
    "strands": ("strands", "strands"),
}


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_the_error_names_an_extra_that_exists(adapter, monkeypatch):
    package, extra = ADAPTERS[adapter]
    module = f"statekeep_adapters.{adapter}"
    for name in list(sys.modules):
        if name.partition(".")[0] == package or name.startswith(module):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        importlib.import_module(module)
    project = tomllib.loads((ROOT / "adapters/pyproject.toml").read_text("utf-8"))["project"]
    assert extra in project["optional-dependencies"]


def test_the_error_says_when_the_framework_is_there_but_lacks_a_name():
    with pytest.raises(ImportError, match=r"not fit the installed release.*gone"), needs_extra("x"):
        from json import gone  # noqa: F401, PLC0415


def test_the_error_says_when_python_is_too_old():
    with (
        pytest.raises(ImportError, match=r"Python 3\.99 or later"),
        needs_extra("x", python=(3, 99)),
    ):
        importlib.import_module("a_framework_that_is_missing")
