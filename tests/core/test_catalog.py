"""Finding threads: their order, owners and pages, expiry, and the upgrade that builds it all."""

import asyncio
from datetime import UTC, datetime, timedelta
from importlib import import_module

import pytest

import statekeep
from statekeep import ConfigError, ThreadInfo
from statekeep.adapter import fill_in_owners
from statekeep.backend import ANY, connect
from support.catalog import catalog_keys
from support.checkouts import write_metadata
from support.formats import as_format_1
from support.programs import ROOT
from support.stores import contents

START = datetime(2030, 1, 1, tzinfo=UTC)


class Clock:
    now = START

    def tick(self, seconds=2):
        self.now += timedelta(seconds=seconds)
        return self.now


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("statekeep._runtime.clock.now", lambda: int(clock.now.timestamp() * 1e6))
    return clock


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as keep:
        yield keep


def listed(keep, **options):
    return [thread.thread_id for thread in keep.checkpointer.recent_threads(**options).threads]


def chat(keep, clock, *names):
    for name in names:
        clock.tick()
        keep.conversation(name).add_messages([f"to {name}"])


def test_a_sidebar_on_every_backend(uri, clock):
    with statekeep.open(uri) as keep, statekeep.open(uri) as other:
        chat(keep, clock, "a", "b")
        clock.tick()
        keep.checkpointer.save_state("c", 1, track="sub")
        for name, owner in zip("abc", ["u1", "u10", "u1"], strict=True):
            other.checkpointer.update_thread(name, owner=owner, name=name.upper())
        assert listed(keep) == ["c", "b", "a"]
        chat(keep, clock, "a")
        [first, _] = other.checkpointer.recent_threads(owner="u1").threads
        assert dict(first) == {
            "thread_id": "a",
            "name": "A",
            "owner": "u1",
            "metadata": {},
            "created_at": START + timedelta(seconds=2),
            "active_at": clock.now,
            "running": False,
            "status": None,
            "namespace": (),
        }
        assert listed(other, owner="u10") == ["b"]
        assert other.expire_threads(idle_for=3).threads == 1
        assert listed(keep) == ["a", "c"]
        assert keep.verify() == []
        keep.checkpointer.delete_thread("a")
        keep.erase_thread("c")
    assert catalog_keys(uri) == []


WRITES = {
    "a message": lambda keep: keep.conversation("t").add_messages(["more"]),
    "an edit": lambda keep: keep.conversation("t").add_messages(["other"], ids=["m"]),
    "a pop": lambda keep: keep.conversation("t").pop(),
    "a clear": lambda keep: keep.conversation("t").clear(),
    "a save": lambda keep: keep.checkpointer.save_state("t", 3, track="sub"),
    "an attachment": lambda keep: keep.checkpointer.attach("t", "c", {"k": 1}),
}
NOT_ACTIVITY = {
    "a read": lambda keep: keep.checkpointer.load_state("t"),
    "a rename": lambda keep: keep.checkpointer.update_thread("t", name="New", owner="u"),
    "a prune": lambda keep: keep.prune(keep_last=1),
    "a repeat": lambda keep: keep.conversation("t").add_messages(["one"], ids=["m"]),
}


@pytest.mark.parametrize("action", [*WRITES, *NOT_ACTIVITY])
def test_what_counts_as_activity(keep, clock, action):
    keep.conversation("t").add_messages(["one", "two", "three"], ids=["m", "n", "o"])
    keep.conversation("t").pop()
    for step in range(2):
        keep.checkpointer.save_state("t", step)
    chat(keep, clock, "later")
    clock.tick()
    (WRITES | NOT_ACTIVITY)[action](keep)
    assert listed(keep) == (["t", "later"] if action in WRITES else ["later", "t"])


@pytest.mark.parametrize("action", ["pop", "clear", "clear_state", "delete_checkpoints"])
def test_a_thread_whose_last_part_goes_is_no_longer_listed(keep, memory_uri, action):
    if action in ("pop", "clear"):
        keep.conversation("t").add_messages(["only"])
        getattr(keep.conversation("t"), action)()
    else:
        ids = [keep.checkpointer.save_state("t", 1).id]
        getattr(keep.checkpointer, action)("t", *([] if action == "clear_state" else [ids]))
    assert listed(keep) == catalog_keys(memory_uri) == []


