"""A public name is kept for good, so none may appear without the manual saying what it is."""

import inspect
import re

import pydantic
import pytest

import statekeep
import statekeep.backend
import statekeep_encryption
from support.programs import ROOT


def members(value):
    if not inspect.isclass(value):
        return set()
    ours = [cls for cls in value.__mro__ if cls.__module__.startswith("statekeep")]
    names = {name for cls in ours for name in (*vars(cls), *inspect.get_annotations(cls))}
    twins = {f"a{name}" for name in names}
    return {name for name in names - twins - set(dir(pydantic.BaseModel)) if name[0] != "_"}


@pytest.mark.parametrize(
    ("module", "page"),
    [
        (statekeep, "guide"),
        (statekeep.backend, "writing-a-backend"),
        (statekeep_encryption, "encryption"),
    ],
)
def test_the_manual_has_every_public_name(module, page):
    text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
    code = " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", text))
    public = set(module.__all__).union(*(members(getattr(module, n)) for n in module.__all__))
    assert public - set(re.findall(r"\w+", code)) == set()
