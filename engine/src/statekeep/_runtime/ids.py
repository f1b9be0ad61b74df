"""Ids of messages and checkpoints. They are labels, and never decide the order of records."""

import os
import re

from statekeep._limits import check_id
from statekeep._runtime import clock

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_WITH_VARIANT = bytes(byte >> 2 | 0x80 for byte in range(256))


def new_ids(count: int) -> list[bytes]:
    """Version 7 UUIDs, as stored. Ids that mostly rise let a search of a log stop early."""
    milliseconds, rest = divmod(clock.now(), 1000)
    high = (milliseconds % 2**48 << 16 | 0x7000 | rest * 4).to_bytes(8)
    lows = bytearray(os.urandom(8 * count))
    lows[::8] = lows[::8].translate(_WITH_VARIANT)
    return [high + lows[at : at + 8] for at in range(0, len(lows), 8)]


def new_id() -> bytes:
    return new_ids(1)[0]


def shrink_id(name: str) -> str | bytes:
    """The stored form of an id: a UUID takes 16 bytes instead of 36."""
    return bytes.fromhex(name.replace("-", "")) if _UUID.fullmatch(name) else name


def stored_id(message_id: str | None) -> str | bytes:
    """The stored form of a message's id, which is new if the caller gave none."""
    return new_id() if message_id is None else shrink_id(check_id(message_id, "message id"))


def expand_id(stored: str | bytes) -> str:
    if isinstance(stored, str):
        return stored
    text = stored.hex()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"
