import pytest

import statekeep.testing


class TestLmdb(statekeep.testing.Conformance):
    @pytest.fixture
    def uri(self, tmp_path):
        return f"lmdb://{tmp_path}"
