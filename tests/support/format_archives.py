"""Putting a store from an archive of `tests/format` where it can be opened."""

import json
import re

from support.format_contents import KEY
from support.programs import ROOT, unpack

ARCHIVES = ROOT / "tests/format"
#: A log on a plain store needs this many messages to have segments. The others stay small.
LONG, SHORT = 400, 70


def pages_in(name):
    """How many messages the thread "long" has in a store of format 2."""
    return LONG if name.endswith("s3") else SHORT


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
        dump = (folder / "postgres.sql").read_text()
        # Lines that start with a backslash are for psql.
        server.sql(re.sub(r"(?m)^\\.*", "", dump))
        uri = f"{server.uri}?schema={re.search(r'CREATE SCHEMA (.*);', dump)[1]}"
    elif backend == "valkey":
        server = request.getfixturevalue("valkey")
        for key, dump in json.loads((folder / "valkey.json").read_text()).items():
            server.client.restore(key, 0, bytes.fromhex(dump))
        uri = f"{server.uri}?prefix={re.search('archived2?', key)[0]}"
    return (f"encrypted+{uri}", {"keys": KEY}) if name.startswith("encrypted") else (uri, {})
