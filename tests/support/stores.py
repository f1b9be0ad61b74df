"""A store with one of everything in it, and ways to compare and to damage stores."""

from base64 import urlsafe_b64encode
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import statekeep
from statekeep import ThreadInfo

# The last is two code points, which JSON would join into one.
ODD_NAMES = ["../x", "a/b", " ", "%41~", "a\nb\x00", "é" * 200, "\ud83d", "\ud83d" + "\ude00"]


@dataclass
class Order:
    number: int
    total: Decimal


def fill(keep):
    keep.store["order"] = Order(7, Decimal("9.50"))
    keep.store.set("lease", b"\x00\xff", ttl=3600)
    keep.conversation("trip").add_messages(
        [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}],
        ids=["m1", "m2"],
        metadata={"at": datetime(2024, 5, 1, tzinfo=UTC)},
    )
    saver = keep.checkpointer
    first = saver.save_state("trip", {"step": 0}, metadata={"source": "input"})
    saver.save_state("trip", {"step": 1}, attachments={"write": (1, 2)}, needs_parent=True)
    saver.save_state("trip", {"step": 2}, parent_id=first.id)
    saver.save_state("trip", {"inner": True}, track="sub")
    saver.put_thread(ThreadInfo(thread_id="trip", name="A trip", metadata={"user": "u-7"}))
    keep.namespace("acme").namespace("eu").store["deep"] = {1, 2}
    keep.namespace("acme").conversation("trip").add_messages(["acme's own"])
    keep.namespace("acme-corp").store["k"] = 1


def fill_with_odd_names(keep):
    for name in ODD_NAMES:
        for place in (keep, keep.namespace(name)):
            place.store[name] = name
            place.conversation(name).add_messages([{"role": "user", "content": name}])
            place.checkpointer.save_state(name, {name: name}, checkpoint_id=name)
            place.checkpointer.put_thread(ThreadInfo(thread_id=name, name=name))


def contents(keep):
    """All that a program can read, through calls that share no code with a copy."""
    saver = keep.checkpointer
    entries = {key: keep.store.entry(key) for key in keep.store}
    return {
        "keys": {key: (entry.value, entry.expires_at) for key, entry in entries.items()},
        "threads": {
            name: (
                saver.get_thread(name),
                keep.conversation(name).entries(),
                [
                    saver.load_checkpoint(name, checkpoint_id=step.id, track=track)
                    for track in saver.tracks(name)
                    for step in saver.history(name, track=track)
                ],
            )
            for name in saver.list_threads()
        },
        "namespaces": {name: contents(keep.namespace(name)) for name in keep.namespaces()},
    }


def files_with(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and text in path.read_bytes()]


def damage(folder, text):
    """Change a byte of `text` in the one file that holds it."""
    [path] = files_with(folder, text)
    path.write_bytes(path.read_bytes().replace(text, b"?" + text[1:], 1))
    return path


def under_two_keys(plain_uri, monkeypatch):
    """An encrypted store with a key and a thread "old" that its present key cannot open."""
    uri = f"encrypted+{plain_uri}"
    old, new = (urlsafe_b64encode(bytes([n]) * 32).decode() for n in (1, 2))
    for name, keys in (("old", [old]), ("new", [new, old])):
        with statekeep.open(uri, keys=keys) as keep:
            keep.store[name] = f"{name} value"
            keep.conversation(name).add_messages([{"role": "user", "content": f"{name} words"}])
    monkeypatch.setenv("STATEKEEP_KEYS", new)
    return uri
