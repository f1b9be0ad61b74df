"""Checksums that tie stored bytes to the key they were written under."""

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from statekeep._errors import CorruptDataError


def seed_of(key: str) -> int:
    return xxh3_64_intdigest(key.encode())


def seal(seed: int, content: bytes) -> bytes:
    return xxh3_64_digest(content, seed) + content


def unseal(seed: int, sealed: bytes) -> memoryview:
    content = memoryview(sealed)[8:]
    if xxh3_64_digest(content, seed) != sealed[:8]:
        raise CorruptDataError("its checksum does not match")
    return content
