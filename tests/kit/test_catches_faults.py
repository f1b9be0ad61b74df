import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.packages import install_fake

AUTHORS_TEST = """
import uuid, pytest, statekeep.testing

class TestIt(statekeep.testing.Conformance):
    @pytest.fixture
    def uri(self):
        return "faulty://{}/" + uuid.uuid4().hex
"""
RULES = {
    "CheckThenWrite": "Of several puts that expect the same version at once, exactly one succeeds.",
    "CountedVersions": "A key never has the same version twice",
    "UnsortedScan": "scan gives the first keys after",
    "CutOffScan": "scan returns fewer than `limit` keys only when there are no more.",
    "FoldedNames": "Names that differ in any way are distinct",
    "HalfBatches": "A reader sees all the records of an append or a rewrite, or none of them.",
    "FirstPageOnly": "scan and get_many go on past a page that the service ended for its size.",
    "CheckThenDelete": "Of the deletes and puts that expect the same version at once",
    "StaleReads": "Once a write has returned, get, get_many and scan show it",
    "OverstatedLimit": "The backend takes a value of max_value_bytes",
    "LeftParts": "Nothing of a large value is left",
    "BlindResend": "A write whose reply is lost succeeds once.",
}
LATE_RULES = {
    "HiddenRetry": "A request that arrives late neither undoes a later write nor revives",
    "RetryWithoutReceipts": "A request that arrives late does not bring back a key",
    "RemoteLogs": "A request that arrives late neither changes a later log nor revives",
}
COMMIT_RULES = {
    "CommitInSteps": [
        "commit puts, discards and appends, and all that it wrote has the version it returns.",
        "If any condition of a commit does not hold, it raises ConflictError and does nothing.",
        "A reader who has seen one part of a commit then sees all the others.",
    ],
    "CheckThenCommit": ["Of several commits that expect the same version at once"],
    "ResentCommit": ["A commit whose reply is lost succeeds once"],
}
# The other rules only add time, each with the same verdict.
WANTED = "atomic or recur or scan or any_name or batch or stale or limits or parts or reply"


def run_kit(folder, fault, wanted=WANTED):
    source = Path(__file__).with_name("faulty_backends.py").read_text()
    install_fake(folder, "faulty-backends", ["faulty"], source)
    (folder / "test_it.py").write_text(AUTHORS_TEST.format(fault))
    command = [sys.executable, "-m", "pytest", "-q", "-k", wanted]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("fault", RULES)
def test_the_kit_names_the_rule_that_a_faulty_backend_breaks(tmp_path, fault):
    result = run_kit(tmp_path, fault)
    assert result.returncode == 1
    assert f"Broken rule: {RULES[fault]}" in result.stdout


def test_the_kit_catches_a_watch_that_stops_listening(tmp_path):
    result = run_kit(tmp_path, "OneNotification", "hears_notify")
    assert "Broken rule: Once watch has called hear, it hears each notify" in result.stdout


@pytest.mark.parametrize("fault", LATE_RULES)
def test_the_kit_catches_a_late_request_that_changes_something(tmp_path, fault):
    result = run_kit(tmp_path, fault, "late_request")
    assert result.returncode == 1
    assert "arrived late, and changed the store" in result.stdout
    assert f"Broken rule: {LATE_RULES[fault]}" in result.stdout


@pytest.mark.parametrize("fault", COMMIT_RULES)
def test_the_kit_catches_a_faulty_commit(tmp_path, fault):
    output = run_kit(tmp_path, fault, "test_commit").stdout
    assert [rule for rule in COMMIT_RULES[fault] if f"Broken rule: {rule}" not in output] == []


@pytest.mark.parametrize(
    ("backend", "wanted"),
    [("MemoryStore", f"{WANTED} or test_commit"), ("Remote", "late_request or reply")],
)
def test_the_same_backend_passes_without_its_fault(tmp_path, backend, wanted):
    result = run_kit(tmp_path, backend, wanted)
    assert result.returncode == 0, result.stdout
    assert re.search(r"\d+ passed", result.stdout)
