"""What each store of `format-2.tar.xz` holds beside the contents of format 1, and its check."""

import ipaddress
import re
from collections import ChainMap, UserList
from fractions import Fraction
from pathlib import PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pydantic
import pytest

import statekeep
from statekeep.adapter import lookups
from statekeep.backend import ANY
from support import format_contents as first
from support.embedders import Topics
from support.format_contents import CENTURY

SAID = [
    {"role": "user", "content": "My kitten is called Miso"},
    {"role": "assistant", "content": "Shall I book the train?"},
]


class Account(pydantic.BaseModel):
    name: str
    api_key: str = pydantic.Field("", exclude=True)
    _token: str = pydantic.PrivateAttr("")


class Team(pydantic.BaseModel):
    accounts: list[Account]


def open_keep(uri, **options):
    keep = first.open_keep(uri, **options)
    for cls in (Account, Team):
        keep.register(cls, aliases=[cls.__name__])
    return keep


def account(name):
    made = Account(name=name, api_key=f"key of {name}")
    made._token = f"token of {name}"
    return made


def team():
    return Team(accounts=[account(str(number)) for number in range(20)])


def more_types():
    return [
        *(Fraction(1, 3), range(1, 9, 2), slice(1, None), ..., re.compile("a+", re.I)),
        *(ChainMap({"a": 1}), UserList([1]), SimpleNamespace(a=1), PureWindowsPath("a")),
        *(ipaddress.ip_network("10.0.0.0/8"), np.arange(6, dtype="f4").reshape(2, 3), np.int8(3)),
        pd.DataFrame({"a": [1, 2], "b": [0.5, None]}),
    ]


def write(uri, pages, **options):
    first.write(uri, pages, **options)
    with open_keep(uri, **options) as keep:
        keep.store.set_many({"more types": more_types(), "account": account("ann")})
        lookups(keep).put({"index/entry": ["plain", 1]})

        users = keep.namespace("users")
        users.checkpointer.save_state("ann's", team())
        users.conversation("ann's").add_messages(SAID)
        users.checkpointer.update_thread("ann's", name="Pets", owner="ann", metadata={"a": 1})
        users.checkpointer.update_thread("bob's", owner="bob")

        memories = users.memories(Topics())
        memories.put("drink", {"text": "Ann takes tea", "year": 2023})
        memories.put("expiring", "A bus pass", ttl=CENTURY)
        memories.add_thread("ann's")
        memories.search("tea")  # saves the index
        memories.put("later", "Bob takes coffee")
        users.memories(collection="words").put("note", "Order 88231")

        _damage_and_repair(users)
        lock = users.lock("bob's", ttl=CENTURY)
        lock.__enter__()


def _damage_and_repair(keep):
    keep.store["spoiled"] = 1
    keep.conversation("mended").add_messages(["before the damage"])
    namespace = keep._namespace
    namespace.engine.store.put(namespace.key("keys", "spoiled"), b"spoiled bytes", ANY)
    logs, key = namespace.engine.logs, namespace.key("messages", "mended")
    logs.append(key, [b"a record that fails its checksum"], logs.read(key, 0, 0).version)
    assert [found.repaired for found in keep.verify(repair=True)] == [True, True]


def check_data(keep, pages):
    """All that a backup carries."""
    first.check_keys(keep, ["account", "more types"], ["users"])
    first.check_states(keep.checkpointer)
    first.check_messages(keep, pages)
    assert list(map(repr, keep.store["more types"])) == list(map(repr, more_types()))
    stored = keep.store["account"]
    assert (stored.api_key, stored._token) == ("key of ann", "token of ann")

    users = keep.namespace("users")
    assert users.checkpointer.load_state("ann's") == team()
    [listed] = users.checkpointer.recent_threads(owner="ann").threads
    assert (listed.thread_id, listed.name, listed.metadata) == ("ann's", "Pets", {"a": 1})
    assert users.conversation("ann's").list_messages() == SAID
    _check_memories(users)

    assert users.conversation("mended").list_messages() == ["before the damage"]
    aside = {note["name"]: note["data"] for _, note in users.namespace("lost+found").store.items()}
    assert aside.keys() == {"spoiled", "mended"}
    assert b"spoiled bytes" in aside["spoiled"]
    assert b"before the damage" in aside["mended"]


def _check_memories(users):
    memories = users.memories(embed := Topics())
    assert len(memories.keys()) == 5
    assert memories.get("drink") == {"text": "Ann takes tea", "year": 2023}
    assert {hit.key for hit in memories.search("drink", limit=2)} == {"drink", "later"}
    assert memories.search("pet")[0].value["text"] == SAID[0]["content"]
    assert memories.add_thread("ann's") == 0
    assert embed.seen == ["drink", "pet"]
    assert [hit.key for hit in users.memories(collection="words").search("88231")] == ["note"]


def check_store(keep, pages):
    """The data, what is derived from it and the lock. Then it changes the store."""
    assert keep.verify() == []
    check_data(keep, pages)
    assert lookups(keep).get(["index/entry"])["index/entry"].value == ["plain", 1]
    users = keep.namespace("users")
    assert users.checkpointer.recent_threads(owner="bob").threads[0].running
    with pytest.raises(statekeep.LockedError), users.lock("bob's"):
        pass

    keep.checkpointer.save_state("t", first.state(140))
    keep.conversation("long").add_messages(["later"])
    assert keep.checkpointer.load_state("t") == first.state(140)
    assert keep.conversation("long").list_messages(last=2) == [first.page(pages - 1), "later"]
    users.erase_thread("ann's")
    assert users.memories().keys() == ["drink", "expiring", "later"]
    users.erase_thread("mended")
    assert [note["name"] for _, note in users.namespace("lost+found").store.items()] == ["spoiled"]
    assert keep.sweep() == 1
    assert keep.verify() == []
