"""What a newcomer sees who runs the tests without the servers."""

import os
import subprocess
import sys

from support.programs import ROOT

TESTS = """
import pytest
from support import missing

@pytest.fixture
def server():
    missing("valkey is missing")

def test_one(server): ...
def test_two(server): ...
def test_three(): missing("minio is missing")
"""


def test_the_report_ends_with_one_line_for_each_missing_server(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    options = ["-q", "-c", ROOT / "pyproject.toml", "-p", "conftest", "-p", "no:cacheprovider"]
    report = subprocess.check_output(
        [sys.executable, "-m", "pytest", *options, tmp_path], env=os.environ | {"CI": ""}, text=True
    )
    assert [line for line in report.splitlines() if "is missing" in line] == [
        "1 skipped: minio is missing",
        "2 skipped: valkey is missing",
    ]
