"""What Strands' context manager has moved out of an agent's messages.

Each entry is a track, or on a store in memory a part of the snapshot. Its key is `<reference>_<n>`.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from statekeep_readers._data import as_dict, as_list
from statekeep_readers._formats.messages import own_id
from statekeep_readers._records import Stored

_WORD = re.compile(r"[\w-]+")


def inline_entries(data: dict[str, Any]) -> dict[str, Any]:
    return as_dict(as_dict(data.get("archive") or data.get("stash")).get("entries"))


def referenced(keys: Iterable[str], messages: Any, read: Callable[[str], str]) -> list[str]:
    """The keys that the messages name, and those that their entries name in turn."""
    by_reference: dict[str, list[str]] = {}
    for key in keys:
        words = _WORD.findall(key.rpartition("/")[2].rpartition("_")[0])
        by_reference.setdefault(max(words, key=len, default=""), []).append(key)
    found, texts = [], [json.dumps(messages, ensure_ascii=False)]
    for text in texts:
        for key in (key for word in _WORD.findall(text) for key in by_reference.pop(word, ())):
            found.append(key)
            texts.append(read(key))
    return found


def with_archived(live: Sequence[Stored], read: Callable[[str], Any]) -> list[Stored]:
    """Put the messages that were removed in front of the one whose marker stands for them."""
    seen = {own_id(stored.value) for stored in live} - {None}
    found, pending = [], list(live)
    while pending:
        found.append(stored := pending.pop())
        for block in as_list(as_dict(stored.value).get("content")):
            reference = str(as_dict(as_dict(block).get("offloaded")).get("ref"))
            if reference.startswith("removed-") and reference not in seen:
                removed = [m for m in as_list(read(f"{reference}_0")) if own_id(m) not in seen]
                seen |= {reference, *map(own_id, removed)} - {None}
                pending += (Stored(m, name=stored.name, track=stored.track) for m in removed)
    return found[::-1]
