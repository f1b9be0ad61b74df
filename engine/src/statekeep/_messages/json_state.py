"""A conversation as JSON-safe data. What JSON holds exactly stays readable."""

import base64
import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from statekeep._codec import PLAIN, Codec
from statekeep._errors import ConfigError, CorruptDataError
from statekeep._limits import check_many
from statekeep._messages.log import Limit, MessageLog, StoredMessage
from statekeep._messages.tree import Id, Node, Tree
from statekeep._runtime import clock
from statekeep._runtime.ids import expand_id, stored_id
from statekeep._storage.compression import compress, decompress
from statekeep_core import ANY, Expected

_TAG = "$statekeep"
_SAME_ID = "Two of the serialized messages have the same id."


def to_state(tree: Tree) -> dict[str, Any]:
    live = {name: tree.nodes[name].line for name in tree.live()}
    state = _to_lists(list(live.values()))
    if others := [
        (at, n) for at, n in enumerate(tree.nodes.values()) if n.line.stored_id not in live
    ]:
        state["abandoned"] = lists = _to_lists([node.line for _, node in others])
        for entry, (at, (_, parent)) in zip(lists["entries"], others, strict=True):
            entry |= {"parent_id": None if parent is None else expand_id(parent), "index": at}
    return state


def load(
    log: MessageLog, state: Mapping[str, Any], codec: Codec, limit: Limit, merge: bool
) -> None:
    lines = _from_lists(state, codec)
    tree = Tree.chain(lines)
    if "abandoned" in state:
        tree = _with_abandoned(tree, state["abandoned"], codec)
    if not merge:
        log.write(log.rewrite, tree.within(limit).log())
        return
    bare = _without_metadata(state)
    log.write(lambda: log.add(lines, limit, ANY, False, bare, _parent_in(log, tree)))
    if "abandoned" in state or any(line.kept for line in lines):
        log.write(_merge_others, log, tree)


def _with_abandoned(live: Tree, lists: Mapping[str, Any], codec: Codec) -> Tree:
    nodes, others = list(live.nodes.values()), _from_lists(lists, codec)
    try:
        for line, entry in zip(others, lists["entries"], strict=True):
            parent = None if entry["parent_id"] is None else stored_id(entry["parent_id"])
            nodes.insert(entry["index"], Node(line, parent))
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ConfigError("Each abandoned message needs its 'parent_id' and 'index'.") from error
    tree = Tree(last=live.last)
    for node in nodes:
        if node.line.stored_id in tree.nodes:
            raise ConfigError(_SAME_ID)
        if node.parent is not None and node.parent not in tree.nodes:
            raise ConfigError(f"The parent of the serialized message {node.line.id!r} is missing.")
        tree.nodes[node.line.stored_id] = node
    return tree


def _parent_in(log: MessageLog, given: Tree) -> Expected:
    """What the given live branch follows, if the log is on another branch of the same chat."""
    theirs = given.live()
    if not theirs or (len(theirs) == len(given.nodes) and not log.count_others()):
        return ANY
    stored = log.branches.tree()
    shared = stored.nodes.keys() & given.nodes.keys()
    if shared.intersection(theirs) == shared.intersection(stored.live()):
        return ANY
    parent = stored.nodes[theirs[0]].parent if theirs[0] in shared else None
    return None if parent is None else expand_id(parent)


def _merge_others(log: MessageLog, given: Tree) -> None:
    """Add the abandoned messages and the kept ones."""
    tree, live = log.branches.tree(), set[Id](given.live())
    before = dict(tree.nodes)
    known = {*before, *(each.stored_id for line, _ in before.values() for each in line.kept)}
    for name, node in given.nodes.items():
        # A limit may have dropped its parent.
        if name not in live and (node.parent is None or node.parent in tree.nodes):
            tree.nodes.setdefault(name, node)
        elif name in before and (new := [m for m in node.line.kept if m.stored_id not in known]):
            line, parent = before[name]
            tree.nodes[name] = Node(line._replace(kept=(*line.kept, *new)), parent)
    if tree.nodes != before:
        log.rewrite(tree.log())


def _to_lists(lines: Sequence[StoredMessage]) -> dict[str, Any]:
    return {
        "messages": [_to_json(decompress(line.payload)) for line in lines],
        "entries": [
            {
                "id": line.id,
                "created_at": clock.to_datetime(line.created).isoformat(),
                "metadata": _to_json(line.metadata) if line.metadata else {},
                **({"removed": _to_lists(line.kept)} if line.kept else {}),
            }
            for line in lines
        ],
    }


def _from_lists(state: Mapping[str, Any], codec: Codec) -> list[StoredMessage]:
    if not isinstance(state, Mapping) or "messages" not in state:
        raise ConfigError("This is not what serialize() returns: it has no 'messages'.")
    messages = check_many(state["messages"], "messages")
    entries = state.get("entries") or [{}] * len(messages)
    try:
        lines = [_line(m, entry, codec) for m, entry in zip(messages, entries, strict=True)]
    except (ValueError, TypeError, AttributeError, CorruptDataError) as error:
        raise ConfigError(f"This is not what serialize() returns: {error}") from error
    ids = [each.stored_id for line in lines for each in (*line.kept, line)]
    if len(set(ids)) < len(ids):
        raise ConfigError(_SAME_ID)
    return lines


def _without_metadata(state: Mapping[str, Any]) -> set[str | bytes]:
    """The ids whose entries give no metadata, in a state that `_from_lists` has accepted."""
    entries = state.get("entries") or ()
    return {stored_id(e["id"]) for e in entries if e.get("id") and e.get("metadata") is None}


def _line(message: Any, entry: Mapping[str, Any], codec: Codec) -> StoredMessage:
    time, metadata = entry.get("created_at"), entry.get("metadata")
    return StoredMessage(
        stored_id(entry.get("id") or None),
        clock.from_datetime(datetime.fromisoformat(time), "created_at") if time else clock.now(),
        _from_json(dict(metadata), codec) if metadata else b"",
        compress(_from_json(message, codec)),
        tuple(_from_lists(entry["removed"], codec)) if "removed" in entry else (),
    )


def _to_json(data: bytes) -> Any:
    value = PLAIN.decode(data, None, True)
    # The comparison finds instances, which a raw read shows as dicts.
    if _is_json(value) and not _is_tagged(value) and PLAIN.encode(value) == data:
        return value
    return {_TAG: base64.b64encode(data).decode()}


def _from_json(value: Any, codec: Codec) -> bytes:
    if not _is_tagged(value):
        return codec.encode(value, "message")
    data = base64.b64decode(value[_TAG], validate=True)
    PLAIN.decode(data, None, True)
    return data


def _is_tagged(value: Any) -> bool:
    return type(value) is dict and value.keys() == {_TAG}


def _is_json(value: Any) -> bool:
    pending = [value]
    for item in pending:
        kind = type(item)
        if kind is list:
            pending += item
        elif kind is dict and all(type(key) is str for key in item):
            pending += (*item, *item.values())
        elif not (
            item is None
            or kind is bool
            or (kind is int and abs(item) <= 2**53)
            or (kind is float and math.isfinite(item))
            or (kind is str and item.encode(errors="replace").decode() == item)
        ):
            return False
    return True