def test_a_cursor_stays_valid_while_others_write(keep, clock):
    chat(keep, clock, *"abcdefg")
    first = keep.checkpointer.recent_threads(limit=3)
    chat(keep, clock, "new", "f", "c")
    keep.checkpointer.delete_thread("e")
    second = asyncio.run(keep.checkpointer.arecent_threads(limit=3, cursor=first.cursor))
    assert [t.thread_id for t in first.threads + second.threads] == [*"gfedba"]
    assert second.cursor is None


def test_threads_of_one_moment_are_paged_once_each(keep, clock):
    for number in range(25):
        keep.checkpointer.update_thread(str(number), metadata={"n": number})
    found, cursor = [], None
    for _ in range(5):
        page = keep.checkpointer.recent_threads(where={"n": {"$lt": 10}}, limit=2, cursor=cursor)
        found, cursor = found + [thread.metadata["n"] for thread in page.threads], page.cursor
    assert (sorted(found), cursor) == (list(range(10)), None)


def test_a_clock_that_goes_back_moves_no_thread_down(keep, clock):
    chat(keep, clock, "a", "b")
    clock.tick(-100)
    chat(keep, clock, "b")
    assert listed(keep) == ["b", "a"]


@pytest.mark.parametrize("size", [1, 10_000])
def test_updates_merge_and_a_new_owner_takes_the_thread(keep, memory_uri, clock, size):
    saver, notes = keep.checkpointer, {"notes": "x" * size}
    chat(keep, clock, "t")
    saver.update_thread("t", name="Trip", owner="ada", metadata=notes)
    statekeep.open(memory_uri).checkpointer.update_thread("t", owner="bob", metadata={"n": 1})
    chat(keep, clock, "t")
    [thread] = saver.recent_threads(owner="bob").threads
    assert (thread.name, thread.metadata, thread.active_at) == ("Trip", notes | {"n": 1}, clock.now)
    assert listed(keep, owner="ada") == []
    saver.put_thread(ThreadInfo(thread_id="t", name="Whole"))
    assert (saver.get_thread("t").owner, listed(keep, owner="bob")) == ("bob", ["t"])
    assert saver.update_thread("t", owner=None).name == "Whole"
    assert listed(keep, owner="bob") == []
    assert len(catalog_keys(memory_uri)) == 2


@pytest.mark.parametrize(
    "options", [{"cursor": "next"}, {"limit": 0}, {"owner": 7}, {"where": {"a": {"$in": []}}}]
)
def test_a_bad_argument_is_refused_even_with_no_threads(keep, options):
    with pytest.raises(ConfigError):
        keep.checkpointer.recent_threads(**options)


