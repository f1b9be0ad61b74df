"""A public name is kept for good, so none may appear without the reference saying what it is."""

import importlib
import inspect
import re

import pydantic
import pytest

import reference

MODULES = [
    "statekeep",
    "statekeep.adapter",
    "statekeep.backend",
    "statekeep.compat",
    "statekeep.plugin",
    "statekeep.reading",
    "statekeep.testing",
    "statekeep.values",
    "statekeep_encryption",
    "statekeep_files",
    "statekeep_otel",
    "statekeep_runs",
    "statekeep_search",
]
# These follow another library's design, or pytest's, so describing each class is enough.
CLASSES_ONLY = {"statekeep.compat", "statekeep.testing"}
_CODE = re.compile(r"(?s)```.*?```")


@pytest.fixture(scope="module")
def page():
    return reference.render()


def members(cls):
    """Found at run time, so that a name which griffe overlooks is caught too."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("statekeep")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return {name for name in names - set(dir(pydantic.BaseModel)) if not re.match("_|test_", name)}


def is_described(entry):
    """Whether an entry has words of its own, beside its signature and generated lines."""
    prose = re.sub(r"(?m)^Async twin: .*", "", _CODE.sub("", entry))
    return len(prose.split()) >= 3


def undescribed(module, page):
    _, *parts = re.split(r"(?m)^#+ `(.*)`$", page)
    entries = dict(zip(parts[::2], parts[1::2], strict=True))
    for name in module.__all__:
        entry, value = entries.get(f"{module.__name__}.{name}", ""), getattr(module, name)
        if not is_described(entry):
            yield name
        is_listed = module.__name__ not in CLASSES_ONLY and "The same as [" not in entry
        if inspect.isclass(value) and is_listed:
            methods = [text for title, text in entries.items() if title.startswith(f"{name}.")]
            twins = re.findall(r"Async twin: `(\w+)`", "".join(methods))
            # A field is listed in its class's entry.
            fields = re.findall(r"(?m)^    (\w+)(?::| =|$)", entry)
            for member in sorted(members(value) - {*twins, *fields}):
                if not is_described(entries.get(f"{name}.{member}", "")):
                    yield f"{name}.{member}"


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_has_a_description(page, module):
    found = set(undescribed(importlib.import_module(module), page))
    assert found == set(), "Give each of these a docstring."


def test_a_mention_elsewhere_is_not_a_description(page):
    statekeep = importlib.import_module("statekeep")
    bare = re.sub(r"(?s)(#### `Store.modify`\n\n```.*?```).*?(?=Async twin)", r"\1\n\n", page)
    assert "Store.modify" in undescribed(statekeep, f"{bare}\nSee `modify` and `Store.modify`.")
    assert "Keep" in undescribed(statekeep, page.replace("### `statekeep.Keep`", "`Keep`"))


def test_the_reference_is_up_to_date(page):
    is_current = reference.PAGE.read_text("utf-8") == page
    assert is_current, "docs/api.md is stale. Run `nox -s reference`."
