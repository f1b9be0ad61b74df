"""What each side of a rolling deploy does. It may use only the release's API."""

import hashlib
from datetime import datetime

from pydantic import BaseModel

import statekeep
from support.format_contents import CENTURY, every_type, open_keep, page, state


def plain(value):
    """Equal only for equal values and types, in any process."""
    if isinstance(value, set | frozenset):
        parts = sorted(map(plain, value))
    elif isinstance(value, dict):
        parts = [plain(pair) for pair in value.items()]
    elif isinstance(value, list | tuple):
        parts = list(map(plain, value))
    elif isinstance(value, BaseModel):
        parts = [plain(dict(value)), plain(value.model_fields_set)]
    else:
        parts = [repr(value), str(value.fold) if isinstance(value, datetime) else ""]
    return f"{type(value).__name__}({', '.join(parts)})"


def fields(model, names):
    return [getattr(model, name) for name in names.split()]


def everything(keep, path=()):
    """Each thing that the store holds, after a name for it."""
    for key in keep.store:
        yield (*path, "key", key), fields(keep.store.entry(key), "value expires_at")
    graph = keep.checkpointer
    for thread in graph.list_threads():
        info = graph.get_thread(thread)
        yield (*path, "info", thread), info and fields(info, "name metadata updated_at")
        entries = keep.conversation(thread).entries()
        found = [fields(entry, "id message created_at metadata") for entry in entries]
        yield (*path, "messages", thread), found
        for track in graph.tracks(thread):
            ids = [checkpoint.id for checkpoint in graph.history(thread, track=track)]
            found = [
                fields(saved.checkpoint, "id parent_id created_at metadata needs_parent")
                + fields(saved, "state attachments")
                for saved in graph.load_checkpoints(thread, ids, track=track)
            ]
            yield (*path, "states", thread, track), found
    for name in keep.namespaces():
        yield from everything(keep.namespace(name), (*path, name))


def contents(uri):
    """A digest of each thing in the store, which must also verify."""
    with open_keep(uri, create=False) as keep:
        assert keep.verify() == []
        return {
            ascii(name): hashlib.sha256(ascii(plain(value)).encode()).hexdigest()
            for name, value in everything(keep)
        }


def change(uri):
    """Make each kind of write, to what is there and to new names."""
    with open_keep(uri, create=False) as keep:
        keep.store.set_many({"new types": every_type(), "large": "a large value " * 20_000})
        keep.store.set("expiring", 2, ttl=CENTURY)
        keep.store.modify("plain", str.upper)
        keep.store.delete("types")

        graph = keep.checkpointer
        graph.put_thread(statekeep.ThreadInfo(thread_id="t", name="Renamed", metadata={"b": 2}))
        graph.fork("t", "fork")
        for step in range(140, 200):
            graph.save_state("t", state(step), metadata={"step": step})
        graph.prune("fork", keep_last=3)
        graph.save_state("t", "a3", track="sub", checkpoint_id="a", attachments={"with": 1})
        graph.attach("t", "b", {"late": every_type()}, track="sub")
        graph.delete_checkpoints("fork", [graph.history("fork")[1].id])
        graph.copy_state("types", "copy")
        graph.save_state("copy", every_type()[-2])
        keep.erase_thread("types")

        chat = keep.conversation("t", message_limit=4, override_old_messages=True)
        chat.add_messages(["edited", *every_type()[-2:]], ids=["c", "f", "g"], metadata={"m": 2})
        chat.pop()
        keep.conversation("long").add_messages(map(page, range(400, 800)))
        keep.conversation("long").delete_message(keep.conversation("long").entries()[7].id)

        keep.namespace("outer").erase()
        keep.namespace("later").restore(list(keep.dump()))
        keep.sweep()


def tidy(uri):
    """The upkeep that would remove whatever this release takes for damage or leftovers."""
    with open_keep(uri, create=False) as keep:
        assert keep.verify(repair=True) == []
        keep.sweep()
