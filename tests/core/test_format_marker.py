import json

import pytest

import statekeep
from statekeep_core import _format


def test_the_format_is_stated_in_the_clear(tmp_path):
    statekeep.open(tmp_path).close()
    marker = json.loads((tmp_path / "meta" / "format.value").read_text().splitlines()[1])
    assert (marker["format"], marker["layers"]) == (2, [])


def test_a_later_format_is_refused(uri, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr(_format, "FORMAT", 3)
        statekeep.open(uri).close()
    with pytest.raises(statekeep.NewerDataError, match=r"has format 3.*Upgrade"):
        statekeep.open(uri)
