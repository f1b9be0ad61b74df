"""The options of `mysql://`, under the names that SQLAlchemy's drivers give them."""

import ipaddress
import os
import re
import ssl
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from statekeep_core import ConfigError, Options, Uri

_Path = Annotated[str, BeforeValidator(str), AfterValidator(os.path.abspath)]
_Seconds = Annotated[float, Field(gt=0, le=600)]
_SslMode = Annotated[
    Literal["disabled", "preferred", "required", "verify_ca", "verify_identity"],
    BeforeValidator(lambda mode: str(mode).lower()),
]
# They concern text or files, and statekeep sends only bytes.
_IGNORED = {"binary_prefix", "charset", "collation", "local_infile", "use_unicode"}
_HOST_AND_PORT = re.compile(r"(?:\[([^\]]+)\]|([^:,\[\]]*))(?::(\d*))?")


class MysqlOptions(Options):
    address_fields = frozenset({"host", "port", "user", "database"})
    drivers = frozenset(
        {"aiomysql", "asyncmy", "cymysql", "mariadbconnector", "mysqlconnector", "mysqldb"}
        | {"pymysql"}
    )

    host: str
    port: int = Field(ge=1, le=65535)
    user: str | None
    database: str
    password: SecretStr | None = Field(None, description="In place of the URI's password")
    unix_socket: _Path | None = Field(None, description="The server's socket, in place of a host")
    # In lower case, since some servers fold the names of tables.
    prefix: str = Field(
        "statekeep", pattern=r"^[a-z0-9_]{1,55}$", description="How the tables' names start"
    )
    pool_size: int = Field(10, ge=1, le=1000, description="The most connections of one Keep")
    sync: bool = Field(True, description="Whether to refuse a server that could lose a write")
    timeout: _Seconds = Field(30, description="Seconds to wait for a reply, and to retry")
    connect_timeout: _Seconds | None = Field(None, description="Seconds to wait to connect")
    read_timeout: _Seconds | None = Field(None, description="Seconds to wait for a reply")
    write_timeout: _Seconds | None = Field(None, description="Seconds to wait to send a request")
    ssl_mode: _SslMode | None = Field(None, description="As MySQL's own --ssl-mode")
    ssl_ca: _Path | None = Field(None, description="A file of the authorities to trust")
    ssl_capath: _Path | None = Field(None, description="A folder of the authorities to trust")
    ssl_cert: _Path | None = Field(None, description="The client's certificate")
    ssl_key: _Path | None = Field(None, description="The client's private key")
    ssl_key_password: SecretStr | None = Field(None, description="The password of that key")
    ssl_cipher: str | None = Field(None, description="The ciphers to allow, up to TLS 1.2")
    use_ssl: bool | None = Field(None, alias="ssl", description="Whether to use TLS")
    ssl_disabled: bool | None = Field(None, description="With true, ssl_mode=disabled")
    ssl_verify_cert: bool | None = Field(None, description="With false, ssl_mode=required")
    ssl_verify_identity: bool | None = Field(None, description="With false, ssl_mode=verify_ca")
    ssl_check_hostname: bool | None = Field(None, description="With false, ssl_mode=verify_ca")

    @classmethod
    def passes_on(cls, name: str) -> bool:
        return name in _IGNORED or name == "ssl-mode"

    @classmethod
    def from_uri(cls, uri: Uri) -> dict[str, Any]:
        if not (place := _HOST_AND_PORT.fullmatch(uri.host)):
            raise ConfigError(f"A {uri.scheme} URI names one host, and may give its port.")
        if not (database := uri.path.strip("/")):
            raise ConfigError(f"Name a database, as in {uri.scheme}://user@host/database.")
        fields = {
            "host": place[1] or place[2] or "localhost",
            "port": place[3] or 3306,
            "user": uri.user,
            "database": database,
            "password": uri.password or os.environ.get("STATEKEEP_MYSQL_PASSWORD"),
        }
        return fields | ({"ssl_mode": uri.query["ssl-mode"]} if "ssl-mode" in uri.query else {})

    @property
    def where(self) -> str:
        return self.unix_socket or f"{self.host}:{self.port}"

    def for_pymysql(self) -> dict[str, Any]:
        return {
            **self.model_dump(include={"host", "port", "user", "database", "unix_socket"}),
            # PyMySQL would encode it as Latin-1.
            "password": self.password.get_secret_value().encode() if self.password else b"",
            "connect_timeout": self.connect_timeout or min(self.timeout, 5),
            "read_timeout": self.read_timeout or self.timeout,
            "write_timeout": self.write_timeout or self.timeout,
            **self._tls(),
        }

    def _tls(self) -> dict[str, Any]:
        mode = self.ssl_mode or self._implied_mode()
        if mode == "disabled":
            return {"ssl_disabled": True}
        has_authority = self.ssl_ca or self.ssl_capath
        if mode == "preferred" and not (has_authority or self.ssl_cert):
            return {}
        try:
            context = ssl.create_default_context(cafile=self.ssl_ca, capath=self.ssl_capath)
            if self.ssl_cert:
                # With no password at all, OpenSSL would ask for one at the terminal.
                password = self.ssl_key_password.get_secret_value() if self.ssl_key_password else ""
                context.load_cert_chain(self.ssl_cert, self.ssl_key, password)
            if self.ssl_cipher:
                context.set_ciphers(self.ssl_cipher)
        except OSError as error:
            raise ConfigError(
                f"One of ssl_ca, ssl_cert, ssl_key, its password or ssl_cipher is wrong: {error}"
            ) from None
        # From Python 3.13, this flag refuses the certificates that MySQL makes for itself.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.check_hostname = mode == "verify_identity"
        # As in MySQL's own client, an authority that is given is always checked.
        if not mode.startswith("verify") and not has_authority:
            context.verify_mode = ssl.CERT_NONE
        return {"ssl": context}

    def _implied_mode(self) -> str:
        """Check everything that the URI does not waive, unless the server is on this machine."""
        if self.ssl_disabled or self.use_ssl is False:
            return "disabled"
        if self.ssl_verify_cert is False and not self.ssl_verify_identity:
            return "required"
        if False in (self.ssl_verify_identity, self.ssl_check_hostname):
            return "verify_ca"
        asks = any(value for name, value in self if "ssl" in name)
        return "disabled" if self._is_local() and not asks else "verify_identity"

    def _is_local(self) -> bool:
        try:
            return bool(self.unix_socket) or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"
