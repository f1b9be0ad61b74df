"""The quirks of hosted services, each played by a proxy in front of moto."""

import base64
import hashlib
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import statekeep
from statekeep import BackendError, ConflictError
from support.s3 import answer, refusing, skip_pauses
from support.secrets import everything_in


def methods(moto):
    return [method for method, _ in moto.requests]


def refusing_etags(is_refused):
    def intercept(app, environ, start_response):
        if "HTTP_IF_MATCH" in environ and is_refused(environ["HTTP_IF_MATCH"]):
            return answer(start_response, 412, "PreconditionFailed")
        return app(environ, start_response)

    return intercept


CEPH = refusing_etags(lambda etag: etag.startswith('"'))


@pytest.mark.parametrize("made_on", [CEPH, None], ids=["a new store", "an existing store"])
@pytest.mark.usefixtures("stopped_clock")
def test_a_server_that_takes_etags_only_without_quotes(moto, s3_uri, made_on):
    moto.intercept = made_on
    with statekeep.open(s3_uri) as keep:
        keep.conversation("t").add_messages([0])
        keep.conversation("t").add_messages([1])
        stale = keep.store.set("k", 0)
    moto.intercept = CEPH
    for first_write in (
        lambda keep: keep.conversation("t").add_messages([2]),
        lambda keep: keep.store.set("k", 1, if_version=stale),
        lambda keep: keep.store.delete("k"),
    ):
        with statekeep.open(s3_uri) as keep:
            moto.requests.clear()
            first_write(keep)
            assert len(moto.requests) <= 12
    with statekeep.open(s3_uri) as keep:
        keep.store.set("k", 2, if_version=None)
        with pytest.raises(ConflictError):
            keep.store.set("k", 9, if_version=stale)
        keep.conversation("t").add_messages([3])
        moto.requests.clear()
        keep.conversation("t").add_messages([4])
        assert methods(moto) == ["PUT"]
        assert (keep.store["k"], list(keep.conversation("t"))) == (2, [0, 1, 2, 3, 4])


def ignoring_bare_etags(app, environ, start_response):
    if not environ.get("HTTP_IF_MATCH", '"').startswith('"'):
        del environ["HTTP_IF_MATCH"]
    return CEPH(app, environ, start_response)


@pytest.mark.parametrize(
    ("server", "fault"),
    [(refusing_etags(lambda _: True), "refuses valid"), (ignoring_bare_etags, "ignores")],
)
def test_a_server_on_which_no_form_works_is_blamed_at_once(moto, s3_uri, server, fault):
    with statekeep.open(s3_uri) as keep:
        keep.store.set("k", 1)
    moto.intercept, new_uri = server, moto.new_uri()
    for _ in range(2):
        with pytest.raises(BackendError, match=f"{fault} conditional writes"):
            statekeep.open(new_uri)
    assert moto.objects(new_uri) == {}
    with statekeep.open(s3_uri) as keep:
        moto.requests.clear()
        with pytest.raises(BackendError, match=f"{fault} conditional writes") as caught:
            keep.store.set("k", 2)
        assert len(moto.requests) <= 10
        assert (caught.value.outcome_unknown, keep.store["k"]) == (False, 1)


def test_the_probe_costs_two_requests_on_an_existing_store(moto, s3_uri):
    with statekeep.open(s3_uri) as keep:
        keep.store.set("k", 1)
    for write in (lambda store: store.set("k", 2), lambda store: store.set_many({"a": 1, "b": 2})):
        with statekeep.open(s3_uri) as keep:
            moto.requests.clear()
            write(keep.store)
        assert sum("probe" in path for _, path in moto.requests) == 2


@pytest.mark.parametrize("timeout", [5, 30])
def test_timeout_is_how_long_a_busy_server_is_tried(moto, s3_uri, monkeypatch, timeout):
    now = skip_pauses(monkeypatch)
    with statekeep.open(s3_uri, timeout=timeout) as keep:
        moto.intercept, began = refusing(503, "SlowDown"), now()
        with pytest.raises(BackendError, match="503 SlowDown") as caught:
            keep.store.get("k")
    assert (now() - began, caught.value.retryable) == (timeout, True)


def test_a_long_slowdown_is_ridden_out(moto, s3_uri, monkeypatch):
    skip_pauses(monkeypatch)

    def busy_at_first(app, environ, start_response):
        if len(moto.requests) <= 20:
            return answer(start_response, 503, "SlowDown")
        return app(environ, start_response)

    with statekeep.open(s3_uri, timeout=60) as keep:
        keep.store.set("k", 1)
        moto.requests.clear()
        moto.intercept = busy_at_first
        assert keep.store["k"] == 1


class R2:
    """429 for a write within a second of the last to its key. Time runs ten times as fast.

    Cloudflare does not say whether a write that fails its condition counts.
    """

    def __init__(self, monkeypatch, *, refusals_count):
        self.limited = 0
        self._refusals_count = refusals_count
        self._last_write = {}
        self._lock = threading.Lock()
        fast = SimpleNamespace(monotonic=self._now, sleep=lambda seconds: time.sleep(seconds / 10))
        monkeypatch.setattr("statekeep_core._retry.time", fast)

    def _now(self):
        return 10 * time.monotonic()

    def __call__(self, app, environ, start_response):
        if environ["REQUEST_METHOD"] != "PUT":
            return app(environ, start_response)
        path = environ["PATH_INFO"]

        def noted(status, headers):
            if self._refusals_count or status.startswith("200"):
                self._last_write[path] = self._now()
            return start_response(status, headers)

        with self._lock:
            if self._now() - self._last_write.get(path, -1) >= 1:
                return app(environ, noted)
            self.limited += 1
            return answer(start_response, 429, "TooManyRequests")


