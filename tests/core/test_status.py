"""Threads by status and across namespaces, and expiry by metadata."""

import random
from contextlib import closing
from dataclasses import dataclass

import pytest
from core.test_catalog_cost import counting

import statekeep
from statekeep import BackendError, ConfigError, LockedError
from statekeep.adapter import get_status, report_status, reporting, set_status
from statekeep.backend import ANY, connect, scan_all
from statekeep.reading import STATUSES, count_by_status
from statekeep.testing import Clock
from support.catalog import wide_keys
from support.proxy import proxy_to
from support.runs import take_over

OUTCOMES = ["finished", "waiting", "failed", "cancelled", None]


@pytest.fixture(autouse=True)
def clock():
    with Clock() as stopped:
        yield stopped


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as opened:
        yield opened


@pytest.fixture(params=["memory", "file"])
def local_uri(request):
    """One that can commit, and one that cannot."""
    return request.getfixturevalue(f"{request.param}_uri")


def save(keep, status, name="t"):
    with reporting(status):
        keep.checkpointer.save_state(name, "state")


def listed(keep, **options):
    threads, cursor = [], None
    while True:
        page = keep.checkpointer.recent_threads(cursor=cursor, **{"recursive": True, **options})
        threads += [(each.namespace, each.thread_id, each.status) for each in page.threads]
        if not (cursor := page.cursor):
            return threads


def assert_status(keep, wanted):
    assert get_status(keep, "t") == wanted
    assert listed(keep) == [((), "t", wanted)]
    assert [name for name in STATUSES if listed(keep, status=name)] == [wanted] * bool(wanted)
    assert count_by_status(keep) == {name: int(name == wanted) for name in STATUSES}


def test_every_backend_lists_across_namespaces_and_forgets_an_erased_user(uri, clock):
    with statekeep.open(uri) as keep:
        ada, bob = keep.namespace("acme").namespace("ada"), keep.namespace("bob")
        save(ada, "waiting")
        assert listed(keep) == [(("acme", "ada"), "t", "waiting")]
        for home, status in ((bob, "failed"), (keep, "waiting")):
            clock.advance(2)
            save(home, status)
        assert listed(keep, status="waiting") == [
            ((), "t", "waiting"),
            (("acme", "ada"), "t", "waiting"),
        ]
        assert listed(keep.namespace("acme")) == [(("ada",), "t", "waiting")]
        ada.erase()
        assert listed(keep) == [((), "t", "waiting"), (("bob",), "t", "failed")]
        keys = list(scan_all(keep._engine.store, "recent0/"))
        assert len(keys) == 3
        assert not any(ada._namespace.digest in key for key in keys)


@pytest.mark.parametrize("few", [1, 32])
def test_filters_and_cursors_agree_with_a_plain_list(keep, clock, monkeypatch, few):
    monkeypatch.setattr("statekeep._api.recent._FEW_NAMESPACES", few)
    choose, true = random.Random(0), {}
    paths = [(), ("a",), ("a", "x"), ("a", "y"), ("b",)]
    homes = {(): keep}
    for path in paths[1:]:
        homes[path] = homes[path[:-1]].namespace(path[-1])
    for _ in range(60):
        # Many share their time and their id, so that only the namespace orders them.
        clock.advance(choose.choice([0, 0, 0, 0, 2]))
        path, name, status = choose.choice(paths), choose.choice("tuvw"), choose.choice(OUTCOMES)
        owner, metadata = choose.choice(["ada", "bob"]), {"n": choose.randrange(2)}
        metadata["long"] = "x" * choose.choice([0, 5000])
        homes[path].checkpointer.update_thread(name, owner=owner, metadata=metadata)
        save(homes[path], status, name)
        true[path, name] = status, owner, metadata["n"]
    for top in [(), ("a",), ("b",)]:
        below = {(p[len(top) :], name): v for (p, name), v in true.items() if p[: len(top)] == top}
        everything = listed(homes[top])
        assert {(path, name) for path, name, _ in everything} == below.keys()
        times = [
            t.active_at for t in homes[top].checkpointer.recent_threads(recursive=True).threads
        ]
        assert times == sorted(times, reverse=True)
        for _ in range(25):
            status, owner = choose.choice(OUTCOMES), choose.choice([ANY, "ada"])
            where, recursive = choose.choice([None, {"n": 1}]), choose.random() < 0.7
            options = {"status": status, "owner": owner, "where": where, "recursive": recursive}
            assert listed(homes[top], limit=choose.choice([1, 3]), **options) == [
                (path, name, below[path, name][0])
                for path, name, _ in everything
                if status in (None, below[path, name][0])
                and owner in (ANY, below[path, name][1])
                and (not where or below[path, name][2] == 1)
                and (recursive or not path)
            ]
        statuses = [status for status, _, _ in below.values()]
        for limit in (2, 1000):
            counts = {name: min(statuses.count(name), limit) for name in STATUSES}
            assert count_by_status(homes[top], limit) == counts