def test_encryption_keys_the_digests_of_owners(tmp_path, encryption_key):
    starts = []
    for name in "ab":
        uri = f"encrypted+{(tmp_path / name).as_uri()}"
        with statekeep.open(uri) as keep:
            keep.checkpointer.update_thread("t", owner="ada@example.com", name="Private")
        with statekeep.open(uri) as keep:
            assert listed(keep, owner="ada@example.com") == ["t"]
        starts.append(max(catalog_keys(uri))[:39])
    assert starts[0] != starts[1]
    assert not any(b"Private" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_expiry_covers_the_namespaces_below_and_spares_the_rest(keep, clock):
    tenants = [keep, keep.namespace("a"), keep.namespace("a").namespace("b"), keep.namespace("c")]
    for tenant in tenants:
        chat(tenant, clock, "old")
        tenant.checkpointer.save_state("old", 1)
        tenant.checkpointer.update_thread("only info", name="Empty")
    clock.tick(100)
    chat(tenants[1], clock, "new")
    steps = []
    assert tenants[1].expire_threads(timedelta(minutes=1), dry_run=True).threads == 4
    assert tenants[1].expire_threads(60, progress=lambda *step: steps.append(step)).threads == 4
    assert steps[-1] == (4, 4)
    left = [tenant.checkpointer.list_threads() for tenant in tenants]
    assert left == [["old", "only info"], ["new"], [], ["old", "only info"]]


def test_a_write_that_did_not_move_the_card_still_counts_for_expiry(keep, clock):
    chat(keep, clock, "t")
    clock.tick(0.9)
    keep.conversation("t").add_messages(["within the second"])
    clock.tick(10)
    assert keep.expire_threads(10.5).threads == 0
    assert keep.expire_threads(10).threads == 1


@pytest.mark.parametrize(
    ("before_delete", "written"), [(1, "messages"), (1, "state"), (1, "both"), (2, "messages")]
)
def test_a_thread_written_to_during_its_expiry_is_kept_whole(
    keep, memory_uri, clock, monkeypatch, before_delete, written
):
    """Once a log has gone, that is so only for a writer too recent to read the card again."""
    writer = statekeep.open(memory_uri)
    writer.checkpointer.save_state("t", "old", checkpoint_id="old")
    writer.conversation("t").add_messages(["old", "x" * 200])
    idle = 100 if before_delete == 1 else 0.1
    clock.tick(idle)
    logs, calls = keep._engine.logs, []
    delete = logs.delete

    def overtaken(*arguments):
        calls.append(arguments)
        if len(calls) == before_delete:
            if written != "messages":
                writer.checkpointer.save_state("t", "new", checkpoint_id="new")
            if written != "state":
                writer.conversation("t").add_messages(["new"])
        return delete(*arguments)

    monkeypatch.setattr(logs, "delete", overtaken)
    assert keep.expire_threads(idle / 2).threads == 0
    history = [step.id for step in keep.checkpointer.history("t")]
    assert history == ["new"] * (written != "messages") + ["old"]
    said = ["old", "x" * 200] + ["new"] * (written != "state")
    assert keep.conversation("t").list_messages() == said
    assert (listed(keep), keep.verify()) == (["t"], [])


@pytest.mark.parametrize("way", ["copy", "backup"])
@pytest.mark.parametrize("source_format", [1, 2])
def test_a_copy_keeps_the_order_and_the_times(keep, tmp_path, clock, way, source_format):
    uri = (tmp_path / "source").as_uri()
    with statekeep.open(as_format_1(uri) if source_format == 1 else uri) as source:
        chat(source, clock, "a", "b", "a")
        clock.tick()
        source.checkpointer.update_thread("b", name="Bee")
        if source_format == 2:
            source.checkpointer.update_thread("a", owner="ada")
        clock.tick(1000)
        if way == "copy":
            assert source.copy_to(keep).is_complete
        else:
            source.export_file(tmp_path / "backup")
            keep.import_file(tmp_path / "backup")
    found = [
        (t.thread_id, t.name, (t.created_at - START).seconds, (t.active_at - START).seconds)
        for t in keep.checkpointer.recent_threads().threads
    ]
    assert found == [("a", None, 2, 6), ("b", "Bee", 4, 4)]
    assert listed(keep, owner="ada") == ["a"] * (source_format == 2)


@pytest.mark.parametrize("harm", ["lost", "damaged"])
@pytest.mark.parametrize("space", ["cards", "recent"])
def test_verify_finds_and_repairs_a_harmed_catalog(keep, memory_uri, clock, space, harm):
    chat(keep, clock, "a", "b")
    keep.checkpointer.update_thread("a", owner="ada")
    before, store = keep.checkpointer.recent_threads(), connect(memory_uri).store
    for key in store.scan(space, "", 10):
        store.delete(key, ANY) if harm == "lost" else store.put(key, b"junk", ANY)
    if (space, harm) == ("cards", "damaged"):
        with pytest.raises(statekeep.CorruptDataError, match="verify --repair"):
            listed(keep)
    clock.tick(100)
    assert [(d.name, d.repaired) for d in keep.verify()] == [("a", False), ("b", False)]
    assert [(d.name, d.repaired) for d in keep.verify(repair=True)] == [("a", True), ("b", True)]
    assert (keep.verify(), keep.checkpointer.recent_threads()) == ([], before)
    keep.sweep()
    assert (listed(keep, owner="ada"), len(catalog_keys(memory_uri))) == (["a"], 5)


def test_owners_are_filled_in_once_and_again_after_an_import_from_format_1(keep, file_uri):
    visited = []
    keep.checkpointer.save_state("a", 1)
    for _ in range(2):
        fill_in_owners(keep, "framework", visited.append)
    assert visited == ["a"]
    statekeep.open(file_uri).checkpointer.save_state("b", 1)
    with statekeep.open(as_format_1(file_uri)) as old:
        old.copy_to(keep)
    fill_in_owners(keep, "framework", visited.append)
    assert visited == ["a", "a", "b"]


def test_verify_finds_a_card_whose_thread_is_gone(keep, memory_uri, clock):
    chat(keep, clock, "t")
    connect(memory_uri).checkpointer.delete("messages/74", ANY)
    assert [damage.name for damage in keep.verify(repair=True)] == ["t"]
    assert listed(keep) == []


def test_an_upgrade_lists_every_thread_while_workers_keep_running(uri, clock):
    with statekeep.open(uri) as keep:
        chat(keep, clock, "a", "b", "c")
        chat(keep.namespace("acme"), clock, "inner")
        keep.checkpointer.update_thread("a", name="Named")
    with statekeep.open(as_format_1(uri)) as keep, statekeep.open(uri) as worker:
        before = contents(keep)

        def stop(done, total):
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            keep.upgrade(progress=stop)
        assert contents(keep) == before
        chat(worker, clock, "a", "during")
        assert keep.namespace("acme").upgrade() == 5
        chat(worker, clock, "b")
        assert listed(worker) == ["b", "during", "a", "c"]
        assert listed(keep.namespace("acme")) == ["inner"]
        assert keep.checkpointer.recent_threads().threads[2].created_at == START + timedelta(0, 2)
        assert (keep.upgrade(), keep.verify()) == (0, [])


def test_a_rotation_of_keys_keeps_every_owner_s_threads(sqlite_uri, clock, encryption_key):
    encryption = import_module("statekeep_encryption")
    uri, new = f"encrypted+{sqlite_uri}", encryption.generate_key()
    with statekeep.open(uri, keys=[encryption_key, new]) as keep:
        chat(keep, clock, "a", "b")
        keep.checkpointer.update_thread("a", owner="ada")
    with statekeep.open(uri, keys=[new, encryption_key]) as worker:
        chat(worker, clock, "b")
        encryption.rotate(uri, keys=[new, encryption_key])
        worker.checkpointer.update_thread("b", owner="ada")
        chat(worker, clock, "b")
    with statekeep.open(uri, keys=new) as keep:
        assert (listed(keep, owner="ada"), keep.verify()) == (["b", "a"], [])


def test_a_damaged_secret_is_only_replaced_for_the_whole_store(encrypted_uri):
    with statekeep.open(encrypted_uri, cache_bytes=0) as keep:
        tenants = [keep.namespace("a"), keep.namespace("b")]
        for tenant in tenants:
            tenant.checkpointer.update_thread("t", owner="ada")
        keep._engine.store.put("secret/catalog", b"junk", ANY)
        assert [damage.repaired for damage in tenants[0].verify(repair=True)] == [False]
        assert all(damage.repaired for damage in keep.verify(repair=True))
        assert [listed(tenant, owner="ada") for tenant in tenants] == [["t"], ["t"]]


def test_the_releases_example_backend_has_a_catalog(tmp_path, monkeypatch, clock):
    example = ROOT / "tests/release/f77ad9f/examples" / "statekeep-lmdb"
    write_metadata(example, tmp_path)
    monkeypatch.syspath_prepend(example)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    test_a_sidebar_on_every_backend(f"lmdb://{tmp_path}/new", clock)
    with statekeep.open(old := f"lmdb://{tmp_path}/old") as keep:
        chat(keep, clock, "a", "b")
    with statekeep.open(as_format_1(old)) as keep:
        assert (keep.upgrade(), listed(keep)) == (2, ["b", "a"])
