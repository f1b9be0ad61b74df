"""S3 servers on loopback."""

import io
import logging
import os
import socket
import threading
import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import boto3
from moto.server import create_backend_app
from werkzeug.serving import make_server

from support.programs import find_program, free_port, running, wait_until


class S3Server:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.client = boto3.client("s3", endpoint_url=endpoint)

    def new_bucket(self):
        name = f"test-{uuid.uuid4().hex}"
        self.client.create_bucket(Bucket=name)
        return name

    def new_uri(self):
        return f"s3://{self.new_bucket()}/agents?endpoint_url={self.endpoint}"

    def objects(self, uri):
        """The size of each object in a URI's bucket, by key."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=uri.split("/")[2])
        return {item["Key"]: item["Size"] for page in pages for item in page.get("Contents", ())}


class Moto(S3Server):
    """moto behind one lock, since its conditional writes are not atomic without it.

    `requests` lists the method and path of each request. `intercept`, if set, is a WSGI
    middleware: `intercept(app, environ, start_response)`.
    """

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.requests = []
        self.intercept = None
        self._app = create_backend_app("s3")
        self._lock = threading.Lock()
        self.server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        super().__init__(f"http://127.0.0.1:{self.server.port}")

    def _serve(self, environ, start_response):
        self.requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        # Read first, so that a client that stalls does not do so inside the lock.
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        environ["wsgi.input"] = io.BytesIO(body)
        if self.intercept:
            return self.intercept(self._locked, environ, start_response)
        return self._locked(environ, start_response)

    def _locked(self, environ, start_response):
        with self._lock:
            return list(self._app(environ, start_response))


def skip_pauses(monkeypatch):
    """Give `Retry` a clock that only its pauses move, a second each, so none takes real time.

    Returns a function that tells this thread's time.
    """
    clock = threading.local()

    def now():
        return getattr(clock, "seconds", 0)

    def sleep(_):
        clock.seconds = now() + 1

    monkeypatch.setattr("statekeep_core._retry.time", SimpleNamespace(monotonic=now, sleep=sleep))
    return now


def answer(start_response, status, code, message=None):
    """For an `intercept`: reply with an S3 error."""
    start_response(f"{status} {code}", [("Content-Type", "application/xml")])
    return [f"<Error><Code>{code}</Code><Message>{message or code}</Message></Error>".encode()]


def refusing(status, code, methods=("GET", "HEAD", "PUT", "POST", "DELETE"), message=None):
    """An `intercept` that answers these methods with an error."""

    def intercept(app, environ, start_response):
        if environ["REQUEST_METHOD"] in methods:
            return answer(start_response, status, code, message)
        return app(environ, start_response)

    return intercept


def hang_up(environ):
    """For an `intercept`: close the connection without a reply."""
    environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
    raise ConnectionResetError


def recorded(app, environ):
    """For an `intercept`: a function that delivers this request, and drops the reply."""
    body, request = environ["wsgi.input"].getvalue(), dict(environ)
    return lambda: app({**request, "wsgi.input": io.BytesIO(body)}, lambda *_: None)


@contextmanager
def moto_server():
    moto = Moto()
    threading.Thread(target=moto.server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield moto
    finally:
        moto.server.shutdown()
        moto.server.server_close()


@contextmanager
def minio_server(folder):
    address = f"127.0.0.1:{free_port()}"
    settings = {
        "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    command = [find_program("minio", "minio-server"), "server", "--address", address, folder]
    with running(command, env=os.environ | settings):
        server = S3Server(f"http://{address}")
        wait_until(server.new_bucket, "MinIO")
        yield server
