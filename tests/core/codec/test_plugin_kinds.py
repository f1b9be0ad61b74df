"""A third party's kind of value, found by its entry point."""

import subprocess
import sys
from importlib import import_module

import pytest

import statekeep
from statekeep import EncodingError, NewerDataError, PluginError
from statekeep._codec import decoder, kinds

LIBRARY = """
class Money:
    def __init__(self, amount, currency):
        self.amount, self.currency = amount, currency
"""
PLUGIN = """
from statekeep.values import Kind, UnstorableError

def flatten(value):
    if value.currency is None:
        raise UnstorableError("it has no currency")
    return [value.amount, value.currency]

KINDS = [
    Kind(
        "money.Money",
        "money:Money",
        width=2,
        flatten=flatten,
        build=lambda money, amount, currency: money.Money(amount, currency),
        plain=lambda amount, currency: f"{amount} {currency}",
    )
]
"""


def forget():
    """Become like a new process."""
    decoder._find_kind.cache_clear()
    kinds.plugin_kinds.cache_clear()
    kinds._entry_points.cache_clear()
    for name in ("money", "statekeep_money"):
        sys.modules.pop(name, None)


@pytest.fixture
def site(tmp_path, monkeypatch):
    info = tmp_path / "statekeep_money-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: statekeep-money\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[statekeep.values]\nmoney = statekeep_money:KINDS\n")
    (tmp_path / "money.py").write_text(LIBRARY)
    (tmp_path / "statekeep_money.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    forget()
    yield tmp_path
    forget()


@pytest.fixture
def saved(site, keep):
    keep.store.set("price", {"net": import_module("money").Money(2**70, "EUR")})
    forget()
    return keep


def test_it_loads_only_if_the_program_allows_its_library(saved, memory_uri):
    with pytest.raises(EncodingError, match=r"imports=\['money'\]"):
        saved.store.get("price")
    assert saved.store.get("price", raw=True) == {"net": f"{2**70} EUR"}
    assert "money" not in sys.modules
    price = statekeep.open(memory_uri, imports=["money"]).store.get("price")["net"]
    assert type(price) is sys.modules["money"].Money
    assert vars(price) == {"amount": 2**70, "currency": "EUR"}


def test_a_refusal_has_the_path(site, keep):
    with pytest.raises(EncodingError, match=r"value\[0\]: it has no currency"):
        keep.store.set("price", [import_module("money").Money(1, None)])


def test_without_the_plugin_it_is_named_and_can_still_be_backed_up(saved, site):
    (site / "statekeep_money-1.dist-info/entry_points.txt").unlink()
    with pytest.raises(EncodingError, match=r"'money\.Money', and no installed plugin"):
        saved.store.get("price")
    raw = {"net": {"kind": "money.Money", "parts": [2**70, "EUR"]}}
    assert saved.store.get("price", raw=True) == raw
    saved.export_file(site / "backup.jsonl")
    with statekeep.open(f"sqlite:///{site}/restored.db") as restored:
        restored.import_file(site / "backup.jsonl")
        assert restored.store.get("price", raw=True) == raw


def test_parts_past_the_width_are_neither_read_nor_written(saved, site):
    (site / "statekeep_money.py").write_text(PLUGIN.replace("width=2", "width = 1"))
    with pytest.raises(NewerDataError, match=r"money\.Money"):
        saved.store.get("price", raw=True)
    with pytest.raises(EncodingError, match="a list of 1 parts"):
        saved.store.set("other", import_module("money").Money(1, "EUR"))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        (PLUGIN.replace("money.Money", "Money"), "starts with 'money.'"),
        (PLUGIN + "KINDS *= 2", "defined twice"),
    ],
    ids=["import", "name", "twice"],
)
def test_a_broken_plugin_is_named_and_spoils_no_other_value(saved, site, source, cause):
    (site / "statekeep_money.py").write_text(source)
    with pytest.raises(PluginError, match=f"statekeep-money.*{cause}"):
        saved.store.get("price", raw=True)
    with pytest.raises(PluginError, match=cause):
        saved.store.set("other", import_module("money").Money(1, "EUR"))
    saved.store.set("other", range(3))
    assert saved.store.get("other") == range(3)


def test_everyday_values_import_no_plugin_and_no_rare_code():
    script = """
import dataclasses, sys, pydantic, statekeep
class Note(pydantic.BaseModel):
    text: str
Row = dataclasses.make_dataclass("Row", ["count"])
state = {"notes": [Note(text="a")] * 9, "row": Row((1,))}
checkpointer = statekeep.open("memory://").checkpointer
checkpointer.save_state("t", state)
assert checkpointer.load_state("t") == state
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    rare = ["coercion", "conversion", "fallback", "kinds", "legacy_models", "omissions"]
    assert "statekeep._codec.models" in loaded
    assert {"statekeep_arrays", "numpy", *(f"statekeep._codec.{n}" for n in rare)}.isdisjoint(
        loaded
    )
