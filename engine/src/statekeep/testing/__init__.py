"""For your application's tests, `Clock` and `failing`. For a backend's, the conformance kit:

    class TestMyBackend(statekeep.testing.Conformance):
        @pytest.fixture
        def uri(self, tmp_path):
            return f"mine://{tmp_path}"

`uri` gives a new, empty store for each test. Opening it twice must reach the same data.
Only the kit needs pytest.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from statekeep.testing._clock import Clock
from statekeep.testing._failures import failing

if TYPE_CHECKING:
    from statekeep.testing._rules import Conformance, QuickConformance
    from statekeep.testing._rules.search import SearchConformance

__all__ = ["Clock", "Conformance", "QuickConformance", "SearchConformance", "failing"]

if "pytest" in sys.modules:
    sys.modules["pytest"].register_assert_rewrite(f"{__name__}._rules")


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "._rules.search" if name == "SearchConformance" else "._rules"
    return getattr(import_module(module, __name__), name)
