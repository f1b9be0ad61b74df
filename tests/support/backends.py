"""A fixture for each backend that gives the URI of a new, empty store."""

import os
import uuid
from importlib.util import find_spec
from urllib.parse import quote

import pytest

from support import clouds, missing
from support.mysql import PASSWORD as MYSQL_PASSWORD
from support.mysql import mysql_server
from support.postgres import PASSWORD as POSTGRES_PASSWORD
from support.postgres import pgbouncer, pgvector_server, postgres_server
from support.redis import PASSWORD as REDIS_PASSWORD
from support.redis import redis_server
from support.s3 import minio_server, moto_server
from support.scale import LONG

# Each name here has a fixture `<name>_uri`. Tests that take `uri` run on all of them.
BACKENDS = ["memory", "file", "sqlite", "s3", "postgres", "redis", "valkey", "encrypted"]
# Those that several processes can share. S3 is MinIO here, whose writes really race.
SHARED_BACKENDS = ["file", "sqlite", "minio", "postgres", "redis", "encrypted"]
CLOUDS = ["dynamodb", "mongodb", "azure"]
# `nox -s clouds` runs those tests on these instead.
if os.environ.get("STATEKEEP_CLOUDS"):
    BACKENDS = SHARED_BACKENDS = CLOUDS
MYSQLS = ["mysql", "mariadb"]
# And `nox -s mysql` on these.
if os.environ.get("STATEKEEP_MYSQL"):
    BACKENDS = SHARED_BACKENDS = MYSQLS
KEY = "ZHVtbXktZW5jcnlwdGlvbi1rZXktb2YtMzItYnl0ZXM="


def require_plugin(folder):
    if find_spec(f"statekeep_{folder}") is None:
        missing(f"statekeep-{folder} is missing: pip install ./plugins/{folder}")


@pytest.fixture(params=BACKENDS)
def uri(request):
    """S3 is MinIO in a quick run, and in a long one moto, which is slower but closer to AWS."""
    name = "minio" if request.param == "s3" and not LONG else request.param
    return request.getfixturevalue(f"{name}_uri")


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


@pytest.fixture
def postgres_uri(postgres, monkeypatch):
    """The password is in the environment too, where `recreate` finds it."""
    monkeypatch.setenv("PGPASSWORD", POSTGRES_PASSWORD)
    return postgres.new_uri()


@pytest.fixture
def pgvector_uri(pgvector):
    return pgvector.new_uri()


@pytest.fixture
def pooled_uri(postgres, pooler_port):
    return postgres.new_uri().replace(f":{postgres.port}/", f":{pooler_port}/")


@pytest.fixture
def mysql_uri(mysql, monkeypatch):
    monkeypatch.setenv("STATEKEEP_MYSQL_PASSWORD", MYSQL_PASSWORD)
    return mysql.new_uri()


@pytest.fixture
def mariadb_uri(mariadb, monkeypatch):
    monkeypatch.setenv("STATEKEEP_MYSQL_PASSWORD", MYSQL_PASSWORD)
    return mariadb.new_uri()


@pytest.fixture
def redis_uri(redis, monkeypatch):
    monkeypatch.setenv("STATEKEEP_REDIS_PASSWORD", REDIS_PASSWORD)
    return redis.new_uri()


@pytest.fixture
def valkey_uri(valkey, monkeypatch):
    monkeypatch.setenv("STATEKEEP_REDIS_PASSWORD", REDIS_PASSWORD)
    return valkey.new_uri()


@pytest.fixture
def dynamodb_uri(dynalite):
    return f"dynamodb://test-{uuid.uuid4().hex}?endpoint_url={dynalite}"


@pytest.fixture
def mongodb_uri(mongodb):
    return mongodb.new_uri()


@pytest.fixture
def azure_uri(azurite, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azurite)
    return f"az://test-{uuid.uuid4().hex}/agents"


@pytest.fixture
def encrypted_uri(sqlite_uri, encryption_key):
    return f"encrypted+{sqlite_uri}"


@pytest.fixture
def encryption_key(monkeypatch):
    """In the environment, where child processes find it too."""
    require_plugin("encryption")
    monkeypatch.setenv("STATEKEEP_KEYS", KEY)
    return KEY


@pytest.fixture(scope="session")
def postgres():
    require_plugin("postgres")
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def pgvector():
    require_plugin("postgres")
    with pgvector_server() as server:
        yield server


@pytest.fixture(scope="session")
def pooler_port(postgres):
    with pgbouncer(postgres) as port:
        yield port


@pytest.fixture(scope="session")
def mysql():
    require_plugin("mysql")
    with mysql_server("mysql") as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    require_plugin("mysql")
    with mysql_server("mariadb") as server:
        yield server


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    require_plugin("redis")
    with redis_server("redis-server", tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def valkey(tmp_path_factory):
    require_plugin("redis")
    with redis_server("valkey-server", tmp_path_factory.mktemp("valkey")) as server:
        yield server


@pytest.fixture(scope="session")
def dynalite():
    require_plugin("dynamodb")
    with clouds.dynalite() as url:
        yield url


@pytest.fixture(scope="session")
def mongodb(tmp_path_factory):
    require_plugin("mongodb")
    with clouds.mongodb(tmp_path_factory.mktemp("mongodb")) as server:
        yield server


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    require_plugin("azure")
    with clouds.azurite(tmp_path_factory.mktemp("azurite")) as connection_string:
        yield connection_string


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