def test_damage_to_one_tenant_does_not_stop_anothers_listing(keep, monkeypatch):
    monkeypatch.setattr("statekeep._api.recent._FEW_NAMESPACES", 1)
    for name in "ab":
        save(user := keep.namespace(name).namespace("ada"), "waiting")
    listed(keep)
    store = keep._engine.store
    store.put(next(scan_all(store, user._namespace.prefix("cards"))), b"junk", ANY)
    assert listed(keep.namespace("a")) == [(("ada",), "t", "waiting")]
    for top in (keep, keep.namespace("b")):
        with pytest.raises(statekeep.CorruptDataError, match="--repair"):
            listed(top)


def fill(keep, users, clock):
    for number in users:
        clock.advance(2)
        user = keep.namespace(f"user{number}")
        user.checkpointer.update_thread("t", owner="ada")
        save(user, "waiting" if number < 3 else "finished")


@pytest.mark.parametrize("kind", ["postgres", "redis"])
def test_a_page_at_the_root_takes_4_round_trips(request, kind, clock, encryption_key):
    server = request.getfixturevalue(kind)
    with proxy_to(server.port, b"") as proxy:
        uri = "encrypted+" + proxy.reroute(server.new_uri())
        with statekeep.open(uri) as keep:
            fill(keep, range(12), clock)
            listed(keep)
        for options in ({"status": "waiting"}, {"status": "finished"}, {}, {"owner": "ada"}):
            with statekeep.open(uri) as cold:
                before = proxy.requests
                page = cold.checkpointer.recent_threads(recursive=True, limit=2, **options)
                assert (len(page.threads), 0 < proxy.requests - before <= 4) == (2, True)


def test_threads_that_run_again_cost_a_page_of_finished_ones_one_more_request(keep, clock):
    fill(keep, range(20), clock)
    listed(keep)
    with keep.namespace("user19").lock("t"), counting(keep) as requests:
        page = keep.checkpointer.recent_threads(status="finished", recursive=True, limit=2)
    assert [each.namespace for each in page.threads] == [("user18",), ("user17",)]
    assert [name for name in requests if name != "get"] == ["scan", "get_many", "get_many"]


def test_large_metadata_costs_a_page_one_more_request(keep):
    for number in range(8):
        save(user := keep.namespace(f"user{number}"), "waiting")
        user.checkpointer.update_thread("t", metadata={"long": str(number) * 5000})
    listed(keep)
    with counting(keep) as requests:
        page = keep.checkpointer.recent_threads(status="waiting", recursive=True)
    found = {each.namespace: each.metadata["long"] for each in page.threads}
    assert found == {(f"user{number}",): str(number) * 5000 for number in range(8)}
    assert [name for name in requests if name != "get"] == ["scan", "get_many", "get_many"]


def test_the_cost_is_flat_and_no_state_is_read(keep, clock, monkeypatch):
    keys, get_many = [], keep._engine.store.get_many
    monkeypatch.setattr(keep._engine.store, "get_many", lambda k: (keys.extend(k), get_many(k))[1])
    for users in (range(10), range(10, 300)):
        fill(keep, users, clock)
        listed(keep, status="failed")
        keys.clear()
        with counting(keep) as requests:
            assert len(listed(keep, status="waiting")) == 3
            assert count_by_status(keep, 5)["finished"] == 5
        assert ([name for name in requests if name != "get"], len(keys)) == (
            ["scan", "get_many", *["scan"] * 5],
            3,
        )


def test_a_status_is_in_its_writes_commit_and_an_unchanged_one_is_free(sqlite_uri):
    with statekeep.open(sqlite_uri) as keep:
        save(keep, "working")
        with counting(keep) as requests:
            for status in ("finished", "finished", "working", "working", "waiting", "waiting"):
                save(keep, status)
        assert requests == ["commit", "append"] * 3


@pytest.mark.parametrize("pause", [0, 2])
def test_a_run_under_way_ends_an_old_status(local_uri, clock, pause):
    with statekeep.open(local_uri) as keep:
        for before in ("waiting", "failed", "finished", "finished"):
            clock.advance(2)
            save(keep, before)
            clock.advance(pause)
            save(keep, "working")
            assert_status(keep, None)


