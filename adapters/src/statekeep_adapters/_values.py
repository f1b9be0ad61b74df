"""Values that a framework's own store takes by way of pydantic's JSON, and the codec does not."""

import ipaddress
from fractions import Fraction
from typing import Any

from pydantic import networks

import statekeep
from statekeep_adapters._builtins import as_builtin
from statekeep_adapters._setup import KeepOwner, Where, keep_at

# Each is rebuilt from its own text. The results of MCP tools hold URLs.
_TEXTUAL: list[Any] = [
    *(
        cls
        for cls in vars(networks).values()
        if isinstance(cls, type) and issubclass(cls, networks.AnyUrl)
    ),
    *(
        getattr(ipaddress, version + kind)
        for version in ("IPv4", "IPv6")
        for kind in ("Address", "Interface", "Network")
    ),
    Fraction,
]


class ModelKeepOwner(KeepOwner):
    @staticmethod
    def _open(where: Where) -> statekeep.Keep:
        keep = keep_at(where)
        for cls in _TEXTUAL:
            keep.register(cls, encode=str, decode=cls)
        return keep


def lenient(value: Any, name: str | None = None) -> statekeep.Lenient:
    """Stored exactly, except that a subclass of a built-in type becomes that type, as in JSON."""
    return statekeep.Lenient(value, as_builtin, name=name)
