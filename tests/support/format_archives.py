"""Putting a store from an archive of `tests/format` where it can be opened."""

import json
import re
import uuid

from support.format_contents import KEY
from support.programs import ROOT, unpack

ARCHIVES = ROOT / "tests/format"
#: A log on a plain store needs this many messages to have segments. The others stay small.
LONG, SHORT = 400, 70


def pages_in(name):
    """How many messages the thread "long" has in a store of format 2."""
    return LONG if name.endswith("s3") else SHORT


def unpacked(name, folder):
    unpack(ARCHIVES / f"{name}.tar.xz", folder)
    return folder


def restore_dump(server, file):
    """Load a dump of PostgreSQL into a new schema, and return its URI."""
    uri = server.new_uri()
    # Lines that start with a backslash are for psql.
    dump = re.sub(r"(?m)^\\.*", "", file.read_text())
    server.sql(re.sub(r"\barchived2?\b", uri.partition("schema=")[2], dump))
    return uri


def restore(archive, name, request):
    """Return the URI and the options of the archive's store with this name."""
    folder = request.getfixturevalue("tmp_path")
    unpack(ARCHIVES / archive, folder)
    backend = name.removeprefix("encrypted-")
    if backend == "file":
        uri = (folder / name).as_uri()
    elif backend in ("sqlite", "encrypted"):
        uri = f"sqlite:///{folder}/{name}.db"
    elif backend == "s3":
        server = request.getfixturevalue("moto")
        uri = server.new_uri()
        for file in (folder / name).rglob("*.*"):
            key = file.relative_to(folder / name).as_posix()
            server.client.put_object(Bucket=uri.split("/")[2], Key=key, Body=file.read_bytes())
    elif backend == "postgres":
        server = request.getfixturevalue("postgres")
        uri = restore_dump(server, folder / "postgres.sql")
    elif backend == "valkey":
        server, prefix = request.getfixturevalue("valkey"), uuid.uuid4().hex
        for key, dump in json.loads((folder / "valkey.json").read_text()).items():
            server.client.restore(re.sub("archived2?", prefix, key), 0, bytes.fromhex(dump))
        uri = f"{server.uri}?prefix={prefix}"
    return (f"encrypted+{uri}", {"keys": KEY}) if name.startswith("encrypted") else (uri, {})
