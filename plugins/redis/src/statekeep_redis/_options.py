"""The options of `redis://`. Those about the connection have the names that redis-py gives them."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from statekeep_core import ConfigError, Options, Uri

FORMS = (
    "A Redis URI is redis://user:password@host:port/0, redis+cluster://host:port,host:port or "
    "redis+sentinel://host:port,host:port/service/0. To share a database, use ?prefix=."
)
_HOST = re.compile(r"(?:\[([\w:.%]+)\]|([\w.-]*))(?::(\d*))?")
# A Sentinel's service, then a database. Either may be left out.
_PATH = re.compile(r"(?:/(?!\d+/?$)([^/\s]+))?(?:/(\d*))?/?")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class RedisOptions(Options):
    address_fields = frozenset({"addresses", "service", "tls"})
    # These are only for the reader: a service's name means Sentinel, and a Cluster says it is one.
    drivers = frozenset({"sentinel", "cluster"})

    addresses: tuple[Address, ...]
    service: str | None = None
    tls: bool
    db: int = Field(0, ge=0)
    username: str | None = None
    password: str | None = Field(None, repr=False)
    prefix: str = Field(
        "statekeep", min_length=1, max_length=200, description="What every key starts with"
    )
    timeout: float = Field(8, gt=0, le=600, description="Seconds to wait for a reply, and to retry")
    sync: bool = Field(True, description="Whether a write must survive the server's crash")
    wait_replicas: int | None = Field(
        None, ge=0, le=1000, description="Replicas that must have each write. Default: all"
    )
    allow_eviction: bool = Field(False, description="Whether to write to a server that evicts keys")
    client_name: str | None = Field(None, pattern=r"^[!-~]+$")
    sentinel_username: str | None = None
    sentinel_password: str | None = Field(None, repr=False)
    ssl: bool | None = Field(None, description="With true, the same as rediss://")
    ssl_ca_certs: Path | None = None
    ssl_cert_reqs: Literal["required", "optional", "none"] = "required"
    ssl_check_hostname: bool = True
    ssl_certfile: Path | None = None
    ssl_keyfile: Path | None = None
    ssl_password: str | None = Field(None, repr=False)

    @classmethod
    def from_uri(cls, uri: Uri) -> dict[str, Any]:
        if not (path := _PATH.fullmatch(uri.path)):
            raise ConfigError(FORMS)
        service, database = path.groups()
        hosts = uri.host.strip(",").split(",")
        parts = {
            "service": service,
            "db": database,
            "username": uri.user,
            "password": uri.password or os.environ.get("STATEKEEP_REDIS_PASSWORD"),
            "sentinel_password": service and os.environ.get("STATEKEEP_REDIS_SENTINEL_PASSWORD"),
        }
        return {
            "addresses": [_address(host.strip(), 26379 if service else 6379) for host in hosts],
            "tls": uri.scheme == "rediss",
            **{name: value for name, value in parts.items() if value},
        }

    def to_uri(self, uri: Uri) -> str:
        return str(replace(uri, scheme=f"{uri.scheme}+sentinel") if self.service else uri)

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        given = {name.partition("_")[0] for name in self.model_fields_set if "_" in name}
        if self.tls and self.ssl is False:
            raise ValueError("rediss:// uses TLS, but ssl=false says not to")
        if "ssl" in given and not self.uses_tls:
            raise ValueError("the ssl_ options need the scheme rediss://, or ssl=true")
        if "sentinel" in given and not self.service:
            raise ValueError("the sentinel_ options need redis+sentinel://host:port/service")
        return self

    @property
    def uses_tls(self) -> bool:
        return self.tls or bool(self.ssl)

    def tls_settings(self) -> dict[str, Any]:
        if not self.uses_tls:
            return {}
        settings = {name: value for name, value in self if name.startswith("ssl_")}
        settings["ssl_check_hostname"] &= self.ssl_cert_reqs != "none"
        return settings


def _address(text: str, usual_port: int) -> Address:
    if not (place := _HOST.fullmatch(text)):
        raise ConfigError(FORMS)
    if not 0 < (port := int(place[3] or usual_port)) < 65536:
        raise ConfigError("The URI's port must be from 1 to 65535.")
    return Address(place[1] or place[2] or "localhost", port)
