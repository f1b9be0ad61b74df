"""zstd for payloads that it shrinks.

A payload is one MessagePack value, and none of those begins with zstd's magic number,
so no flag is needed to tell the two apart.
"""

import threading

import zstandard

from statekeep._errors import NewerDataError
from statekeep._limits import MAX_VALUE_BYTES

_WORTH_TRYING = 256
# A zstd block takes at least 4 bytes and gives at most 128 KiB.
_BEST_RATIO = 2**15


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=3).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_contexts = _Contexts()


def compress(data: bytes) -> bytes:
    if len(data) < _WORTH_TRYING:
        return data
    packed = _contexts.compress(data)
    return packed if len(packed) < len(data) else data


def decompress(payload: bytes | memoryview) -> bytes:
    if payload[:4] != zstandard.FRAME_HEADER:
        return bytes(payload)
    try:
        size = zstandard.frame_content_size(payload)
        if not 0 < size <= min(MAX_VALUE_BYTES, len(payload) * _BEST_RATIO):
            raise NewerDataError("a compressed value is larger than this release reads")
        return _contexts.decompress(payload)
    except zstandard.ZstdError as error:
        raise NewerDataError("a value is compressed in an unknown way") from error
