"""A fixture for each backend that gives the URI of a new, empty store."""

import uuid
from urllib.parse import quote

import pytest

from support.s3 import minio_server, moto_server

# Each name here has a fixture `<name>_uri`. Tests that take `uri` run on all of them.
BACKENDS = ["memory", "file", "sqlite", "s3"]
# Those that several processes can share. S3 is MinIO here, whose writes really race.
SHARED_BACKENDS = ["file", "sqlite", "minio"]


@pytest.fixture(params=BACKENDS)
def uri(request):
    return request.getfixturevalue(f"{request.param}_uri")


@pytest.fixture(params=SHARED_BACKENDS)
def shared_uri(request):
    return request.getfixturevalue(f"{request.param}_uri")


@pytest.fixture
def memory_uri():
    return f"memory://{uuid.uuid4().hex}"


@pytest.fixture
def file_uri(tmp_path):
    return (tmp_path / "store").as_uri()


@pytest.fixture
def sqlite_uri(tmp_path):
    return f"sqlite:///{quote(str(tmp_path))}/store.db"


@pytest.fixture
def s3_uri(moto):
    return moto.new_uri()


@pytest.fixture
def minio_uri(minio):
    return minio.new_uri()


@pytest.fixture(scope="session")
def _moto():
    with moto_server() as server:
        yield server


@pytest.fixture
def moto(_moto):
    _moto.requests.clear()
    yield _moto
    _moto.intercept = None


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with minio_server(tmp_path_factory.mktemp("minio")) as server:
        yield server
