"""Each test runs on both servers."""

import pytest

from support.backends import MYSQLS


@pytest.fixture(params=MYSQLS)
def kind(request):
    return request.param


@pytest.fixture
def server(request, kind):
    return request.getfixturevalue(kind)


@pytest.fixture
def uri(server):
    return server.new_uri()
