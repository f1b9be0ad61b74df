"""The options of `postgresql://`: a few of our own, and all that the installed libpq has."""

import os
import re
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any

from psycopg import pq
from pydantic import BeforeValidator, Field, create_model, field_validator

from statekeep_core import Options, Uri


def _as_text(value: object) -> object:
    text = str(value) if isinstance(value, int | PurePath) else value
    if isinstance(text, str) and any(c == "\0" or "\ud800" <= c <= "\udfff" for c in text):
        raise ValueError("it must be UTF-8 text with no NUL")
    return text


_Text = Annotated[str | None, BeforeValidator(_as_text)]
# Whether libpq itself would show each value.
_LIBPQ = {option.keyword.decode(): not option.dispchar for option in pq.Conninfo.get_defaults()}
_DEFAULTS = {
    "fallback_application_name": "statekeep",
    "keepalives_idle": "60",
}
# The plus signs that stand for spaces in `options=-c+a=1+-c+b=GMT+3`, as forms encode it.
_PLUS_FOR_SPACE = re.compile(r"(?:(?<=^-c)|(?<=\+-c)|(?<=\\))\+|\+(?=-[c-])")

if TYPE_CHECKING:
    _LibpqOptions = Options
else:
    _LibpqOptions = create_model(
        "_LibpqOptions",
        __base__=Options,
        **{name: (_Text, Field(None, repr=shown)) for name, shown in _LIBPQ.items()},
    )


class PostgresOptions(_LibpqOptions):
    drivers = frozenset({"asyncpg", "pg8000", "psycopg", "psycopg2", "psycopg_async"})

    schema_name: _Text = Field(None, alias="schema", description="The schema of the tables")
    pool_size: int = Field(10, ge=1, description="The most connections of one Keep")
    timeout: float = Field(8, gt=0, le=600, description="Seconds to wait for a reply, and to retry")
    sync: bool = Field(True, description="Whether writes override synchronous_commit=off")
    ssl: _Text = Field(None, description="What asyncpg and JDBC call sslmode")
    connection_limit: int | None = Field(None, ge=1, description="What Prisma calls pool_size")
    pgbouncer: bool = Field(False, description="Ignored: a pooler needs no setting")
    supa: _Text = Field(None, description="Ignored: a label that Supabase adds")

    @classmethod
    def from_uri(cls, uri: Uri) -> dict[str, Any]:
        places = [_host_and_port(place) for place in uri.host.split(",")]
        hosts, ports = (",".join(part) for part in zip(*places, strict=True))
        parts = {
            "host": hosts,
            "port": ports if ports.strip(",") else None,
            "dbname": uri.path[1:],
            "user": uri.user,
            "password": uri.password,
        }
        return {name: value for name, value in parts.items() if value}

    @field_validator("schema_name")
    @classmethod
    def _fits(cls, name: str | None) -> str | None:
        # The server would cut a longer name short, and two stores could become one.
        if name is not None and not 0 < len(name.encode()) < 64:
            raise ValueError("it must have 1 to 63 bytes")
        return name

    @property
    def most_connections(self) -> int:
        if self.connection_limit is None or "pool_size" in self.model_fields_set:
            return self.pool_size
        return self.connection_limit

    def libpq(self) -> dict[str, Any]:
        """The connection parameters. libpq fills in the rest from PG* variables and ~/.pgpass."""
        chosen = dict(_DEFAULTS)
        if "PGCONNECT_TIMEOUT" not in os.environ:
            chosen["connect_timeout"] = str(round(max(2, min(self.timeout, 5))))
        if self.ssl is not None:
            chosen["sslmode"] = {"true": "require", "false": "disable"}.get(
                self.ssl.lower(), self.ssl
            )
        given = {name: value for name in _LIBPQ if (value := getattr(self, name)) is not None}
        if "options" in given and " " not in given["options"]:
            given["options"] = _PLUS_FOR_SPACE.sub(" ", given["options"])
        return chosen | given | {"client_encoding": "UTF8"}


def _host_and_port(place: str) -> tuple[str, str]:
    host, colon, port = place.rpartition(":")
    if not colon or place.endswith("]"):
        host, port = place, ""
    return host.strip("[]"), port