@pytest.mark.parametrize("refusals_count", [False, True])
def test_workers_that_start_together_on_r2_all_get_to_write(
    moto, s3_uri, monkeypatch, refusals_count
):
    moto.intercept = r2 = R2(monkeypatch, refusals_count=refusals_count)

    def work(worker):
        with statekeep.open(s3_uri) as keep:
            for n in range(2):
                keep.conversation("t").add_messages([(worker, n)])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    with statekeep.open(s3_uri) as keep:
        assert sorted(keep.conversation("t")) == [(w, n) for w in range(4) for n in range(2)]
    assert r2.limited
    assert not [key for key in moto.objects(s3_uri) if ".probe." in key]


def test_a_probe_key_that_others_keep_busy_does_not_hold_a_keep_up(moto, s3_uri):
    def busy_probe(app, environ, start_response):
        if environ["PATH_INFO"].endswith(".probe"):
            return answer(start_response, 429, "TooManyRequests")
        return app(environ, start_response)

    moto.intercept = busy_probe
    statekeep.open(s3_uri).close()
    assert list(moto.objects(s3_uri)) == ["agents/meta/format.sk"]


def test_a_writer_that_lost_this_second_to_a_rival_hears_of_the_conflict(moto, s3_uri):
    with statekeep.open(s3_uri) as keep:
        stale = keep.store.set("k", 1)
        keep.store.set("k", 2)
        moto.intercept = refusing(429, "TooManyRequests", ["PUT"])
        with pytest.raises(ConflictError):
            keep.store.set("k", 3, if_version=stale)


def failing_each_key(app, environ, start_response):
    if environ["REQUEST_METHOD"] != "POST":
        return app(environ, start_response)
    keys = [part.split(b"<")[0] for part in environ["wsgi.input"].read().split(b"<Key>")[1:]]
    errors = (b"<Error><Key>%s</Key><Code>InternalError</Code></Error>" % key for key in keys)
    start_response("200 OK", [("Content-Type", "application/xml")])
    return [b"<DeleteResult>", *errors, b"</DeleteResult>"]


BATCH_DELETES = {
    "not implemented": refusing(501, "NotImplemented", ["POST"]),
    "not allowed": refusing(405, "MethodNotAllowed", ["POST"]),
    "taken for an object": refusing(404, "NoSuchKey", ["POST"]),
    "needs Content-MD5": refusing(400, "MissingContentMD5", ["POST"]),
    "fails inside a 200": failing_each_key,
}


@pytest.mark.parametrize("server", BATCH_DELETES)
def test_erasing_leaves_no_content_where_delete_objects_fails(moto, s3_uri, server):
    moto.intercept = BATCH_DELETES[server]
    with statekeep.open(s3_uri) as keep:
        for thread in "ab":
            keep.conversation(thread).add_messages([os.urandom(300_000) for _ in range(3)])
            keep.erase_thread(thread)
    assert max(moto.objects(s3_uri).values()) < 200  # the format marker is the largest
    # A server that refuses the request itself is asked only once.
    assert (methods(moto).count("POST") > 1) == (server == "fails inside a 200")
    assert "POST" in methods(moto)


def test_erasing_fails_where_nothing_may_be_deleted(moto, s3_uri):
    moto.intercept = refusing(403, "AccessDenied", ["POST", "DELETE"])
    with statekeep.open(s3_uri) as keep:
        keep.conversation("t").add_messages([os.urandom(300_000)])
        with pytest.raises(BackendError, match="s3:DeleteObject"):
            keep.erase_thread("t")


def test_an_error_gives_the_servers_own_reason(moto, s3_uri):
    reason = "User: agent is not authorized to perform: kms:GenerateDataKey on resource: key/1"
    with statekeep.open(s3_uri) as keep:
        moto.intercept = refusing(403, "AccessDenied", message=reason)
        # `set` starts with a HEAD, whose reply has no body.
        for call in (lambda: keep.store.get("k"), lambda: keep.store.set("k", 1)):
            with pytest.raises(BackendError, match=reason) as caught:
                call()
            assert "s3:ListBucket" not in str(caught.value)


def test_the_servers_words_are_cut_short_and_lose_secrets_and_controls(moto, s3_uri, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "dummy-session-token")

    def echo(app, environ, start_response):
        said = f"{environ['HTTP_AUTHORIZATION']}\n\x9b{environ['HTTP_X_AMZ_SECURITY_TOKEN']}"
        return answer(start_response, 400, "InvalidToken", said + " long" * 1000)

    moto.intercept = echo
    with pytest.raises(BackendError, match=r"400 InvalidToken.*Signature=\*\*\*") as caught:
        statekeep.open(s3_uri)
    assert "dummy" not in everything_in(caught.value)
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 1200


@pytest.mark.parametrize("single_writer", [False, True])
def test_a_bucket_with_object_lock_gets_its_checksums(moto, s3_uri, single_writer):
    refused = []

    def locked(app, environ, start_response):
        digest = hashlib.md5(environ["wsgi.input"].getvalue(), usedforsecurity=False).digest()
        is_summed = environ.get("HTTP_CONTENT_MD5") == base64.b64encode(digest).decode()
        if environ["REQUEST_METHOD"] != "PUT" or is_summed:
            return app(environ, start_response)
        refused.append(environ["PATH_INFO"])
        said = "Content-MD5 OR x-amz-checksum- HTTP header is required for Put Object requests"
        return answer(start_response, 400, "InvalidRequest", f"{said} with Object Lock parameters")

    moto.intercept, said = locked, ["small", os.urandom(300_000)]
    with statekeep.open(s3_uri, single_writer=single_writer) as keep:
        for message in said:
            keep.conversation("t").add_messages([message])
        assert keep.conversation("t").list_messages() == said
    assert len(refused) == 1
