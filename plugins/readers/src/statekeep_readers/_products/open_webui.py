"""Open WebUI's exports: a chat, bare or under `chat`, whose `history` has every branch."""

import html
import json
import re
from contextlib import suppress
from typing import Any

from statekeep_readers._chat import Chat
from statekeep_readers._data import as_dict
from statekeep_readers._products import tree
from statekeep_readers._products.tree import Node, Record, Tree, as_time, without

# It writes calls and reasoning into the text of a reply.
_DETAILS = re.compile(
    r'<details type="(tool_calls|reasoning)"((?:\s+\w+="[^"]*")*)\s*>\s*'
    r"(?:<summary>[^<]*</summary>)?(.*?)</details>\n?",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r'(\w+)="([^"]*)"')


def recognizes(record: Record) -> bool:
    chat = as_dict(record.get("chat")) or record
    return isinstance(as_dict(chat.get("history")).get("messages"), dict)


def read(record: Record) -> Tree:
    chat = as_dict(record.get("chat")) or record
    found = Tree(record.get("id"), record.get("title") or chat.get("title"))
    rest = without(chat, "history", "messages")
    found.metadata = rest if chat is record else {**record, "chat": rest}
    for name, said in chat["history"]["messages"].items():
        found.nodes[name] = Node(
            said.get("parentId"), _message(said), as_time(said.get("timestamp"))
        )
    found.leaf = chat["history"].get("currentId")
    if found.leaf not in found.nodes:
        found.leaf = found.newest_leaf()
    if isinstance(listed := record.get("messages"), list):
        found.formerly = Chat(listed, str(found.id) if found.id else None, grows=True)
    return found


def _message(said: Record) -> Record:
    content, rest = said.get("content"), without(said, "role", "content", "childrenIds")
    if type(content) is list:
        blocks = list(content)
    elif said["role"] != "assistant":
        blocks = tree.text(content)
    elif content:
        blocks = _blocks(content)
    else:
        items = rest.pop("output", None) or ()
        blocks = [b for i in items for b in (i["content"] if i["type"] == "message" else [i])]
    for each in said.get("files") or ():
        if url := each.get("url") or each.get("name"):
            blocks.append(tree.file(url, each.get("name")))
    # A bare chat may have no id, and then its messages' ids tell it from another.
    return {**tree.message(said["role"], blocks, rest), "id": said.get("id")}


def _blocks(content: str) -> list[Record]:
    blocks, position = [], 0
    for match in _DETAILS.finditer(content):
        blocks += tree.text(content[position : match.start()])
        position = match.end()
        given = {key: _unquoted(value) for key, value in _ATTRIBUTE.findall(match[2])}
        if match[1] == "reasoning":
            blocks.append(tree.thinking(re.sub(r"(?m)^> ?", "", html.unescape(match[3])).strip()))
        elif name := given.get("name"):
            call_id = given.get("id") or name
            blocks.append(tree.tool_use(call_id, name, given.get("arguments", {})))
            if result := given.get("result") or _unquoted(match[3].strip()):
                blocks.append(tree.tool_result(call_id, result))
        else:
            blocks += tree.text(match[0])
    return blocks + tree.text(content[position:])


def _unquoted(attribute: str) -> Any:
    """Return an attribute's text, which may have been written as a JSON string."""
    text = html.unescape(attribute)
    with suppress(ValueError):
        return json.loads(text) if text.startswith('"') else text
    return text
