"""One key, and the parts of a value that are fetched as they are opened."""

import hashlib
from typing import Any

from flask import abort, g, render_template
from werkzeug import Response

from statekeep import NotFoundError, SavedState
from statekeep.reading import read_item
from statekeep_cli import _catalog
from statekeep_cli._inspector import tree
from statekeep_cli._inspector.links import given, link, number
from statekeep_cli._inspector.paging import render
from statekeep_cli._states import find


def key() -> str:
    entry = _catalog.entry(g.keep, name := given("key"))
    memory = read_item(name, entry.value)
    where = {"key": name, "v": entry.version, "part": "memory" if memory else ""}
    nodes = tree.branch(memory.content if memory else entry.value, addresser(where))
    return render("key.html", key=name, entry=entry, memory=memory, nodes=nodes)


def memory() -> str:
    where = {name: given(name) for name in ("collection", "memory")}
    found = _memory(where)
    nodes = tree.branch(found.value, addresser({**where, "v": _digest(found.value)}))
    has_thread = found.thread_id is not None and _catalog.exists(g.keep, found.thread_id)
    return render("memory.html", memory=found, nodes=nodes, has_thread=has_thread)


def branch() -> str:
    """The HTML for one branch of a tree, which inspector.js fetches when it is opened."""
    where, path = _where(), given("path")
    nodes = tree.branch(_value(where), addresser(where), path, number("start"), 2)
    return render_template("branch.html", nodes=nodes)


def whole_bytes() -> Response:
    if not isinstance(value := _value(_where()), bytes | bytearray):
        raise NotFoundError("That value is not bytes.")
    return download(bytes(value))


def download(data: bytes) -> Response:
    headers = {"Content-Disposition": "attachment; filename=stored.bin"}
    return Response(data, headers=headers, mimetype="application/octet-stream")


def parts_of(saved: SavedState) -> dict[str, Any]:
    metadata = saved.checkpoint.metadata
    return {"state": saved.state, "metadata": metadata, "attachments": saved.attachments}


def fingerprint(saved: SavedState) -> str:
    """A checkpoint can be replaced, and its attachments can change."""
    return _digest(parts_of(saved))


def addresser(where: dict[str, str]) -> tree.Addresser:
    return lambda page, path, start: link(page, None, path=path, start=start, **where)


def _digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _where() -> dict[str, str]:
    names = "key", "collection", "memory", "thread", "track", "at", "part", "v"
    return {name: given(name) for name in names}


def _memory(where: dict[str, str]) -> Any:
    memories, key = g.keep.memories(collection=where["collection"]), where["memory"]
    if found := next((each for each in memories.entries(key, raw=True) if each.key == key), None):
        return found
    raise NotFoundError(f"There is no memory {key!r}.")


def _value(where: dict[str, str]) -> Any:
    """A path counts positions, so it means something only in the value that the page showed."""
    if where["key"]:
        entry = _catalog.entry(g.keep, where["key"])
        memory = read_item(where["key"], entry.value) if where["part"] else None
        value, version = memory.content if memory else entry.value, entry.version
    elif where["memory"]:
        version = _digest(value := _memory(where).value)
    else:
        view = g.keep.view(where["thread"], where["track"] or None)
        saved = find(view, where["thread"], where["at"] or None)
        value, version = parts_of(saved).get(where["part"], saved.state), fingerprint(saved)
    if where["v"] not in ("", version):
        abort(409, "The value has changed. Load the page again.")
    return tree.descend(value, given("path"))


PAGES = {"/key": key, "/memory": memory, "/branch": branch, "/bytes": whole_bytes}
