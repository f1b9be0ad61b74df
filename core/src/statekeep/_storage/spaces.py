"""Every space that this release stores. A backend's key is `<space><namespace>/<name>`."""

from typing import Final, NamedTuple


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
    THREADS: Space("The record of thread"),
    STATES: Space("The state of thread", is_log=True),
    MESSAGES: Space("The conversation of thread", is_log=True),
}
LOGS: Final = tuple(name for name, space in SPACES.items() if space.is_log)

# In format 2, each namespace has a thread catalog. It is derived data, which a copy builds anew.
CARDS: Final = "cards"
RECENT: Final = "recent"

# The whole store has one each of these, and also `meta`, which holds the format marker.
SEGMENTS: Final = "segments"
CLAIMS: Final = "turns"
SECRET: Final = "secret"
