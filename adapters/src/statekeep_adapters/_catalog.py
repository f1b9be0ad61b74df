"""Keeping a framework's owners and titles in the thread catalog, and listing by them."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import statekeep
from statekeep.adapter import Retry, delete_thread_info, fill_in_owners
from statekeep_adapters._reading import skipping_unreadable

#: The catalog's limit for a name or an owner, in characters.
LONGEST = 4096
#: As a limit. One page is not disturbed by writers, as several would be.
EVERY_THREAD = 2**31


def as_owner(value: object) -> str | None:
    """None for what the catalog cannot take as an owner."""
    text = "" if value is None else str(value)
    return text if 0 < len(text) <= LONGEST else None


def as_title(text: str) -> str:
    """One that is too long ends in an ellipsis, by which `redact` knows that it was cut."""
    return text if len(text) <= LONGEST else f"{text[: LONGEST - 1]}…"


def ensure_owners(keep: statekeep.Keep, framework: str, fill_in: Callable[[str], object]) -> None:
    """Give the catalog the owners of a framework's threads that were stored without one."""

    def if_readable(name: str) -> None:
        with skipping_unreadable(name):
            fill_in(name)

    fill_in_owners(keep, framework, if_readable)


class Label(NamedTuple):
    name: str | None
    owner: str | None


class Labels:
    """The catalog's copy of a name and an owner that a framework keeps in a thread's state.

    `stored` gives the original, or None if there is none. A field that the original leaves empty
    is changed only if `clear` names it, since the program may have set it with `update_thread`.
    """

    def __init__(self, keep: statekeep.Keep, stored: Callable[[str], Label | None]) -> None:
        self._keep = keep
        self._stored = stored

    def put(self, thread_id: str, label: Label, clear: Collection[str] = ()) -> list[str]:
        """Return the fields that this changed."""
        fields = {"name": label.name and as_title(label.name), "owner": as_owner(label.owner)}
        wanted = {key: value for key, value in fields.items() if value or key in clear}
        if not wanted:
            return []
        info = self._keep.checkpointer.get_thread(thread_id, raw=True)
        changes: dict[str, Any] = {k: v for k, v in wanted.items() if v != getattr(info, k, None)}
        if changes:
            self._keep.checkpointer.update_thread(thread_id, **changes)
        return list(changes)

    def settle(self, thread_id: str, clear: Collection[str] = ()) -> None:
        """Make the copy agree with the original, which another writer may be changing."""
        for _ in Retry():
            label = self._stored(thread_id)
            if label is None and self._delete_info(thread_id, clear):
                continue
            if not self.put(thread_id, label or Label(None, None), clear):
                return

    def _delete_info(self, thread_id: str, clear: Collection[str]) -> bool:
        """Info that holds nothing of the program's would keep an empty thread in the catalog."""
        info = self._keep.checkpointer.get_thread(thread_id, raw=True) if clear else None
        if not info or any(getattr(info, k) for k in {"name", "owner", "metadata"} - {*clear}):
            return False
        delete_thread_info(self._keep, thread_id)
        return True
