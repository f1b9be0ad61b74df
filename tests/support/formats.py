"""Stores of format 1, which this release opens but does not make."""

from contextlib import closing

from statekeep.backend import ANY, connect
from statekeep_core._format import _encode


def as_format_1(uri):
    """Make an empty store of format 1 at `uri`, and return `uri`."""
    with closing(connect(uri)) as backends:
        backends.store.put("meta/format", _encode(1, backends._marker.layers, {}), ANY)
    return uri
