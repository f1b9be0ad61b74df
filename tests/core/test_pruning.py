"""What a prune does with subgraph calls, needed checkpoints and stray attachments."""

import pytest

import statekeep
from statekeep._runtime import clock


@pytest.fixture
def keep():
    with statekeep.open("memory://") as keep:
        yield keep


def call(keep, track, parents, **metadata):
    metadata = metadata or {"source": "loop", "step": 0}
    keep.checkpointer.save_state("t", 0, track=track, metadata={**metadata, "parents": parents})


def test_only_the_tracks_of_finished_calls_go(keep):
    for name in "246":
        keep.checkpointer.save_state("t", 0, checkpoint_id=name)
    call(keep, "done:1", {"": "2"})
    call(keep, "done:1|inner:1", {"": "2", "done:1": "9"})
    call(keep, "caller-never-saved:1", {"": "3"})
    call(keep, "recent:1", {"": "4"})
    staying = {
        "paused:1": {"": "6"},
        "caller-not-saved-yet:1": {"": "7"},
        "lasting": {"": "2"},
        "lasting|paused:1": {"": "2", "lasting": "z"},
        "root:1": {},
        "odd:1": ["2"],
    }
    for track, parents in staying.items():
        call(keep, track, parents)
    call(keep, "another:adapter", {"": "2"}, agent="a")

    assert keep.prune(keep_last=1, dry_run=True).tracks == 0
    result = keep.prune(keep_last=2, finished_tracks=True)
    assert (result.checkpoints, result.tracks, result.threads) == (4, 3, 1)
    assert keep.checkpointer.prune("t", keep_last=1, finished_tracks=True) == 2
    assert keep.checkpointer.tracks("t") == sorted(["", "another:adapter", *staying])


def test_finished_tracks_needs_a_rule(keep):
    with pytest.raises(statekeep.ConfigError, match="keep_last or older_than"):
        keep.prune(finished_tracks=True)


def test_a_prune_counts_the_checkpoints_that_later_ones_need(keep):
    for n in range(10):
        keep.checkpointer.save_state("t", n, needs_parent=n != 3)
    result = keep.prune(keep_last=2)
    assert (result.checkpoints, result.needed) == (3, 5)


def attached_to(keep, name):
    keep.checkpointer.save_state("t", 0, checkpoint_id=name)
    return keep.checkpointer.load_checkpoint("t", checkpoint_id=name).attachments


def test_attachments_behind_the_latest_checkpoint_go_at_once(keep):
    old, latest, coming = (f"1f00000{n}-0000-6000-8000-000000000000" for n in range(3))
    keep.checkpointer.save_state("t", 0, checkpoint_id=latest)
    for name in (old, coming):
        keep.checkpointer.attach("t", name, {"write": 1})
    assert keep.checkpointer.prune("t", keep_last=1) == 0
    assert (attached_to(keep, old), attached_to(keep, coming)) == ({}, {"write": 1})


@pytest.mark.parametrize(("hours", "left"), [((0, 13, 23), {"write": 1}), ((0, 13, 25), {})])
def test_other_attachments_wait_a_day_for_their_checkpoint(keep, monkeypatch, hours, left):
    keep.checkpointer.attach("t", "step-10", {"write": 1})
    start = clock.now()
    for hour in hours:
        monkeypatch.setattr(clock, "now", lambda hour=hour: start + hour * 3600 * 10**6)
        keep.checkpointer.save_state("t", 0, checkpoint_id=f"step-9.{hour}")
        keep.checkpointer.prune("t", keep_last=1)
    assert attached_to(keep, "step-10") == left
