"""CrewAI sends nothing, and writes nothing under the real home folder."""

import tempfile

import pytest

from support.offline_crewai import local_settings


def pytest_configure(config):
    home, patch = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
    config.add_cleanup(home.cleanup)
    config.add_cleanup(patch.undo)
    for name, value in local_settings(home.name).items():
        patch.setenv(name, value)
