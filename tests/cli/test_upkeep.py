from datetime import UTC, datetime, timedelta

import pytest

from support.command import run, run_json
from support.samples import texts
from support.stores import contents, damage, fill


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


def test_du_counts_what_plugins_keep_in_every_namespace(keep):
    keep.store["k"] = 1
    assert run_json("du")["plugin_bytes"] == 0
    assert "plugins" not in run("du").out
    for each in (keep, keep.namespace("acme")):
        each.memories().put("diet", "no peanuts")
    usage = run_json("du")
    assert usage["plugin_bytes"] > keep.usage().plugins["memories"] > 0
    assert usage["total_bytes"] == usage["key_bytes"] + usage["plugin_bytes"]
    assert f"with {usage['plugin_bytes']} B of plugins' data." in run("du").out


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


@pytest.mark.parametrize("thread", [[], ["t"]])
def test_prune_says_what_it_kept_and_which_tracks_went(keep, thread):
    saver, call = keep.checkpointer, {"source": "loop", "step": 1, "parents": {"": "c1"}}
    for n in range(6):
        saver.save_state("t", n, checkpoint_id=f"c{n}", needs_parent=n > 2)
    saver.save_state("t", 0, track="sub:1", metadata=call)
    for rule in (["--keep-last", 1], ["--older-than", "0s"]):
        report = run_json("prune", *thread, *rule, "--dry-run")
        assert (report["checkpoints"], report["tracks"], report["needed"]) == (2, 0, 3)
    said = run("prune", *thread, "--keep-last", 2, "--finished-tracks").out
    assert "Removed 3 checkpoints" in said
    assert "1 finished subgraph call." in said
    assert "Kept 2 older checkpoints that a later one needs" in said
    assert saver.tracks("t") == [""]
    assert "Kept" not in run("prune", *thread, "--keep-last", 4).out
    run("prune", *thread, "--finished-tracks", status=2)


def test_prune_by_age_points_to_erase(aged):
    assert "erase --idle" in run("prune", "--older-than", "1d").err


def test_a_dry_run_erases_nothing(keep):
    fill(keep)
    before = contents(keep)
    for what in (["trip"], ["-n", "acme"], ["--everything", "--yes"]):
        assert run("erase", *what, "--dry-run").out.startswith("Would erase ")
    assert contents(keep) == before