def test_runs_that_follow_each_other_rapidly_change_the_record_twice_a_second(local_uri, clock):
    with statekeep.open(local_uri) as keep, statekeep.open(local_uri) as other:
        for status in ("finished", "working", "finished"):
            save(keep, status)
        with counting(keep) as requests:
            for status in ("working", "finished") * 5:
                save(keep, status)
        assert requests == ["append"] * 10
        clock.advance(1)
        save(keep, "working")
        assert_status(keep, None)
        save(keep, "finished")
        save(other, "working")
        assert_status(keep, None)


def test_a_worker_does_not_trust_a_status_from_before_anothers_write(local_uri):
    with statekeep.open(local_uri) as one, statekeep.open(local_uri) as other:
        save(one, "finished")
        save(other, "waiting")
        one.checkpointer.save_state("t", "no report")
        save(one, "finished")
        assert_status(other, "finished")


def test_a_write_that_is_refused_changes_no_status(local_uri, clock):
    with statekeep.open(local_uri) as one, statekeep.open(local_uri) as other:
        seen = one.checkpointer.save_state("t", "first").id
        save(other, "waiting")
        clock.advance(2)
        with reporting("finished"), pytest.raises(statekeep.ConflictError):
            one.checkpointer.save_state("t", "late", if_latest=seen)
        assert_status(other, "waiting")


@pytest.mark.parametrize(
    ("before", "during", "end", "after"),
    [
        ("waiting", "working", "finished", "finished"),
        ("waiting", "waiting", "finished", "waiting"),
        ("finished", "failed", "finished", "failed"),
        ("finished", "waiting", "cancelled", "cancelled"),
        ("finished", "finished", None, "crashed"),
    ],
)
def test_a_runs_end_and_an_adapters_report(local_uri, before, during, end, after):
    with statekeep.open(local_uri) as keep:
        save(keep, before)
        with keep.lock("t"):
            assert_status(keep, "running")
            assert set_status(keep, "t", "running") == "running"
            save(keep, during)
            assert_status(keep, "running")
            assert end is None or set_status(keep, "t", end) == after
        assert_status(keep, after)
        with keep.lock("t"):
            save(keep, "finished")
        assert_status(keep, "finished")


def test_a_run_whose_lock_lapses_has_crashed_and_is_fenced(keep, clock):
    with keep.lock("t", ttl=600):
        set_status(keep, "t", "running")
        assert listed(keep) == []
        save(keep, "working")
        clock.advance(601)
        assert_status(keep, "crashed")
        take_over(keep, then=lambda keep: save(keep, "waiting"))
        for late in (set_status, report_status):
            with pytest.raises(LockedError):
                late(keep, "t", "failed")
    assert_status(keep, "waiting")


def test_a_status_goes_with_its_state_and_makes_no_thread(keep):
    keep.checkpointer.update_thread("t", name="Stays")
    save(keep, "waiting")
    keep.checkpointer.clear_state("t")
    assert_status(keep, None)
    set_status(keep, "other", "failed")
    assert keep.checkpointer.list_threads() == ["t"]


def test_bad_arguments_are_refused(keep):
    for call in (
        lambda: keep.checkpointer.recent_threads(status="done"),
        lambda: keep.checkpointer.recent_threads(recursive=True, cursor="0" * 46),
        lambda: set_status(keep, "t", "crashed"),
        lambda: set_status(keep, "", "failed"),
        lambda: save(keep, "running"),
        lambda: count_by_status(keep, 0),
        lambda: keep.expire_threads(0, where={"n": {"$nope": 1}}),
    ):
        with pytest.raises(ConfigError):
            call()


def test_a_folder_pays_nothing_until_asked_and_then_every_worker_keeps_the_index(file_uri, clock):
    with statekeep.open(file_uri) as worker:
        ada = worker.namespace("ada")
        save(ada, "finished", "old")
        assert listed(ada) == [((), "old", "finished")]
        assert wide_keys(file_uri) == []
        with statekeep.open(file_uri) as inspector:
            assert len(listed(inspector)) == 1
            for name in ("old", "new"):
                clock.advance(2)
                save(ada, "waiting", name)
            assert [name for _, name, _ in listed(inspector, status="waiting")] == ["new", "old"]


def test_a_reader_that_may_not_write_still_lists(file_uri, monkeypatch):
    def refuse(*_):
        raise BackendError("Permission denied.")

    with statekeep.open(file_uri) as keep:
        save(keep.namespace("ada"), "waiting")
        monkeypatch.setattr(keep._engine.store, "put", refuse)
        assert listed(keep, status="waiting") == [(("ada",), "t", "waiting")]
        assert count_by_status(keep)["waiting"] == 1
    assert wide_keys(file_uri) == []


