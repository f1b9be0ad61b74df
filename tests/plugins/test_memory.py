"""What is memory://'s own: the sorted keys that scans use."""

import random

from statekeep.backend import ANY, connect
from support.interrupts import Interrupter


class Counted(str):
    __slots__ = ()
    uses = 0

    def _counting(name):  # noqa: N805
        def method(self, other):
            Counted.uses += 1
            return getattr(str, name)(self, other)

        return method

    __lt__, __gt__, __getitem__, startswith = map(
        _counting, ("__lt__", "__gt__", "__getitem__", "startswith")
    )


def test_a_scan_after_a_write_looks_at_few_keys():
    store = connect("memory://").store
    store.put_many({Counted(f"k/{n:05}"): b"" for n in range(10_000)}, None)
    store.scan("", "", 1)
    store.delete("k/05001", ANY)
    store.put("k/05000a", b"", None)
    Counted.uses = 0
    assert store.scan("k/0500", "", 3) == ["k/05000", "k/05000a", "k/05002"]
    assert 0 < Counted.uses < 200


def test_scans_stay_right_through_writes_and_interrupts():
    store, choose = connect("memory://").store, random.Random(0)
    keys = [f"k/{n:x}" for n in range(400)]
    interrupter = Interrupter(lambda name: "statekeep_memory" in name, passes=3)

    def work():
        for key in choose.sample(keys, choose.choice([1, 3, 300])):
            store.put(key, b"", ANY) if choose.random() < 0.5 else store.delete(key, ANY)
        store.scan("", "", 1)

    for _ in range(200):
        interrupter.run(work)
        prefix, after = choose.choice(keys)[:3], choose.choice(["", *keys])
        found = [key for key in keys if store.get(key) and key.startswith(prefix) and key > after]
        assert store.scan(prefix, after, 50) == sorted(found)[:50]
    assert len(interrupter.caught) > 20
