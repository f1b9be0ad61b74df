"""What the tests share: servers, sample data, and the rule for what is missing."""

import os

import pytest


def missing(what):
    """Skip for want of a server, a package or a file. In CI, which has them all, fail."""
    if os.environ.get("CI"):
        pytest.fail(what)
    pytest.skip(what, allow_module_level=True)
