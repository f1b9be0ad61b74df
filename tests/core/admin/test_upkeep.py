import asyncio
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

import statekeep
from statekeep.backend import connect, scan_all
from support.command import run, run_json
from support.samples import texts
from support.stores import contents, damage, files_with, fill


def steps(keep, thread_id="t"):
    saver = keep.checkpointer
    return [saver.load_state(thread_id, checkpoint_id=c.id) for c in saver.history(thread_id)]


@pytest.fixture
def aged(keep):
    """Here and in a namespace, checkpoints that are 40, 30, 20 and 10 days old."""
    for place in (keep, keep.namespace("acme")):
        for days in (40, 30, 20, 10):
            then = datetime.now(UTC) - timedelta(days)
            place.checkpointer.save_state("t", days, created_at=then)
    return keep


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        (["--keep-last", 2], [10, 20]),
        (["--older-than", "5w"], [10, 20, 30]),
        (["--older-than", "1h"], [10]),
        (["--older-than", (datetime.now(UTC) - timedelta(25)).date()], [10, 20]),
        (["--keep-last", 3, "--older-than", "15d"], [10, 20, 30]),
        ([], [10, 20, 30, 40]),
    ],
)
def test_prune(aged, rule, left):
    assert run_json("prune", *rule, "--dry-run")["checkpoints"] == 2 * (4 - len(left))
    assert len(steps(aged)) == 4
    assert run_json("prune", *rule)["checkpoints"] == 2 * (4 - len(left))
    assert steps(aged) == steps(aged.namespace("acme")) == left


def test_prune_one_thread_or_one_namespace(aged):
    run("prune", "t", "--keep-last", 3)
    run("prune", "-n", "acme", "--keep-last", 1)
    assert (steps(aged), steps(aged.namespace("acme"))) == ([10, 20, 30], [10])


@pytest.mark.parametrize("age", ["30", "20240101", "soon", "-1d", "1M", "999999999w"])
def test_an_unclear_age_is_refused(aged, age):
    assert "--older-than" in run("prune", f"--older-than={age}", status=2).err
    assert len(steps(aged)) == 4


def test_prune_frees_expired_keys(keep, folder, monkeypatch):
    keep.namespace("acme").store.set("brief", "fleeting", ttl=60)
    keep.store["lasting"] = 1
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert "and 1 expired key." in run("prune", "--dry-run").out
    assert files_with(folder, b"fleeting")
    assert asyncio.run(keep.aprune()).expired_keys == 1
    assert not files_with(folder, b"fleeting")
    assert list(keep.store) == ["lasting"]


def test_prune_and_du_go_on_past_damage(aged, folder):
    aged.checkpointer.save_state("a", "spoiled")
    damage(folder, b"spoiled")
    assert "'a' is damaged" in run("prune", "--keep-last", 1, status=1).err
    assert steps(aged) == [10]
    usage = run_json("du", status=1)
    assert (len(usage["threads"]), usage["damaged"][0]["name"]) == (2, "a")


def test_du_puts_the_largest_first(keep):
    keep.conversation("small").add_messages(["x"])
    keep.checkpointer.save_state("large", next(texts(50_000)))
    keep.namespace("acme").conversation("middle").add_messages([next(texts(5000))])
    keep.store["k"] = 1
    usage = run_json("du")
    assert [row["thread_id"] for row in usage["threads"]] == ["large", "middle", "small"]
    assert 35_000 < usage["threads"][0]["bytes"] < 51_000
    assert usage["total_bytes"] == usage["key_bytes"] + sum(r["bytes"] for r in usage["threads"])
    assert run("du").out.splitlines()[2].split()[1:] == ["kB", "middle", "acme"]


@pytest.mark.parametrize("backend", ["file", "sqlite"])
def test_erase_leaves_no_content_on_disk(request, backend, tmp_path):
    uri = request.getfixturevalue(f"{backend}_uri")
    with statekeep.open(uri) as keep:
        fill(keep)
        keep.conversation("other").add_messages(["bystander"])
        secrets = [b"Hello", b"u-7", b"input", b"acme's own"]
        assert all(files_with(tmp_path, text) for text in secrets)
        run("erase", "trip", "--yes", "--uri", uri)
        run("erase", "-n", "acme", "--yes", "--uri", uri)
        assert not any(files_with(tmp_path, text) for text in secrets)
        assert (keep.checkpointer.list_threads(), keep.namespaces()) == (["other"], ["acme-corp"])


def test_erase_leaves_only_settings_in_any_backend(uri):
    with statekeep.open(uri) as keep, closing(connect(uri)) as link:
        for place in (keep, keep.namespace("acme").namespace("eu")):
            place.conversation("t").add_messages(list(islice(texts(1000), 400)))
            place.checkpointer.save_state("t", 1)
            place.checkpointer.put_thread(statekeep.ThreadInfo(thread_id="t"))
        run("erase", "t", "--yes", "--uri", uri)
        run("erase", "-n", "acme", "--yes", "--uri", uri)
        left = [key for part in (link.store, link.checkpointer) if part for key in scan_all(part)]
    assert {key.partition("/")[0] for key in left} == {"meta"}


def test_erase_asks_first(keep):
    fill(keep)
    before = contents(keep)
    for answer in (b"n\n", b"\n", b""):
        assert "Erase the thread 'trip'?" in run("erase", "trip", stdin=answer, status=1).err
    run("erase", "--yes", status=2)
    run("erase", "trip", "--everything", "--yes", status=2)
    run("erase", "", "-n", "acme", "--yes", status=1)
    run("erase", "-n", "", "--yes", status=1)
    assert "no thread 'tri'" in run("erase", "tri", "--yes", status=1).err
    assert "-n a -n b" in run("erase", "-n", "acme/eu", "--yes", status=1).err
    assert contents(keep) == before
    run("erase", "--everything", stdin=b"y\n")
    assert list(keep.dump()) == []
