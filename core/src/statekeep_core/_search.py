"""The optional third contract: an index of memories that the server keeps and searches.

The index is derived data. The memories themselves are in the Store, and each hit is read from
there and checked again. Without this contract, the index is kept in the program's memory.

A `collection` is the start of some Store keys, and a document's `name` is the rest of its key.
Any thread may call at any time, a call may be repeated, and a failure is a `BackendError`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Document(NamedTuple):
    """What is indexed of one Store key."""

    name: str
    #: The version of the key that this was made from.
    version: str
    #: How often each term occurs. Terms are stemmed already, and hold only letters and digits.
    terms: Mapping[str, int]
    #: Each is little-endian 32-bit floats, and of length 1. There may be none.
    vectors: Sequence[bytes] = ()
    #: The values that a `Bound` is compared with. None stands for a value that passes every bound.
    fields: Mapping[str, str | float | None] | None = None
    #: Microseconds since 1970, or 0 for never.
    expires: int = 0
    #: The name of the document before this one in a conversation, or "".
    previous: str = ""


class Bound(NamedTuple):
    """A limit on one field, with both ends included. An end that is None is open.

    A document fails if it lacks the field, or if the field is outside an end of its own type.
    Text compares by code point. A document whose `fields` is None passes.
    """

    field: str
    low: str | float | None
    high: str | float | None


class Query(NamedTuple):
    """What to look for, among the documents that pass `prefix`, `bounds` and `now`."""

    terms: Sequence[str]
    vector: bytes | None = None
    #: How many to take by terms, and how many by vector.
    limit: int = 10
    #: The start of the names.
    prefix: str = ""
    bounds: Sequence[Bound] = ()
    #: A document that expires at or before this time is left out.
    now: int = 0


class Candidate(NamedTuple):
    """A document that a search found, with both of its scores."""

    name: str
    #: BM25, with k1 = 1.2 and b = 0.5, over its own collection. It is 0 if no term is shared.
    words: float
    #: The largest inner product of the query's vector with one of its own, or None.
    meaning: float | None
    previous: str


class SearchBackend(ABC):
    """Search that runs on the server. Open it with the hook `statekeep_open_search`."""

    @abstractmethod
    def prepare(self, dims: int | None) -> str:
        """Get ready for vectors of this size, and return a name for the index as a whole.

        The name is the same in every process. It changes if the index is lost, which has the
        documents sent again. This is called before each use, so remember what you have done.

        Raises:
            ConfigError: The server cannot search. The message says why, and is logged.
        """

    @abstractmethod
    def index(self, collection: str, documents: Sequence[Document]) -> None:
        """Add or replace documents, durably. Skip one whose key no longer has its `version`.

        A document must go when its key is deleted, whichever program deletes it.
        """

    @abstractmethod
    def search(self, collection: str, query: Query) -> list[Candidate]:
        """The best documents by terms and by vector, and those just before and after each.

        Give each once, in any order. The choice may be approximate, but not short: give `limit`
        by terms if so many share a term, and `limit` by vector if so many have one.
        """
