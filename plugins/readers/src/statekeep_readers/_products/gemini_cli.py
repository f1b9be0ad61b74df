"""Gemini CLI's sessions: one JSON object, or a log of messages, updates and rewinds."""

from collections.abc import Iterable, Iterator
from typing import Any

from statekeep_readers._chat import Chat
from statekeep_readers._data import as_dict, as_list
from statekeep_readers._products import tree
from statekeep_readers._products.tree import Record, Tree, without

_ROLES = {"gemini": "assistant", "info": "system", "warning": "system", "error": "system"}


def recognizes(record: Record) -> bool:
    kinds = (as_dict(each).get("type") for each in as_list(record.get("messages")))
    return "sessionId" in record and ("projectHash" in record or "gemini" in kinds)


def read(records: Iterable[Record]) -> Iterator[Tree]:
    found = Tree(None)
    for record in records:
        if "sessionId" in record and record["sessionId"] != found.id:
            if found.id:
                yield found
            found = Tree(record["sessionId"])
            if listed := record.get("messages"):
                found.formerly = Chat(listed, grows=True)
        if "$rewindTo" in record:
            target = found.nodes.get(record["$rewindTo"])
            found.leaf = target.parent if target else None
        elif "$set" in record or "sessionId" in record:
            _update(found, record.get("$set", record))
        elif "id" in record:
            _add(found, record)
        else:
            found.skipped += 1
    yield found


def _update(found: Tree, fields: Record) -> None:
    found.metadata |= without(fields, "messages")
    found.title = found.metadata.get("summary")
    if "messages" in fields:
        # These replace the live branch, and may include messages of the old one.
        old, found.nodes, found.leaf = found.nodes, {}, None
        for said in fields["messages"]:
            _add(found, said)
        found.nodes = old | found.nodes


def _add(found: Tree, said: Record) -> None:
    thoughts, calls = said.get("thoughts") or (), said.get("toolCalls") or ()
    blocks = [tree.thinking(each.get("subject"), each.get("description")) for each in thoughts]
    content = said.get("content")
    blocks += (
        tree.text(content) if type(content) is str else as_list(content) or filter(None, [content])
    )
    blocks += (tree.tool_use(call["id"], call["name"], call.get("args", {})) for call in calls)
    rest = without(said, "content")
    if calls:
        rest["toolCalls"] = [without(call, "args", "result") for call in calls]
    role, time = _ROLES.get(said["type"], said["type"]), said.get("timestamp")
    found.append(said["id"], tree.message(role, blocks, rest), time)
    results = [
        tree.tool_result(call["id"], _response(call["result"]), call.get("status") == "error")
        for call in calls
        if call.get("result") is not None
    ]
    if results:
        found.append(f"{said['id']}-results", tree.message("tool", results, {}), time)


def _response(result: Any) -> Any:
    match result:
        case [{"functionResponse": {"response": response, **more}}] if "parts" not in more:
            return response
    return result
