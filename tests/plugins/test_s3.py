"""What is S3's own: servers that are wrong, missing or closed, and others' objects."""

import os
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import statekeep
from statekeep import BackendError, ConfigError, ConflictError, NotFoundError
from support.programs import free_port
from support.s3 import answer, refusing, skip_pauses


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    skip_pauses(monkeypatch)


def ignoring(*headers):
    def intercept(app, environ, start_response):
        return app({k: v for k, v in environ.items() if k not in headers}, start_response)

    return intercept


def without_conditions(app, environ, start_response):
    if {"HTTP_IF_MATCH", "HTTP_IF_NONE_MATCH"} & environ.keys():
        return answer(start_response, 501, "NotImplemented")
    return app(environ, start_response)


@pytest.mark.parametrize("create", [True, False])
def test_a_missing_bucket_is_named_and_not_created(moto, create):
    with pytest.raises(ConfigError, match="The bucket 'absent' does not exist"):
        statekeep.open("s3://absent/agents", endpoint_url=moto.endpoint, create=create)
    assert [method for method, _ in moto.requests] == ["GET"]


@pytest.mark.parametrize("is_versioned", [True, False])
def test_an_erase_says_if_the_bucket_keeps_old_versions(moto, s3_uri, caplog, is_versioned):
    if is_versioned:
        moto.client.put_bucket_versioning(
            Bucket=s3_uri.split("/")[2], VersioningConfiguration={"Status": "Enabled"}
        )
    with statekeep.open(s3_uri) as keep:
        keep.namespace("ann").store.set("k", 1)
        assert "versioning" not in caplog.text
        keep.namespace("ann").erase()
    assert caplog.text.count("has versioning on, so what was deleted or erased") == is_versioned


def test_a_bucket_that_vanishes_does_not_read_as_empty(moto, s3_uri):
    with statekeep.open(s3_uri) as keep:
        bucket = s3_uri.split("/")[2]
        for key in moto.objects(s3_uri):
            moto.client.delete_object(Bucket=bucket, Key=key)
        moto.client.delete_bucket(Bucket=bucket)
        for call in (lambda: keep.store.get("k"), lambda: keep.store.set("k", 1), keep.namespaces):
            with pytest.raises(ConfigError, match="does not exist"):
                call()


def test_an_empty_prefix_is_left_empty_without_create(moto, s3_uri):
    with pytest.raises(NotFoundError, match="There is no statekeep store at s3://"):
        statekeep.open(s3_uri, create=False)
    assert moto.objects(s3_uri) == {}


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (403, "AccessDenied", r"denied \(.*s3:ListBucket"),
        (404, "NoRouteToBackend", "answered 404"),
        (400, "ExpiredToken", "answered 400"),
    ],
)
def test_a_refusal_is_never_taken_for_absence(moto, s3_uri, status, code, message):
    with statekeep.open(s3_uri) as keep:
        moto.intercept = refusing(status, code)
        for call in (
            lambda: keep.store.get("k"),
            lambda: keep.store.set("k", 1),
            lambda: keep.store.delete("k"),
            lambda: keep.checkpointer.load_state("t"),
            lambda: keep.conversation("t").add_messages([1]),
            keep.checkpointer.list_threads,
        ):
            with pytest.raises(BackendError, match=message) as caught:
                call()
            assert (caught.value.retryable, caught.value.outcome_unknown) == (False, False)


