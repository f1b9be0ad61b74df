"""Stores of format 1, which this release opens but does not make."""

import json
from contextlib import closing

from statekeep.backend import ANY, connect, scan_all
from statekeep_core._format import _check


def as_format_1(uri):
    """Give the store at `uri` the marker of format 1 and no catalog, and return `uri`."""
    with closing(connect(uri)) as backends:
        for space in ("cards", "recent"):
            backends.store.discard(list(scan_all(backends.store, space)))
        layers = backends._marker.layers
        marker = {"format": 1, "layers": layers, "check": _check(1, layers)}
        backends.store.put("meta/format", json.dumps(marker).encode(), ANY)
    return uri
