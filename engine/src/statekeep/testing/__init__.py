"""The conformance kit. A backend that passes it keeps statekeep's promises.

    class TestMyBackend(statekeep.testing.Conformance):
        @pytest.fixture
        def uri(self, tmp_path):
            return f"mine://{tmp_path}"

`uri` gives a new, empty store for each test. Opening it twice must reach the same data.
"""

import pytest

pytest.register_assert_rewrite(f"{__name__}._rules")

from statekeep.testing._rules import Conformance, QuickConformance  # noqa: E402
from statekeep.testing._rules.search import SearchConformance  # noqa: E402

__all__ = ["Conformance", "QuickConformance", "SearchConformance"]