def test_under_encryption_no_key_names_a_status(tmp_path, encryption_key):
    groups = []
    for name in "ab":
        with statekeep.open(uri := f"encrypted+sqlite:///{tmp_path}/{name}.db") as keep:
            save(keep, "waiting")
        groups += [key[:40] for key in wide_keys(uri)]
        assert b"waiting" not in b"".join(file.read_bytes() for file in tmp_path.glob("*.db*"))
    assert len(set(groups)) == 2


def test_copies_and_backups_carry_statuses(keep, file_uri, tmp_path, clock):
    ada = keep.namespace("ada")
    for name in ("waiting", "failed"):
        clock.advance(2)
        save(ada, name, name)
    set_status(ada, "failed", "running")
    wanted = [(("ada",), "failed", "crashed"), (("ada",), "waiting", "waiting")]
    keep.export_file(tmp_path / "backup")
    with statekeep.open(file_uri) as copy, statekeep.open("memory://") as restored:
        assert listed(copy) == []
        keep.copy_to(copy)
        restored.import_file(tmp_path / "backup")
        assert listed(keep) == listed(copy) == listed(restored) == wanted
        set_status(ada, "waiting", "cancelled")
        keep.copy_to(copy, mirror=True)
        assert listed(copy, status="cancelled") == [(("ada",), "waiting", "cancelled")]


def test_a_repair_puts_lost_entries_back(keep, memory_uri):
    save(keep.namespace("ada"), "waiting")
    listed(keep)
    with closing(connect(memory_uri)) as backends:
        backends.store.discard(wide_keys(memory_uri))
    assert listed(keep) == []
    assert [damage.repaired for damage in keep.verify(repair=True)] == [True]
    assert listed(keep, status="waiting") == [(("ada",), "t", "waiting")]
    assert keep.verify() == []


def kill_at_discard(keep, monkeypatch, call):
    def crash(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(keep._engine.store, "discard", crash)
        with pytest.raises(KeyboardInterrupt):
            call()


def test_an_erase_that_is_repeated_after_a_crash_clears_the_index(keep, memory_uri, monkeypatch):
    save(ada := keep.namespace("ada"), "waiting")
    kill_at_discard(keep, monkeypatch, ada.erase)
    assert (listed(keep), len(wide_keys(memory_uri))) == ([], 2)
    ada.erase()
    assert wide_keys(memory_uri) == []


@pytest.mark.parametrize("tidy", ["sweep", "expiry"])
@pytest.mark.parametrize("mishap", ["kill", "repair"])
def test_an_erase_leaves_no_entry_after_upkeep(keep, memory_uri, monkeypatch, clock, mishap, tidy):
    save(ada := keep.namespace("ada"), "waiting")
    if mishap == "kill":
        kill_at_discard(keep, monkeypatch, lambda: ada.checkpointer.delete_thread("t"))
    else:
        keep._engine.store.put(next(scan_all(keep._engine.store, "cards")), b"junk", ANY)
        keep.verify(repair=True)
    clock.advance(100)
    ada.sweep() if tidy == "sweep" else keep.expire_threads(50)
    ada.erase()
    assert wide_keys(memory_uri) == []


def test_an_erase_removes_the_entry_of_a_writer_that_died_in_a_folder(file_uri, monkeypatch):
    with statekeep.open(file_uri) as keep:
        save(ada := keep.namespace("acme").namespace("ada"), "finished")
        save(keep.namespace("bob"), "failed")
        listed(keep)
        kill_at_discard(keep, monkeypatch, lambda: set_status(ada, "t", "waiting"))
        keep.namespace("acme").erase()
        assert count_by_status(keep) == {name: int(name == "failed") for name in STATUSES}
    assert len(wide_keys(file_uri)) == 2


def test_expiry_spares_what_does_not_match(keep, clock):
    ada = keep.namespace("ada")
    for name, metadata in (("pinned", {"pinned": True}), ("loose", {"pinned": False})):
        ada.checkpointer.update_thread(name, metadata=metadata)
    save(ada, None, "bare")
    clock.advance(100)
    where = {"pinned": {"$ne": True}}
    assert keep.expire_threads(50, where=where, dry_run=True).threads == 2
    assert keep.expire_threads(50, where=where).threads == 2
    assert ada.checkpointer.list_threads() == ["pinned"]


def test_expiry_spares_metadata_that_it_cannot_decode(memory_uri, clock):
    @dataclass
    class Pin:
        by: str

    with statekeep.open(memory_uri, types=[Pin]) as writer, statekeep.open(memory_uri) as cron:
        writer.checkpointer.update_thread("t", metadata={"pin": Pin("ada")})
        clock.advance(100)
        result = cron.expire_threads(50, where={"pin": {"$ne": 1}})
        assert (result.threads, [damage.name for damage in result.damaged]) == (0, ["t"])
