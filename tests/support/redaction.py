"""Looking for a text in all that a store holds, however that is compressed."""

import re
from contextlib import suppress

import zstandard

from statekeep._states.log import StateLog
from statekeep._states.series import SeriesPacker
from statekeep._storage.journal import Journal
from statekeep_core import scan_all

CARD = "4111 1111 1111 1234"


def inflated(data):
    """The bytes, followed by the content of each zstd frame in them."""
    parts = [data]
    for frame in re.finditer(re.escape(zstandard.FRAME_HEADER), data):
        with suppress(zstandard.ZstdError):
            stream = zstandard.ZstdDecompressor().decompressobj()
            parts.append(stream.decompress(data[frame.start() :]))
    return b"".join(parts)


def keys_with(keep, text=CARD):
    """The keys whose row, records, deltas or rebuilt states have the text."""
    engine, found = keep._engine, {}
    for key in scan_all(engine.store):
        found[key] = item.data if (item := engine.store.get(key)) else b""
    for key in scan_all(engine.logs):
        if engine.connection.checkpointer or key.startswith(("states", "messages", "runevents")):
            (journal := Journal(key, engine.logs)).refresh(1)
            parts = list(engine.logs.read(key, 0, None).records)
            if key.startswith("states"):
                parts += map(SeriesPacker(journal).unpack, range(journal.length))
                parts += StateLog(journal).values()
            found[key] = b"".join(parts)
    return sorted(key for key, data in found.items() if text.encode() in inflated(data))
