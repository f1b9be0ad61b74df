"""What graph frameworks need: given ids and parents, tracks, attachments."""

import pytest

import statekeep
from statekeep import Keep
from statekeep.testing._rules.base import Rules
from statekeep.testing._rules.samples import noise


def _ids(keep: Keep, track: str = "") -> list[str]:
    return [checkpoint.id for checkpoint in keep.checkpointer.history("t", track=track)]


def _attachments(keep: Keep, checkpoint_id: str | None, track: str = "") -> dict[str, object]:
    saved = keep.checkpointer.load_checkpoint("t", checkpoint_id=checkpoint_id, track=track)
    assert saved
    return saved.attachments


class GraphRules(Rules):
    def test_a_graph_run(self, keep: Keep, other: Keep) -> None:
        """A run with a subgraph, early writes and a branch reads back as it was written."""
        graph = keep.checkpointer
        messages = [noise(3000).hex()]
        graph.save_state("t", messages, checkpoint_id="1", parent_id=None, metadata={"step": -1})
        graph.attach("t", "1", {"task:0": "first", "error": "one"})
        graph.attach("t", "1", {"task:0": "again", "error": "two"}, if_absent=["task:0"])
        graph.attach("t", "2", {"early": (1, 2)})
        graph.save_state("t", [*messages, "sub"], checkpoint_id="1a", parent_id=None, track="sub:1")
        graph.save_state("t", [*messages, "b"], checkpoint_id="2", parent_id="1")
        graph.attach("t", "1a", {"result": messages}, track="sub:1")
        graph.save_state("t", [*messages, "c"], checkpoint_id="3", parent_id="1")

        latest = other.checkpointer.load_checkpoint("t")
        assert latest
        assert (latest.state, latest.checkpoint.parent_id) == ([*messages, "c"], "1")
        assert _attachments(other, "2") == {"early": (1, 2)}
        assert _attachments(other, "1") == {"task:0": "first", "error": "two"}
        assert _attachments(other, None, "sub:1") == {"result": messages}
        assert (_ids(other), other.checkpointer.tracks("t")) == (["3", "2", "1"], ["", "sub:1"])
        assert keep.usage().total_bytes < 6000
        graph.fork("t", "branch")
        assert [checkpoint.id for checkpoint in graph.history("branch")] == ["3", "1"]
        graph.copy_state("t", "copy")
        assert graph.load_state("copy", track="sub:1") == [*messages, "sub"]

    def test_a_known_id_is_replaced_in_place(self, keep: Keep, other: Keep) -> None:
        """Saving under a known id changes its state, and not its place or its attachments."""
        for name in "bac":
            keep.checkpointer.save_state("t", name, checkpoint_id=name, attachments={"of": name})
        other.checkpointer.save_state("t", "new", checkpoint_id="a")
        assert (_ids(keep), keep.checkpointer.load_state("t")) == (["c", "a", "b"], "c")
        saved = keep.checkpointer.load_checkpoint("t", checkpoint_id="a")
        assert saved
        assert (saved.state, saved.checkpoint.parent_id) == ("new", "b")
        assert saved.attachments == {"of": "a"}

    def test_prune_keeps_what_is_needed(self, keep: Keep, other: Keep) -> None:
        """Prune keeps each track's latest, the parents that it needs, and their attachments."""
        graph = keep.checkpointer
        for n in range(5):
            graph.save_state("t", n, checkpoint_id=str(n), needs_parent=n > 2)
            graph.attach("t", str(n), {"write": n})
            graph.save_state("t", n, checkpoint_id=str(n), track="sub")
        graph.attach("t", "5", {"write": 5})
        assert graph.prune("t", keep_last=1) == 6
        assert (_ids(other), _ids(other, "sub")) == (["4", "3", "2"], ["4"])
        graph.save_state("t", 5, checkpoint_id="5")
        assert [_attachments(other, str(n)) for n in (2, 5)] == [{"write": 2}, {"write": 5}]

    def test_delete_single_checkpoints(self, keep: Keep, other: Keep) -> None:
        """A checkpoint can be deleted alone, unless one that stays needs it."""
        for n in range(4):
            keep.checkpointer.save_state(
                "t", [noise(900), n], checkpoint_id=str(n), needs_parent=n == 1
            )
        with pytest.raises(statekeep.ConflictError):
            keep.checkpointer.delete_checkpoints("t", ["0"])
        assert keep.checkpointer.delete_checkpoints("t", ["0", "1", "3", "unknown"]) == 3
        assert (_ids(other), other.checkpointer.load_state("t")) == (["2"], [noise(900), 2])
        keep.checkpointer.delete_checkpoints("t", ["2"])
        assert other.checkpointer.list_threads() == []
