"""Stores of format 1, which this release opens but does not make."""

from contextlib import closing

from statekeep.backend import ANY, connect, scan_all
from statekeep_core._format import _encode


def as_format_1(uri):
    """Give the store at `uri` the marker of format 1 and no catalog, and return `uri`."""
    with closing(connect(uri)) as backends:
        for space in ("cards", "recent"):
            backends.store.discard(list(scan_all(backends.store, space)))
        backends.store.put("meta/format", _encode(1, backends._marker.layers, {}), ANY)
    return uri
