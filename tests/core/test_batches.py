"""Work on many threads and keys reads them in batches, and only as far as it needs."""

import asyncio
import random
from contextlib import closing, contextmanager

import pytest
from ormsgpack import packb

import statekeep
from statekeep._runtime import clock
from statekeep._storage.journal import Body, Journal
from statekeep.backend import ANY, CheckpointerBackend, connect
from support.proxy import proxy_to

# More than one batch.
NAMES = [f"t{number:03}" for number in range(140)]
PAYLOAD = 20_000


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def key_of(space, name):
    return f"{space}/{name.encode().hex()}"


def logs_of(keep):
    return keep._engine.logs


@pytest.fixture(params=["sqlite", "postgres", "redis", "encrypted", "minio"])
def uri(request):
    """Those that read logs in batches."""
    return request.getfixturevalue(f"{request.param}_uri")


@pytest.fixture(scope="module", params=["postgres", "redis"])
def crowded(request):
    server = request.getfixturevalue(request.param)
    uri = server.new_uri()
    with statekeep.open(uri) as keep:
        keep.store.set_many(dict.fromkeys(NAMES, noise(PAYLOAD)), ttl=3600)
        for name in NAMES:
            for step in range(2):
                keep.checkpointer.save_state(name, noise(PAYLOAD, step), metadata={"step": step})
            keep.conversation(name).add_messages([noise(PAYLOAD)])
    return server, uri


@contextmanager
def metered(server, uri):
    with proxy_to(server.port, b"") as proxy, statekeep.open(proxy.reroute(uri)) as keep:
        proxy.requests = proxy.reply_bytes = 0
        yield keep, proxy


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda keep: keep.prune(keep_last=2).checkpoints, 0),
        (lambda keep: keep.prune(keep_last=1, dry_run=True).checkpoints, len(NAMES)),
        (lambda keep: keep.sweep(), 0),
        (lambda keep: keep.usage().total_bytes // PAYLOAD // len(NAMES), 4),
    ],
    ids=["prune", "dry run", "sweep", "usage"],
)
def test_upkeep_is_batched_and_leaves_payloads_unread(crowded, work, expected):
    with metered(*crowded) as (keep, proxy):
        assert work(keep) == expected
        assert proxy.requests <= 30
        assert proxy.reply_bytes < 0.06 * 4 * PAYLOAD * len(NAMES)


def test_histories_are_batched_and_stay_in_the_cache(crowded):
    with metered(*crowded) as (keep, proxy):
        found = dict(keep.checkpointer.histories())
        assert list(found) == NAMES
        assert proxy.requests <= 4
        proxy.requests = proxy.reply_bytes = 0
        assert keep.checkpointer.history(NAMES[0]) == found[NAMES[0]]
        assert keep.checkpointer.load_state(NAMES[0]) == noise(PAYLOAD, 1)
        assert proxy.requests == 2
        assert proxy.reply_bytes < 1000


def test_a_batch_has_the_small_logs_and_not_the_large(uri):
    with statekeep.open(uri) as keep:
        logs = logs_of(keep)
        logs.append("states/a", [b"1", b"22"], None)
        logs.append("states/b", [noise(5000), b"333"], None)
        found = logs.read_many(["states/a", "states/b", "states/c"], 0, 4000, None)
        assert {key: [each[:2] for each in log.records] for key, log in found.items()} == {
            "states/a": [(b"1", 1), (b"22", 2)]
        }
        [last] = logs.read_many(["states/b"], -1, 6000, None)["states/b"].records
        assert last[:2] == (b"333", 3)


