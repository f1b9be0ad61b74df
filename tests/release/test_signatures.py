"""A program that called a release's documented API can make the same calls today."""

import json
from itertools import chain

import pytest

from release import RELEASES
from release.breaks import BREAKS
from release.signatures import signatures, still_suits
from support.programs import ROOT


def after_the_breaks(release):
    promised = json.loads((release / "signatures.json").read_text())
    for name, old, new in chain(*BREAKS.values()):
        if new is None:
            promised.pop(name, None)
        elif name in promised:
            promised[name] = promised[name].replace(old, new)
    return promised


def test_nothing_breaks_but_what_is_listed():
    today = signatures(ROOT)
    broken = [
        f"{name}: {old} is now {today.get(name)}"
        for release in RELEASES
        for name, old in after_the_breaks(release).items()
        if not still_suits(old, today.get(name))
    ]
    assert not broken, "\n".join(broken)


def test_the_changelog_has_each_break():
    changelog = " ".join((ROOT / "CHANGELOG.md").read_text("utf-8").split())
    assert [words for words in BREAKS if words not in changelog] == []


@pytest.mark.parametrize(
    "new",
    [
        None,
        "name",
        "async def(a, b=1, .c=?)",
        "def(b, a=1, .c=?)",
        "def(a, b=2, .c=?)",
        "def(a, .b=1, .c=?)",
        "def(a, b=1, .c)",
        "def(a, b=1)",
        "def(a, b=1, .c=?, .d)",
    ],
)
def test_each_kind_of_break_is_found(new):
    assert still_suits("def(a, b=1, .c=?)", "def(a=0, b=1, c=3, .d=None, **)")
    assert not still_suits("def(a, b=1, .c=?)", new)
