"""ChatGPT's `conversations.json`: each chat is a mapping of nodes that name their parents."""

from typing import Any

from statekeep_readers._products import tree
from statekeep_readers._products.tree import Node, Record, Tree, as_time, without

# The fields that hold the words, in any type of content.
_TEXTS = "text", "result", "user_profile", "user_instructions"


def recognizes(chat: Record) -> bool:
    return isinstance(chat.get("mapping"), dict) and (
        "current_node" in chat or "messages" not in chat
    )


def read(chat: Record) -> Tree:
    found = Tree(chat.get("conversation_id") or chat.get("id"), chat.get("title"))
    found.metadata = without(chat, "mapping", "current_node")
    for name, node in chat["mapping"].items():
        said = node.get("message")
        time = said and as_time(said.get("create_time"))
        found.nodes[name] = Node(node.get("parent"), said and _message(name, said), time)
        found.skipped += bool(said and not found.nodes[name].message)
    found.leaf = chat.get("current_node")
    if found.leaf not in found.nodes:
        found.leaf = found.newest_leaf()
    return found


def _message(name: str, said: Record) -> Record | None:
    author, recipient = said["author"], said.get("recipient")
    content = dict(said.get("content") or {})
    blocks = _take_blocks(content)
    if not blocks and author["role"] == "system":
        return None  # a placeholder, which starts most chats
    if author["role"] == "assistant" and recipient not in (None, "all"):
        arguments = "\n".join(block["text"] for block in blocks if "text" in block)
        others = [block for block in blocks if "text" not in block]
        blocks = [tree.tool_use(name, recipient, arguments), *others]
    message = tree.message(author["role"], blocks, {**said, "content": content})
    return {**message, "name": author["name"]} if author.get("name") else message


def _take_blocks(content: Record) -> list[Record]:
    """Take what was said out of `content`, and leave its other fields there."""
    if content.get("content_type") == "reasoning_recap":
        return [tree.thinking(content.pop("content", None))]
    if thoughts := content.pop("thoughts", None):
        return [tree.thinking(each.get("summary"), each.get("content")) for each in thoughts]
    parts = content.pop("parts", None) or []
    if type(parts) is not list:
        raise ValueError("'parts' must be a list")
    if described := [part for part in parts if isinstance(part, dict)]:
        content["parts"] = described
    blocks = [block for part in parts for block in _part(part)]
    blocks += (block for key in _TEXTS for block in tree.text(content.pop(key, None)))
    is_unknown = not blocks and any(without(content, "content_type", "language").values())
    return [dict(content)] if is_unknown else blocks


def _part(part: Any) -> list[Record]:
    if not isinstance(part, dict):
        return tree.text(part)
    if pointer := part.get("asset_pointer"):
        return [tree.file(pointer)]
    return tree.text(part.get("text")) or [part]
