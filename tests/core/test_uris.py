import json
import logging
import traceback
from pathlib import Path

import pytest

import statekeep
from statekeep.backend import Uri
from support.command import run

SECRET = "hunter2"


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


@pytest.mark.parametrize(
    ("uri", "folder"),
    [
        (None, ".statekeep"),
        ("data", "data"),
        (Path("a?b#c%20"), "a?b#c%20"),
        ("./my data%20", "my data%20"),
        ("~/data", "home/data"),
        ("file://./data", "data"),
        ("file://~/data", "home/data"),
        ("file:///~/data", "home/data"),
        ("FILE://{}/my%20data", "my data"),
        (" file://{}/my data/\n", "my data"),
        ("file://{}/100%2525#1?sync=false", "100%25#1"),
        ("file://localhost{}/data", "data"),
        ("file:{}/data", "data"),
    ],
)
def test_a_folder_as_people_type_it(tmp_path, uri, folder):
    with statekeep.open(uri.format(tmp_path) if isinstance(uri, str) else uri) as keep:
        keep.store["k"] = 1
        assert statekeep.Store.recreate(keep.store.to_dict())["k"] == 1
    assert statekeep.open(tmp_path / folder, create=False).store["k"] == 1


@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("", "empty"),
        ("file://data/x", "file://./relative"),
        ("file://", "no usable path"),
        ("s3:/bucket", "'://'"),
        ("s3//bucket", "'://'"),
        ("memory:", "'://'"),
        (":memory:", "memory://"),
        ('"s3://bucket"', "quotes"),
        ("s3+encrypted://bucket", "layer goes first"),
        ("s3://127.0.0.1:9000/bucket", "endpoint_url"),
        ("file://./x?sync=maybe", "sync: .*boolean"),
        ("file://./x?sync", "name=value"),
        ("file://./x?sync=true&sync=false", "twice"),
        ("file://./x?snyc=false", "Did you mean 'sync'.*cache_bytes, sync, workers"),
        (5, "not int"),
    ],
)
def test_an_unclear_uri_is_explained_and_creates_nothing(tmp_path, uri, cause):
    with pytest.raises(statekeep.ConfigError, match=cause):
        statekeep.open(uri)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "uri",
    [
        f"nosuch://user:{SECRET}@127.0.0.1/db",
        f"nosuch://127.0.0.1/db?password={SECRET}",
        f"s3://key:{SECRET}@bucket",
        f"s3://user:{SECRET}/x@127.0.0.1/db",
        f"s3://user:12/{SECRET}@127.0.0.1/db",
        f"s3://user:12?{SECRET}@127.0.0.1/db",
        f"s3://user:x@y/{SECRET}@127.0.0.1/db",
        f"s3://user:{SECRET}@127.0.0.1:port/db",
        f"s3://bucket?password={SECRET}",
        f"s3://bucket?timeout={SECRET}",
        f"s3://bucket?endpoint_url=http://user:{SECRET}@127.0.0.1",
        f"s3://bucket?region=a&{SECRET}",
        f"file://user:{SECRET}@/data",
        f"s 3://user:{SECRET}@127.0.0.1",
        f"host=127.0.0.1 password={SECRET}",
    ],
)
def test_no_secret_reaches_an_error(uri, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(statekeep.StatekeepError) as caught:
        statekeep.open(uri)
    error = caught.value
    assert SECRET not in "".join(traceback.format_exception(error)) + caplog.text
    while error:
        assert SECRET not in repr(error)
        error = error.__cause__ or error.__context__


def test_parts_are_decoded_once_and_printed_masked():
    uri = Uri.parse("Postgres://me%40work:p%40ss%2F%23%2540@127.0.0.1:1/db?key=a+b%3D")
    assert (uri.scheme, uri.user, uri.password) == ("postgres", "me@work", "p@ss/#%40")
    assert uri.query == {"key": "a+b="}
    assert repr(uri) == "Uri('postgres://me%40work@127.0.0.1:1/db')"


def test_an_s3_scheme_in_capitals(s3_uri):
    statekeep.open(s3_uri.replace("s3", "S3", 1)).store["k"] = 1
    assert statekeep.open(s3_uri).store["k"] == 1


def test_the_environment_names_the_default_and_keywords_win(tmp_path, monkeypatch):
    monkeypatch.setenv("STATEKEEP_URI", "file://./chosen?sync=true")
    assert statekeep.open(sync=False).to_dict() == {
        "uri": (tmp_path / "chosen").as_uri(),
        "options": {"sync": False},
        "namespace": [],
    }


@pytest.mark.parametrize("blank", ["", " \n"])
def test_an_empty_variable_is_not_the_default_folder(tmp_path, monkeypatch, blank):
    monkeypatch.setenv("STATEKEEP_URI", blank)
    with pytest.raises(statekeep.ConfigError, match=r"STATEKEEP_URI is set but empty.*unset"):
        statekeep.open()
    assert "set but empty" in run("set", "k", "1", status=1).err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("encryption_key")
@pytest.mark.parametrize("variable", [None, "sqlite:///agent.db"])
def test_keys_in_the_environment_never_lead_to_a_new_plain_store(tmp_path, monkeypatch, variable):
    if variable:
        monkeypatch.setenv("STATEKEEP_URI", variable)
    with pytest.raises(statekeep.ConfigError, match=r"STATEKEEP_KEYS is set.*encrypted\+"):
        statekeep.open()
    assert "STATEKEEP_KEYS is set" in run("set", "k", "1", status=1).err
    assert list(tmp_path.iterdir()) == []

    with statekeep.open(variable or ".statekeep") as chosen, statekeep.open() as existing:
        existing.store["k"] = 1
        assert chosen.store["k"] == 1
    monkeypatch.setenv("STATEKEEP_URI", "encrypted+file://./secret")
    statekeep.open().close()


def test_create_false_creates_nothing(uri):
    for _ in range(2):
        with pytest.raises(statekeep.NotFoundError, match="no statekeep store"):
            statekeep.open(uri, create=False)


def test_to_dict_reconnects_to_the_same_namespace(shared_uri):
    with statekeep.open(shared_uri) as keep:
        tenant = keep.namespace("a").namespace("b")
        tenant.store["k"] = "private words"
        text = json.dumps(tenant.to_dict())
    assert "private words" not in text
    assert "dummy-secret-key" not in text
    with statekeep.Keep.recreate(json.loads(text)) as remote:
        assert remote.store["k"] == "private words"


@pytest.mark.parametrize("uri", ["memory://", "memory://named"])
def test_memory_cannot_be_reconnected_to(uri):
    keep = statekeep.open(uri)
    for call in (keep.to_dict, keep.store.to_dict, lambda: statekeep.Store.recreate({"uri": uri})):
        with pytest.raises(statekeep.ConfigError, match="memory"):
            call()


def test_memory_is_private_unless_named(memory_uri):
    for uri in ("memory://", memory_uri):
        statekeep.open(uri).store["k"] = 1
    assert [statekeep.open(uri).store.get("k") for uri in ("memory://", memory_uri)] == [None, 1]
