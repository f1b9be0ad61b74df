"""Claude.ai's `conversations.json`. Only its newer exports name each message's parent."""

from statekeep_readers._products import tree
from statekeep_readers._products.tree import Node, Record, Tree, as_time, without

_KNOWN_BLOCKS = "text", "thinking", "tool_use", "tool_result"
_SAID = "type", "text", "thinking", "id", "name", "input", "tool_use_id", "content", "is_error"


def recognizes(chat: Record) -> bool:
    messages = chat.get("chat_messages")
    if not isinstance(messages, list):
        return False
    return any(isinstance(m, dict) and "sender" in m for m in messages) or (
        "uuid" in chat and not messages
    )


def read(chat: Record) -> Tree:
    found = Tree(chat.get("uuid"), chat.get("name"), without(chat, "chat_messages"))
    previous = None
    for said in chat["chat_messages"]:
        parent = said.get("parent_message_uuid") or previous
        previous = said["uuid"]
        found.nodes[previous] = Node(parent, _message(said), as_time(said.get("created_at")))
    found.leaf = chat.get("current_leaf_message_uuid")
    if found.leaf not in found.nodes:
        found.leaf = found.newest_leaf()
    return found


def _message(said: Record) -> Record:
    given = said.get("content") or tree.text(said.get("text"))
    blocks = [
        {key: block[key] for key in _SAID if block.get(key) is not None}
        if block.get("type") in _KNOWN_BLOCKS
        else block
        for block in given
    ]
    rest = without(said, "text", "attachments")
    rest["content"] = [without(block, *kept) for block, kept in zip(given, blocks, strict=True)]
    if blocks == [{"type": "text", "text": ""}]:
        blocks = tree.text(said.get("text"))
    rest["attachments"] = []
    for each in said.get("attachments") or ():
        content = each.get("extracted_content") or ""
        source = {"type": "text", "media_type": "text/plain", "data": content}
        blocks.append({"type": "document", "title": each.get("file_name"), "source": source})
        rest["attachments"].append(without(each, "extracted_content"))
    names = (each.get("file_name") for each in said.get("files") or ())
    blocks += (tree.file(name, name) for name in names if name)
    return tree.message("user" if said["sender"] == "human" else said["sender"], blocks, rest)
