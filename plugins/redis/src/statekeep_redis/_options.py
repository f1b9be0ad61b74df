"""The options of `redis://`. Those about the connection have the names that redis-py gives them."""

import os
import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from statekeep.backend import ConfigError, Options, Uri


class RedisOptions(Options):
    address_fields = frozenset({"host", "port", "tls"})

    host: str
    port: int = Field(ge=1, le=65535)
    tls: bool
    db: int = Field(0, ge=0)
    username: str | None = None
    password: str | None = Field(None, repr=False)
    prefix: str = Field(
        "statekeep", min_length=1, max_length=200, description="What every key starts with"
    )
    timeout: float = Field(8, gt=0, le=600, description="Seconds to wait for a reply, and to retry")
    client_name: str | None = Field(None, pattern=r"^[!-~]+$")
    ssl_ca_certs: Path | None = None
    ssl_cert_reqs: Literal["required", "optional", "none"] = "required"
    ssl_check_hostname: bool = True
    ssl_certfile: Path | None = None
    ssl_keyfile: Path | None = None
    ssl_password: str | None = Field(None, repr=False)

    @classmethod
    def from_uri(cls, uri: Uri) -> dict[str, Any]:
        place = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]*))(?::(\d*))?", uri.host)
        database = re.fullmatch(r"/?(\d*)/?", uri.path)
        if not place or not database:
            raise ConfigError(
                "A redis URI is redis://user:password@host:port/0, with one host and the number "
                "of a database. To share a database, use ?prefix=."
            )
        password = uri.password or os.environ.get("STATEKEEP_REDIS_PASSWORD")
        parts = {"db": database[1], "username": uri.user, "password": password}
        return {
            "host": place[1] or place[2] or "localhost",
            "port": place[3] or 6379,
            "tls": uri.scheme == "rediss",
            **{name: value for name, value in parts.items() if value},
        }

    @model_validator(mode="after")
    def _tls_is_on(self) -> Self:
        if not self.tls and any(name.startswith("ssl_") for name in self.model_fields_set):
            raise ValueError("the ssl_ options need the scheme rediss://")
        return self

    def tls_settings(self) -> dict[str, Any]:
        settings = {name: value for name, value in self if name.startswith("ssl_")}
        settings["ssl_check_hostname"] &= self.ssl_cert_reqs != "none"
        return settings if self.tls else {}
