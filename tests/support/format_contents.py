"""What each store of `format-1.tar.xz` holds, and those of format 2 too."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from pathlib import PurePosixPath

import pydantic

import statekeep
from statekeep.compat import AgentStateSnapshot, Todo
from statekeep.testing._rules.samples import Mood, Plan, Point, values

TIME = datetime(2026, 12, 25, tzinfo=UTC)
NAMES = ["plain", "A/b \ud83d\U0001f600", "x" * 400]
CENTURY = 100 * 365 * 86400
KEY = "A" * 43 + "="


class Registered:
    def __init__(self, text):
        self.text = text

    def __repr__(self):
        return f"{type(self).__name__}({self.text!r})"


class Converted(Registered):
    pass


def open_keep(uri, **options):
    keep = statekeep.open(uri, **options)
    # The aliases hold even if these classes move.
    for cls in (Mood, Plan, Point, Registered):
        keep.register(cls, aliases=[cls.__name__])
    keep.register(Converted, aliases=["Converted"], encode=lambda v: v.text, decode=Converted)
    return keep


def every_type():
    parsed = pydantic.TypeAdapter(datetime).validate_python("2026-01-02T03:04:05+05:30")
    others = [1j, Counter("aab"), defaultdict(list, a=[1]), PurePosixPath("a"), parsed]
    snapshot = AgentStateSnapshot(todos=[Todo(content="ship")])
    return [
        *values(),
        *others,
        snapshot,
        Registered("a"),
        Converted("b"),
        [Point(n, 0.5) for n in range(9)],
        [*(Todo(content=str(n)) for n in range(20)), snapshot],
        "compress me " * 100,
    ]


def state(step):
    return {
        "step": step,
        "lines": [f"line {n} of a state that grows by one" for n in range(step + 9)],
    }


def page(number):
    """Enough of these that a log on a plain store has segments, yet they archive small."""
    return [number, "x" * 230]


def write(uri, pages=400, **options):
    with open_keep(uri, **options) as keep:
        keep.store.set_many({name: name for name in NAMES} | {"types": every_type()})
        keep.store.set("expiring", 1, ttl=CENTURY)
        keep.store.set("expired", 1, ttl=1e-6)
        keep.store.set("deleted", 1)
        keep.store.delete("deleted")
        keep.namespace("outer").namespace(NAMES[1]).store.set("k", "inner")

        graph = keep.checkpointer
        graph.put_thread(
            statekeep.ThreadInfo(thread_id="t", name="T", metadata={"a": 1}, updated_at=TIME)
        )
        for step in range(140):
            graph.save_state("t", state(step), metadata={"step": step}, created_at=TIME)
        graph.attach("t", "b", {"early": state(200)}, track="sub")
        for name in "aba":
            graph.save_state(
                "t",
                name + str(len(graph.history("t", track="sub"))),
                track="sub",
                checkpoint_id=name,
                needs_parent=name == "b",
            )

        chat = keep.conversation("t", message_limit=4, override_old_messages=True)
        chat.add_messages(range(4), ids=list("abcd"), metadata={"m": 1})
        chat.add_messages(["replaced", "new"], ids=["c", "e"])
        chat.delete_message("d")
        graph.save_state("types", every_type()[-2])
        keep.conversation("long").add_messages(map(page, range(pages)))


def check_keys(keep, more_keys=(), more_namespaces=()):
    assert list(keep.store) == sorted([*NAMES, "types", "expiring", *more_keys])
    assert keep.store.get_many(NAMES) == {name: name for name in NAMES}
    assert list(map(repr, keep.store["types"])) == list(map(repr, every_type()))
    assert keep.store.entry("expiring").expires_at.year == 2126
    assert keep.namespaces() == sorted(["outer", *more_namespaces])
    assert keep.namespace("outer").namespaces() == [NAMES[1]]
    assert keep.namespace("outer").namespace(NAMES[1]).store["k"] == "inner"


def check_states(graph):
    assert graph.list_threads() == ["long", "t", "types"]
    info = graph.get_thread("t")
    assert (info.name, info.metadata, info.updated_at) == ("T", {"a": 1}, TIME)
    history = graph.history("t")[::-1]
    assert [(c.metadata, c.created_at) for c in history] == [
        ({"step": n}, TIME) for n in range(140)
    ]
    assert [c.parent_id for c in history] == [None, *(c.id for c in history[:-1])]
    saved = graph.load_checkpoints("t", [c.id for c in history])
    assert [each.state for each in saved] == list(map(state, range(140)))
    child, parent = graph.lineage("t", track="sub")
    assert (child.state, child.attachments) == ("b1", {"early": state(200)})
    assert (child.checkpoint.needs_parent, parent.checkpoint.id, parent.state) == (True, "a", "a2")
    assert repr(graph.load_state("types")) == repr(every_type()[-2])


def check_messages(keep, pages=400):
    entries = [(e.id, e.message, e.metadata) for e in keep.conversation("t").entries()]
    assert entries == [("b", 1, {"m": 1}), ("c", "replaced", {}), ("e", "new", {})]
    assert keep.conversation("long").list_messages() == list(map(page, range(pages)))
