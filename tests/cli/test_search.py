import pytest

from support.command import run, run_json
from support.embedders import Topics

EMBED = Topics()


@pytest.fixture(autouse=True)
def _notes(keep):
    keep.memories(EMBED).put_many({"pet": {"is": "a kitten\x1b[2J"}, "drink": {"is": "coffee"}})


def found(*arguments):
    return [hit["key"] for hit in run_json("search", *arguments)]


def test_by_words_by_meaning_and_with_filters():
    embed = "--embed", f"{__name__}:EMBED"
    assert (found("kittens"), found("cat")) == (["pet"], [])
    assert found("cat", *embed, "--limit", 1) == ["pet"]
    assert found("cat", *embed, "--prefix", "d") == ["drink"]
    assert found("cat", *embed, "--where", '{"is": "coffee"}') == ["drink"]


def test_a_memorys_text_cannot_control_the_terminal():
    shown = run("search", "kitten").out
    assert "a kitten" in shown
    assert "\x1b" not in shown
