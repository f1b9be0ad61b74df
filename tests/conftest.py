import gc
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from support.offline import stay_offline

stay_offline()
# At its default pace, the collector takes a tenth of the tests' time.
gc.set_threshold(20_000)
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

pytest_plugins = ["support.backends"]


@pytest.fixture
def stopped_clock(monkeypatch):
    """Once a second, a write also moves its thread's card. With this, it never does."""
    monkeypatch.setattr("statekeep._runtime.clock.now", lambda: 1_800_000_000_000_000)


@pytest.hookimpl(wrapper=True)
def pytest_terminal_summary(terminalreporter):
    """End with one line for each thing that was missing, however many tests wanted it."""
    result = yield
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    for reason, count in sorted(reasons.items()):
        terminalreporter.write_line(f"{count} skipped: {reason}", yellow=True)
    return result
