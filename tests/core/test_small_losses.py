"""Calls that could give or keep the wrong data in silence."""

from functools import reduce

import pytest

import statekeep
from statekeep import ConfigError, ConflictError, Keep, LimitError, NotFoundError


@pytest.fixture
def keep():
    with statekeep.open("memory://") as opened:
        yield opened


def test_a_missing_user_id_lists_nobodys_threads(keep):
    keep.checkpointer.update_thread("t", owner="ann")
    with pytest.raises(ConfigError, match="leave owner out"):
        keep.checkpointer.recent_threads(owner=None)
    assert len(keep.checkpointer.recent_threads().threads) == 1


def test_copying_a_state_that_is_not_there_says_so(keep):
    keep.conversation("t").add_messages(["only messages"])
    with pytest.raises(NotFoundError, match="nothing to copy"):
        keep.checkpointer.copy_state("t", "copy")
    assert keep.checkpointer.list_threads() == ["t"]


@pytest.mark.parametrize("part", ["state", "attachment"])
def test_a_sweep_frees_what_was_replaced(tmp_path, part):
    def is_on_disk():
        return any(b"4417-secret" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())

    with statekeep.open(tmp_path / "store") as keep:
        saver = keep.checkpointer
        saver.save_state("t", "first", checkpoint_id="c")
        for text in ("4417-secret", "redacted"):
            if part == "state":
                saver.save_state("t", text, checkpoint_id="c")
            else:
                saver.attach("t", "c", {"note": text})
        before = saver.load_checkpoint("t")
        assert is_on_disk()
        keep.sweep()
        assert not is_on_disk()
        assert saver.load_checkpoint("t") == before


def test_an_attachment_may_require_that_the_track_has_not_moved(keep):
    saver = keep.checkpointer
    saver.attach("t", "a", {"early": 1}, if_latest_in=())
    saver.save_state("t", 1, checkpoint_id="a")
    saver.attach("t", "a", {"in time": 1}, if_latest_in={"a"})
    saver.save_state("t", 2, checkpoint_id="b")
    with pytest.raises(ConflictError):
        saver.attach("t", "a", {"late": 1}, if_latest_in={"a"})
    saver.save_state("t", 3)
    assert list(saver.load_checkpoint("t", checkpoint_id="a").attachments) == ["early", "in time"]


def test_namespaces_have_a_stated_depth(keep):
    deepest = reduce(Keep.namespace, "n" * 100, keep)
    deepest.store.set("k", 1)
    with pytest.raises(LimitError, match="at most 100 deep"):
        deepest.namespace("n")


def test_namespaces_that_were_stored_deeper_open_and_can_be_erased(keep, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("statekeep._storage.namespace.MAX_NAMESPACE_DEPTH", 2000)
        reduce(Keep.namespace, "n" * 1200, keep).store.set("k", 1)
    assert reduce(Keep.namespace, "n" * 1200, keep).store.get("k") == 1
    assert len(list(keep.dump())) >= 1
    keep.namespace("n").erase()
    assert keep.namespaces() == []
    assert list(keep.dump()) == []


@pytest.mark.parametrize("first", ["state", "info"])
def test_a_threads_second_part_is_stored_with_no_cache(first):
    with statekeep.open("memory://", cache_bytes=0) as keep:
        saver = keep.checkpointer
        writes = [lambda: saver.save_state("t", 1), lambda: saver.update_thread("t", owner="ann")]
        for write in writes if first == "state" else reversed(writes):
            write()
        keep.conversation("t").add_messages(["hi"])
        assert [each.thread_id for each in saver.recent_threads("ann").threads] == ["t"]
        assert keep.verify() == []
