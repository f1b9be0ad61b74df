"""A prompt that Google AI Studio saved to Drive. It has no id, and its title is the file's name."""

from statekeep_readers._data import as_dict
from statekeep_readers._products import tree
from statekeep_readers._products.tree import Record, Tree, without


def recognizes(prompt: Record) -> bool:
    return isinstance(prompt.get("chunkedPrompt"), dict)


def read(prompt: Record) -> Tree:
    chunked = prompt["chunkedPrompt"]
    found = Tree(None, None, {**prompt, "chunkedPrompt": without(chunked, "chunks")})
    system = as_dict(prompt.get("systemInstruction"))
    if blocks := tree.text(system.get("text")) or system.get("parts"):
        found.append("system", tree.message("system", blocks, {}))
    for number, chunk in enumerate(chunked.get("chunks") or (), 1):
        found.append(f"chunk-{number}", _message(chunk), chunk.get("createTime"))
    return found


def _message(chunk: Record) -> Record:
    rest = without(chunk, "role", "text")
    # `parts` repeats the text in the pieces that were streamed, with any calls between them.
    parts = chunk.get("parts") or ()
    if not all("text" in part for part in parts) or (parts and not chunk.get("text")):
        blocks = list(rest.pop("parts"))
    elif chunk.get("isThought"):
        blocks = [tree.thinking(chunk.get("text"))]
    else:
        blocks = tree.text(chunk.get("text"))
    for key, value in chunk.items():
        if key.startswith(("drive", "youtube")) and "id" in as_dict(value):
            blocks.append(tree.file(f"{key}:{value['id']}", value.get("name")))
        elif key.startswith("inline") and "data" in as_dict(value):
            blocks.append({"inlineData": rest.pop(key)})
        elif key.startswith(("function", "executableCode", "codeExecution")) and not parts:
            blocks.append({key: rest.pop(key)})
    role = "assistant" if chunk["role"] == "model" else chunk["role"]
    # Outside the metadata, so that it tells apart two chats that start with the same words.
    time = {"timestamp": rest.pop("createTime")} if "createTime" in rest else {}
    return {**tree.message(role, blocks, rest), **time}