def test_wrong_credentials_are_reported_without_them(minio_uri, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    with pytest.raises(BackendError, match="SignatureDoesNotMatch") as caught:
        statekeep.open(minio_uri)
    report = "".join(traceback.format_exception(caught.value))
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in report
    assert os.environ["AWS_ACCESS_KEY_ID"] not in report


def test_reading_needs_no_permission_to_write(moto, s3_uri):
    with statekeep.open(s3_uri) as keep:
        keep.conversation("t").add_messages(["kept"])
    moto.intercept = refusing(403, "AccessDenied", ["PUT", "POST"])
    with statekeep.open(s3_uri) as keep:
        with pytest.raises(BackendError, match="denied"):
            keep.conversation("t").add_messages(["refused"])
        assert keep.conversation("t").list_messages() == ["kept"]


def test_an_unreachable_endpoint_is_named_and_worth_retrying():
    endpoint = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(BackendError, match=f"{endpoint} is unreachable") as caught:
        statekeep.open("s3://bucket/agents", endpoint_url=endpoint)
    assert (caught.value.retryable, caught.value.outcome_unknown) == (True, False)


def test_an_unknown_profile_is_named(s3_uri):
    with pytest.raises(ConfigError, match="nobody"):
        statekeep.open(s3_uri, profile="nobody")


SERVERS = {
    "ignores both": ignoring("HTTP_IF_MATCH", "HTTP_IF_NONE_MATCH"),
    "ignores If-Match": ignoring("HTTP_IF_MATCH"),
    "ignores If-None-Match": ignoring("HTTP_IF_NONE_MATCH"),
    "answers 501": without_conditions,
}


@pytest.mark.parametrize("server", SERVERS)
def test_a_server_without_conditional_writes_is_refused_before_any_data_is_written(
    moto, s3_uri, server
):
    moto.intercept = SERVERS[server]
    with pytest.raises(BackendError, match=r"conditional writes.*single_writer=true"):
        statekeep.open(s3_uri)
    assert set(moto.objects(s3_uri)) <= {"agents/conditional-writes.probe"}


@pytest.mark.parametrize("server", ["ignores both", "answers 501"])
def test_single_writer_keeps_conditions_on_such_a_server(moto, s3_uri, server):
    moto.intercept = SERVERS[server]
    with statekeep.open(f"{s3_uri}&single_writer=true") as keep:
        first = keep.store.set("k", 1, if_version=None)
        keep.store.set("k", 2, if_version=first)
        for stale in (None, first):
            with pytest.raises(ConflictError):
                keep.store.set("k", 3, if_version=stale)
        keep.conversation("t").add_messages([os.urandom(150_000)])
        keep.conversation("t").add_messages(["last"])
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: keep.store.modify("k", lambda n: n + 1), range(8)))
    with statekeep.open(s3_uri) as reader:
        assert reader.store["k"] == 10
        assert reader.conversation("t").list_messages(last=1) == ["last"]
        with pytest.raises(BackendError, match="conditional writes"):
            reader.store.set("k", 0)


def test_other_objects_and_neighbouring_prefixes_are_left_alone(moto, s3_uri):
    strays = ["notes.txt", "keys/", "keys/61", "keys/zz.sk", "keys/a/b.sk", "segments/notes.txt"]
    with statekeep.open(s3_uri.replace("/agents", "/agents2")) as neighbour:
        neighbour.store.set("theirs", 1)
    for name in strays:
        moto.client.put_object(Bucket=s3_uri.split("/")[2], Key=f"agents/{name}", Body=b"stray")
    before = moto.objects(s3_uri)
    with statekeep.open(s3_uri) as keep:
        keep.store.set("ours", 1)
        assert list(keep.store) == ["ours"]
        assert keep.verify() == []
        keep.erase(everything=True)
    assert moto.objects(s3_uri).items() >= before.items()


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("s3://", "s3://bucket/prefix"),
        ("s3://localhost:9000/bucket", "endpoint_url"),
        ("s3://id:hunter2@bucket/agents", "holds no credentials"),
        ("s3://agents--usw2-az1--x-s3/agents", "directory bucket"),
        ("s3://agents--usw2-az1--xa-s3", "directory bucket"),
        ("s3://bucket/a/../b", "cannot have"),
        ("s3://bucket/" + "p" * 150, "at most 150 bytes"),
        ("s3://bucket?endpoint_url=localhost:9000", "https://host:port"),
        ("s3://bucket?endpoint_url=http://id:hunter2@127.0.0.1:9", "no credentials"),
        ("s3://bucket?timeout=0", "timeout"),
    ],
)
def test_a_wrong_uri_says_what_is_wrong(uri, message):
    with pytest.raises(ConfigError, match=message) as caught:
        statekeep.open(uri)
    assert "hunter2" not in str(caught.value)
