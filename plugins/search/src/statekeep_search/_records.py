"""A memory as it is stored, and how its key becomes the name of a row and of a document."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NotRequired, TypedDict, TypeVar

T = TypeVar("T")

# A row's name holds 400 bytes. A longer key than this is cut, and a digest keeps it apart.
_WHOLE_KEY_BYTES = 280


class Record(TypedDict):
    key: str
    value: bytes
    texts: list[str]
    #: One for each piece of each text, or none.
    vectors: list[bytes]
    #: The tag of the model that made them.
    model: str
    thread_id: str | None
    #: The key of the message before it, or "".
    previous: str
    #: If `add_thread` made it, the id that it knows the message by.
    message: NotRequired[str]


def digest(text: str) -> str:
    return hashlib.blake2b(_utf8(text), digest_size=12).hexdigest()


def short(key: str) -> str:
    """What follows the collection and a slash in a row's name."""
    return key if len(_utf8(key)) <= _WHOLE_KEY_BYTES else f"{short_prefix(key)}#{digest(key)}"


def short_prefix(prefix: str) -> str:
    """The start of `short(key)` for each key that has this prefix."""
    start = prefix[:_WHOLE_KEY_BYTES]
    while len(_utf8(start)) > _WHOLE_KEY_BYTES:
        start = start[:-1]
    return start


def to_hex(text: str) -> str:
    return _utf8(text).hex()


def from_hex(name: str) -> str:
    return bytes.fromhex(name).decode("utf-8", "surrogatepass")


def pages(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    pending = iter(items)
    while page := list(islice(pending, size)):
        yield page


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
