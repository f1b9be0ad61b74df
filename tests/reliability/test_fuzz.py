"""Our decoders, on bytes that are wrong in ways that no checksum is there to catch."""

import random
import tracemalloc
import uuid
from collections import Counter, defaultdict, deque
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from ormsgpack import packb, unpackb

import statekeep
from statekeep import (
    ANY,
    CorruptDataError,
    EncodingError,
    NewerDataError,
    StatekeepError,
    ThreadInfo,
)
from statekeep._codec import Codec
from statekeep._runtime.cache import Cache
from statekeep._states.delta import apply, diff
from statekeep._storage.checksum import seal, seed_of
from statekeep._storage.compression import compress, decompress
from statekeep._storage.log_on_store import LogOverStore
from statekeep.backend import connect
from support.children import in_child
from support.scale import scaled
from support.values import Access, Box, Colour, Note, Pair

MOST_MEMORY = 64_000_000
# MessagePack's longest lengths, its extremes, and its other kinds of value.
EXTREMES = [
    *(bytes([marker]) + b"\x7f\xff\xff\xff" for marker in b"\xc6\xc9\xdb\xdd\xdf\xce"),
    *(marker + b"\x7f" + b"\xff" * 7 for marker in (b"\xcf", b"\xcb")),
    b"\xd3\x80" + bytes(7),
    b"\x91" * 3000,
    *(bytes([marker]) for marker in b"\x00\x01\x7f\x80\x90\xa0\xc0\xc1\xc3\xff"),
]
SAMPLES = [
    {"text": "é\ud800", "numbers": [1, -1.5, 2**70, 3j], "bytes": [b"b", bytearray(b"a")]},
    [datetime(2026, 1, 1, tzinfo=UTC), time(1, tzinfo=ZoneInfo("Europe/Oslo")), date.max],
    (timedelta(1), Decimal("1.5"), uuid.UUID(int=5), Path("/a"), deque([1], 2)),
    {(1, 2): {3}, frozenset([Box(4)]): defaultdict(list, a=[]), 5: Counter("ab")},
    [Colour.BLUE, Access(3), Pair(1, 2), Box([Box(None)]), Note(body="b", added=1)],
]


def mutated(data, choose):
    data = bytearray(data)
    for _ in range(choose.choice([1, 1, 1, 2, 5])):
        at, other = (choose.randrange(len(data) + 1) for _ in range(2))
        new = [choose.randbytes(1), choose.choice(EXTREMES), b"", data[other : other + 9]]
        inserted = choose.choice(new)
        data[at : at + choose.choice([0, 1, 1, len(inserted), len(inserted), 999])] = inserted
    return bytes(data)


def fuzz(decode, inputs, allowed=(CorruptDataError, NewerDataError), mutate=mutated):
    """In a child, so that a crash in native code is a failure like any other."""

    def run():
        choose, outcomes = random.Random(0), Counter()
        tracemalloc.start()
        for _ in range(inputs):
            try:
                decode(lambda data: mutate(data, choose), choose)
                outcomes["accepted"] += 1
            except allowed:
                outcomes["refused"] += 1
            assert tracemalloc.get_traced_memory()[1] < MOST_MEMORY
        return outcomes

    outcomes = in_child(run)
    assert outcomes["accepted"] > 0
    assert outcomes["refused"] > 0
    print(dict(outcomes))


@pytest.mark.parametrize("how", [{}, {"raw": True}, {"as_type": list}], ids=str)
def test_values(how):
    codec = Codec()
    valid = [codec.encode(sample) for sample in SAMPLES]

    def decode(mutate, choose):
        codec.decode(mutate(choose.choice(valid)), **how)

    fuzz(decode, scaled(3000, 30_000), (CorruptDataError, EncodingError, NewerDataError))


def test_compression():
    valid = [compress(b"a" * 100_000), compress(repr(SAMPLES).encode() * 3)]
    fuzz(lambda mutate, choose: decompress(mutate(choose.choice(valid))), scaled(3000, 30_000))


def test_deltas():
    base = random.Random(0).randbytes(600)
    versions = [base, base[300:] + b"new" + base[:200], b"more" + base[320:] + base[:100] * 3]
    first, second = diff(*versions[:2]), diff(*versions[1:])

    def decode(mutate, choose):
        apply(base, choose.choice([[mutate(first), second], [first, mutate(second)]]))

    fuzz(decode, scaled(3000, 30_000))


def test_the_head_of_a_log_on_a_plain_store():
    store, key = connect("memory://").store, "states/74"
    logs = LogOverStore(store, lambda: Cache(0))
    logs.append(key, [bytes(130_000), b"second", b"third"], None)
    valid = store.get(key).data[8:]

    def decode(mutate, _):
        store.put(key, seal(seed_of(key), mutate(valid)), ANY)
        assert all(type(record) is bytes for record in logs.read(key, 0, None).records)

    fuzz(decode, scaled(1000, 10_000))


def test_log_files(tmp_path):
    logs, key = connect(tmp_path, sync=False).checkpointer, "states/74"
    logs.append(key, [b"third"], logs.append(key, [b"first", b"second"], None))
    [file] = tmp_path.rglob("*.log")
    valid = file.read_bytes()

    def decode(mutate, _):
        file.write_bytes(mutate(valid))
        logs.read(key, 0, None)

    fuzz(decode, scaled(1000, 10_000))


def read_everything(keep):
    checkpointer, conversation = keep.checkpointer, keep.conversation("t")
    for read in (
        lambda: keep.store.entry("t"),
        lambda: checkpointer.find_threads(search="t"),
        lambda: [checkpointer.load_checkpoint("t", checkpoint_id=name) for name in "012"],
        lambda: checkpointer.history("t"),
        lambda: checkpointer.fork("t", "fork"),
        lambda: checkpointer.save_state("t", "next"),
        lambda: checkpointer.prune("t", keep_last=2),
        lambda: (conversation.entries(), len(conversation), conversation.serialize()),
        lambda: conversation.add_messages(["next"], ids=["0"]),
        conversation.pop,
        keep.verify,
        keep.sweep,
        keep.usage,
    ):
        with suppress(StatekeepError):
            read()


def test_dumped_records():
    """`restore` gives records from outside a fresh checksum, so this reaches every header."""
    with statekeep.open("memory://") as source:
        source.store.set("t", SAMPLES[0])
        source.checkpointer.put_thread(ThreadInfo(thread_id="t", name="Title"))
        for n in range(3):
            options = {"metadata": {"n": n}, "attachments": {"a": n}, "needs_parent": True}
            source.checkpointer.save_state("t", ["x" * 99, n], checkpoint_id=str(n), **options)
            source.conversation("t").add_messages([n, n], ids=[str(n), "again"], metadata={"n": n})
        source.conversation("t").delete_message("1")
        valid = list(source.dump())
    keep = statekeep.open("memory://")

    def decode(mutate, choose):
        [record] = choose.choices(
            valid, [4 if r.kind in ("states", "messages") else 1 for r in valid]
        )
        data = mutate(record.data)
        if record.kind in ("states", "messages") and choose.random() < 0.9:
            bodies = unpackb(record.data)
            body, part = choose.choice(bodies), choose.choice([0, 0, 1])
            body[part] = mutate(body[part])
            data = packb(bodies)
        keep.erase(everything=True)
        keep.restore([record.model_copy(update={"data": data})])
        read_everything(keep)

    fuzz(decode, scaled(1500, 15_000), (CorruptDataError, EncodingError, NewerDataError))
