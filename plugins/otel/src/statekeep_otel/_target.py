"""A store, described by OpenTelemetry's semantic conventions for database clients."""

import re
from functools import lru_cache
from typing import NamedTuple

from opentelemetry.trace import SpanKind

from statekeep.backend import Uri

# The well-known values of `db.system.name`, where they differ from the scheme.
_SYSTEMS = {
    "postgres": "postgresql",
    "rediss": "redis",
    "az": "azure.blob",
    "dynamodb": "aws.dynamodb",
    "s3": "aws.s3",
}
# What follows "://" in these is a bucket, a table, a container or a name, and not a server.
_NO_SERVER = frozenset({"aws.s3", "aws.dynamodb", "azure.blob", "memory"})
_FIRST_SERVER = re.compile(r"(?:\[([^\]]*)\]|([^:,]*))(?::(\d+))?")


class Target(NamedTuple):
    attributes: dict[str, str | int]
    #: What a span's name has after the operation.
    name: str
    kind: SpanKind


@lru_cache(maxsize=256)
def target(backend: str, address: str) -> Target:
    uri, system = Uri.parse(address), _SYSTEMS.get(backend, backend)
    attributes: dict[str, str | int] = {"db.system.name": system}
    server = ""
    if system in _NO_SERVER:
        namespace = (uri.host + uri.path).strip("/")
    elif uri.host and (first := _FIRST_SERVER.match(uri.host)):
        namespace, server = uri.path.strip("/"), first[0]
        attributes["server.address"] = first[1] or first[2]
        if first[3]:
            attributes["server.port"] = int(first[3])
    else:
        # Only the last part of a path: the rest differs between machines, and may name a user.
        namespace = uri.path.rstrip("/").rpartition("/")[2]
    if system == "postgresql":
        namespace = "|".join(filter(None, (namespace, uri.query.get("schema"))))
    if namespace:
        attributes["db.namespace"] = namespace
    kind = SpanKind.INTERNAL if system == "memory" else SpanKind.CLIENT
    return Target(attributes, namespace or server, kind)
