"""`save_state(keep_history=False)`."""

import pytest

import statekeep


def test_it_removes_the_earlier_checkpoints_of_its_track_alone():
    threads = statekeep.open("memory://").checkpointer
    first = threads.save_state("t", "first", keep_history=False, if_latest=None)
    other = threads.save_state("t", "other", track="other", attachments={"note": 1})
    second = threads.save_state("t", "second", attachments={"note": 2})
    with pytest.raises(statekeep.ConflictError):
        threads.save_state("t", "stale", keep_history=False, if_latest=first.id)
    assert threads.history("t") == [second, first]

    last = threads.save_state("t", "last", keep_history=False, if_latest=second.id)
    assert (threads.history("t"), last.parent_id, threads.load_state("t")) == ([last], None, "last")
    kept = threads.load_checkpoint("t", track="other")
    assert (kept.checkpoint, kept.state, kept.attachments) == (other, "other", {"note": 1})


def test_the_old_bytes_leave_the_folder_without_a_sweep(tmp_path):
    def holds(secret):
        return any(secret in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    with statekeep.open(tmp_path / "data") as keep:
        keep.checkpointer.save_state("t", "4111-2735")
        assert holds(b"4111-2735")
        keep.checkpointer.save_state("t", "redacted", keep_history=False)
        assert not holds(b"4111-2735")
