"""Every space of a store. A backend's key is `<space><namespace>/<name>`.

The engine's own are listed here. A plugin's are declared in the format marker when first used.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Final, NamedTuple

from statekeep._errors import NewerDataError


class Space(NamedTuple):
    #: What an error calls one of its entries, before the entry's name.
    subject: str
    #: What an error calls a name in it.
    noun: str = "thread id"
    is_log: bool = False


NAMESPACES: Final = "namespaces"
KEYS: Final = "keys"
THREADS: Final = "threads"
STATES: Final = "states"
MESSAGES: Final = "messages"

#: Each namespace has these. They are in the order in which a copy or a backup takes them.
SPACES: Final = {
    NAMESPACES: Space("The listing of the namespace", "namespace"),
    KEYS: Space("The key", "key"),
    THREADS: Space("The info of thread"),
    STATES: Space("The state of thread", is_log=True),
    MESSAGES: Space("The conversation of thread", is_log=True),
}
LOGS: Final = tuple(name for name, space in SPACES.items() if space.is_log)

# Each namespace has a thread catalog. It is derived data, which a copy builds anew.
THREAD_RECORDS: Final = "cards"
RECENT: Final = "recent"

# The whole store has one each of these, and also `meta`, which holds the format marker, and
# `parts`, for the values that a backend cannot take whole.
SEGMENTS: Final = "segments"
WRITE_CLAIMS: Final = "turns"
SECRET: Final = "secret"
#: The store-wide index of threads. No plugin can have declared a name with a digit.
WIDE: Final = "recent0"
OWN: Final = {
    *SPACES,
    *(THREAD_RECORDS, RECENT, SEGMENTS, WRITE_CLAIMS, SECRET, WIDE, "meta", "parts"),
}

#: The marker's detail `space:<name>` declares a space, and is a list of its traits.
DECLARATION: Final = "space:"


class Declared(NamedTuple):
    """A plugin's space, which each namespace has. The engine moves and removes its bytes."""

    name: str
    #: Those that this release does not know are kept, and change nothing.
    traits: tuple[str, ...]

    @classmethod
    def of(cls, name: str, traits: Iterable[str]) -> "Declared":
        return cls(name, tuple(traits) or (("indexed",) if name == FIRST_PLUGIN_SPACE else ()))

    @property
    def is_log(self) -> bool:
        return "log" in self.traits

    @property
    def is_indexed(self) -> bool:
        """Whether its plugin saves indexes of it, which must be told of every change."""
        return "indexed" in self.traits

    @property
    def is_derived(self) -> bool:
        """Whether its plugin can build it again, so that it is erased but not copied."""
        return "derived" in self.traits

    @property
    def is_shared(self) -> bool:
        """Whether its rows are in groups that go with their last hold."""
        return "shared" in self.traits

    @property
    def is_valid(self) -> bool:
        # With a namespace's 40 digits, a longer name would not fit a backend's space.
        words = (self.name, *self.traits)
        return self.name not in OWN and all(
            type(word) is str and re.fullmatch("[a-z]{1,24}", word) for word in words
        )

    @property
    def space(self) -> Space:
        return Space(f"The {self.name} entry", "name", self.is_log)


# These too are declared when first used, so that a store without plugins' data pays nothing.
LOOKUPS: Final = "lookups"
LIVES: Final = Declared("lives", ("derived",))
#: Links from threads to rows, and saved indexes. Its stored name is that of its first user.
INDEXES: Final = Declared("memoryindex", ("derived",))
#: The second release had one plugin's space, and so left its name and its traits unsaid.
FIRST_PLUGIN_SPACE: Final = "memories"


def declared(details: Mapping[str, Any]) -> dict[str, Declared]:
    """The spaces that a marker's details declare, in order of name."""
    found = {}
    for detail, traits in sorted(details.items()):
        name = detail.removeprefix(DECLARATION)
        if name != detail and name not in OWN:
            if type(traits) is not list or not Declared(name, tuple(traits)).is_valid:
                raise NewerDataError(
                    f"The store declares the space {name!r} in a way that this release does not "
                    "know. Upgrade statekeep."
                )
            found[name] = Declared.of(name, traits)
    return found
