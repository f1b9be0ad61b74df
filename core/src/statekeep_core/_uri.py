"""URIs as people type them. No error here repeats any part that could be a secret."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from statekeep_core._errors import ConfigError, WrongTypeError

# Not urlsplit, which drops tabs, cuts at "#", and can put a password in its errors.
_URI = re.compile(r"([a-z][a-z0-9+._-]*)://([^/?]*)([^?]*)(?:\?(.*))?", re.I | re.S)
_MEANT_AS_URI = r"(?i)[a-z][a-z0-9+._-]+:|[^/]*://|[a-z0-9+]+//|.*\bpassword\s*="
_STRAY_PASSWORD = re.compile(r"[&;\s](?:ssl_?)?password=", re.I)
_PORTS = re.compile(r"(?:(?:\[[^\]]*\]|[^:,\[\]]*)(?::\d*)?(?:,|$))*|[a-z]:", re.I)


@dataclass(frozen=True, repr=False)
class Uri:
    """A parsed URI, each part decoded once. It prints without its password and query."""

    scheme: str
    #: Everything between the user and the path: a bucket, `host:port`, or several of those.
    host: str = ""
    path: str = ""
    user: str | None = None
    password: str | None = None
    query: Mapping[str, str] = field(default_factory=dict)
    #: In `from_uri`, which of the options' `drivers` followed the scheme, if any.
    driver: str = ""

    @classmethod
    def parse(cls, where: str | os.PathLike[str]) -> "Uri":
        """Parse a URI or a path. One that is ambiguous raises `ConfigError`."""
        if isinstance(where, os.PathLike):
            return cls("file", path=os.fspath(where))
        if not isinstance(where, str):
            raise WrongTypeError(f"A URI is a string or a Path, not {type(where).__name__}.")
        text = re.sub(r"(?i)^((?:\w+\+)*file):/(?!/)", r"\1:///", where.strip())
        if match := _URI.fullmatch(text):
            return cls._from_parts(*match.groups(""))
        if not text:
            raise ConfigError("The URI is empty. Leave it out to use the default folder.")
        if text == ":memory:":
            raise ConfigError("For a store in memory, write 'memory://'.")
        if re.match(_MEANT_AS_URI, text):
            raise ConfigError(
                "This is neither a URI nor plainly a path. A URI starts with a scheme and '://', "
                "with no quotes around it. If it is a folder, start it with './'."
            )
        return cls("file", path=text)

    @classmethod
    def _from_parts(cls, scheme: str, authority: str, path: str, query: str) -> "Uri":
        credentials, _, host = authority.rpartition("@")
        pairs = [part.partition("=") for part in query.split("&") if part]
        stray_at = "@" in path or any("@" in name for name, _, _ in pairs)
        if not _PORTS.fullmatch(host) or (stray_at and ":" in authority):
            raise ConfigError(
                "The URI's port is not a number, or its password has a character that must be "
                "percent-encoded: write '/' as %2F, '?' as %3F and '@' as %40."
            )
        if _STRAY_PASSWORD.search(host + path):
            raise ConfigError("A URI's options start with '?' and are joined by '&'.")
        # unquote, because parse_qs would turn a "+" in a key into a space.
        options = {unquote(name): unquote(value) for name, _, value in pairs}
        if not all(equals for _, equals, _ in pairs):
            raise ConfigError("Each option in a URI is name=value. Write '&' in a value as %26.")
        if len(options) < len(pairs):
            raise ConfigError("The URI gives the same option twice.")
        user, colon, password = credentials.partition(":")
        return cls(
            scheme.lower(),
            unquote(host),
            unquote(path, errors="surrogateescape"),
            unquote(user) or None,
            unquote(password) if colon else None,
            options,
        )

    def local_path(self) -> Path:
        """The absolute path that `scheme:///abs`, `scheme://./relative` or `scheme://~/x` names."""
        host = "" if self.host.lower() == "localhost" else self.host
        if self.user or self.password or not re.fullmatch(r"|\.\.?|~|[A-Za-z]:", host):
            raise ConfigError(
                f"A {self.scheme} URI names no host. Write {self.scheme}:///absolute/path "
                f"or {self.scheme}://./relative/path."
            )
        path = re.sub(r"^/(~(?=/|$)|[A-Za-z]:)", r"\1", host + self.path)
        if not path or "\0" in path:
            raise ConfigError(f"The {self.scheme} URI has no usable path.")
        return Path(os.path.expanduser(path)).absolute()

    def __str__(self) -> str:
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        path = quote(self.path, errors="surrogateescape")
        return f"{self.scheme}://{user}{quote(self.host, safe=':,[]')}{path}"

    def __repr__(self) -> str:
        return f"Uri({str(self)!r})"
