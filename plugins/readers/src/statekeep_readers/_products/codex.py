"""Codex CLI's rollouts: a log of Responses API items, among events that mostly repeat them."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from statekeep_readers._data import as_dict, as_list
from statekeep_readers._formats.messages import is_message
from statekeep_readers._products.tree import Record, Tree

# Codex adds these in the user's role, and they start no turn.
_CONTEXT = re.compile(r"\s*(<[a-z_]+>.*</[a-z_]+>\s*$|# AGENTS\.md instructions)", re.DOTALL)


def recognizes(record: Record) -> bool:
    # The first releases wrote the header and the items bare.
    is_bare = record.keys() - {"git"} == {"id", "timestamp", "instructions"}
    return is_bare or (record.get("type") == "session_meta" and "payload" in record)


def read(records: Iterable[Record]) -> Iterator[Tree]:
    found, forked_from = Tree(None), None
    for record in records:
        item = record.get("payload", record)
        kind = as_dict(item).get("type")
        if recognizes(record):
            # A fork starts with a copy of its source's log, header included.
            if item["id"] not in (found.id, forked_from):
                if found.id:
                    yield found
                found = Tree(item["id"], None, item)
            forked_from = item.get("forked_from_id")
        elif record.get("type") == "response_item" or (item is record and is_message(item)):
            # Items have no ids of their own, but the log only grows.
            found.append(f"item-{len(found.nodes) + 1}", item, record.get("timestamp"))
        elif kind == "thread_rolled_back":
            turns = (name for name in found.ancestry() if _starts_turn(found.nodes[name].message))
            for name in list(islice(turns, item["num_turns"])):
                found.leaf = found.nodes[name].parent
        elif kind == "thread_name_updated":
            found.title = item.get("thread_name")
        else:
            found.skipped += 1
    yield found


def _starts_turn(item: Record | None) -> bool:
    if not item or item.get("role") != "user":
        return False
    return not all(_CONTEXT.match(part.get("text", "")) for part in as_list(item.get("content")))