def test_batches_give_what_single_reads_give(uri, monkeypatch):
    def results():
        with statekeep.open(uri) as keep:
            listed = list(keep.checkpointer.histories())
            return listed, keep.usage(), keep.prune(keep_last=1, dry_run=True)

    with statekeep.open(uri) as keep:
        saver = keep.checkpointer
        for step, size in enumerate((10, 3000, 300_000)):
            keep.store[str(size)] = noise(size)
            keep.conversation(str(size)).add_messages([0, noise(size)])
            for track in ("", "side", ""):
                saver.save_state(str(size), noise(size, step), track=track)
        for _ in range(2):
            saver.save_state("long header", 1, metadata={"note": noise(2000)})
        saver.attach("only attached", "1", {"a": 1})
        kind = type(logs_of(keep))
    listed, usage, pruning = batched = results()
    assert [(name, history[0].track, len(history)) for name, history in listed[:2]] == [
        ("10", "", 2),
        ("10", "side", 1),
    ]
    assert (len(listed), usage.keys, len(usage.threads), pruning.checkpoints) == (7, 3, 5, 4)
    monkeypatch.setattr(kind, "read_many", CheckpointerBackend.read_many)
    monkeypatch.setattr("statekeep._storage.rows.Rows.live_sizes", lambda *_: {})
    assert results() == batched


def test_what_a_batch_finds_to_remove_is_removed(uri, monkeypatch):
    with statekeep.open(uri) as keep:
        keep.store.set("brief", noise(3000), ttl=60)
        keep.store.set("lasting", noise(3000), ttl=600)
        for step in range(3):
            keep.checkpointer.save_state("long", noise(3000, step))
            keep.checkpointer.save_state("replaced", noise(3000, step), checkpoint_id="1")
            keep.conversation("chat").add_messages([noise(3000, step)])
        keep.conversation("chat").pop()
        later = clock.now() + 61_000_000
        monkeypatch.setattr(clock, "now", lambda: later)
        assert keep.usage().keys == 1
        pruning = keep.prune(keep_last=1)
        assert (pruning.checkpoints, pruning.threads, pruning.expired_keys) == (2, 1, 1)
        sizes = {name: size // 3000 for name, size in keep.usage().threads.items()}
        assert sizes == {"chat": 2, "long": 1, "replaced": 1}
        assert keep.checkpointer.load_state("long") == noise(3000, 2)


def test_a_damaged_or_newer_thread_fails_no_other(uri):
    with statekeep.open(uri) as keep, closing(connect(uri)) as link:
        for name in "abcd":
            keep.store[name] = name
            for step in range(2):
                keep.checkpointer.save_state(name, step)
        link.store.put(key_of("keys", "b"), b"rubbish", ANY)
        damaged, newer = (Journal(key_of("states", name), logs_of(keep)) for name in "bc")
        for journal in (damaged, newer):
            journal.refresh(1)
        damaged.backend.append(damaged.key, [b"rubbish" * 9], damaged.version)
        newer.append([Body(packb(["of a later release"]), b"")])
    with statekeep.open(uri) as keep:
        errors = []
        assert [name for name, _ in keep.checkpointer.histories(on_error=errors.append)] == [*"ad"]
        assert list(map(type, errors)) == [statekeep.CorruptDataError, statekeep.NewerDataError]
        with pytest.raises(statekeep.CorruptDataError, match="'b'"):
            list(keep.checkpointer.histories())
        usage = keep.usage()
        assert (usage.keys, list(usage.threads)) == (3, [*"acd"])
        assert [(each.kind, each.name) for each in usage.damaged] == [
            ("keys", "b"),
            ("states", "b"),
        ]
        pruning = keep.prune(keep_last=1)
        assert (pruning.threads, [each.name for each in pruning.damaged]) == (2, [*"bc"])


def test_a_batch_that_is_out_of_date_spoils_no_later_call(sqlite_uri):
    with statekeep.open(sqlite_uri) as keep:
        saver = keep.checkpointer
        for name in "ab":
            saver.save_state(name, 0)
        listing = saver.histories()
        next(listing)
        second = saver.save_state("b", 1)
        assert next(listing)[0] == "b"
        assert saver.save_state("b", 2).parent_id == second.id
        assert len(saver.history("b")) == 3


def test_histories_of_one_track_in_async_code(sqlite_uri):
    async def listed(saver):
        return [(name, len(found)) async for name, found in saver.ahistories(track="side")]

    with statekeep.open(sqlite_uri) as keep:
        for name, track in [("a", ""), ("b", "side"), ("b", "side"), ("b", "")]:
            keep.checkpointer.save_state(name, 0, track=track)
        assert asyncio.run(listed(keep.checkpointer)) == [("b", 2)]
