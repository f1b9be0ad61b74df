"""`Keep`: namespaces, dumps and opening."""

import pytest

import statekeep
from statekeep import Keep
from statekeep.testing._rules.base import Rules
from statekeep.testing._rules.samples import NAMES, noise


def _fill(keep: Keep, word: str) -> None:
    keep.store.set("k", word, ttl=3600)
    for n in range(2):
        keep.checkpointer.save_state("t", [word, n], metadata={"n": n}, attachments={"a": n})
    keep.checkpointer.put_thread(statekeep.ThreadInfo(thread_id="t", name=word))
    keep.conversation("t").add_messages([word, noise(200_000)])


def _contents(keep: Keep) -> list[object]:
    entry = keep.store.entry("k")
    return [
        entry and (entry.value, entry.expires_at),
        keep.checkpointer.history("t"),
        keep.checkpointer.load_checkpoint("t"),
        keep.checkpointer.get_thread("t"),
        keep.conversation("t").entries(),
    ]


class KeepRules(Rules):
    def test_namespaces_are_apart(self, keep: Keep, other: Keep) -> None:
        """A namespace neither sees nor erases its neighbours, and erases all below it."""
        _fill(keep.namespace("acme").namespace("team"), "team")
        for name in ("acme", "acme-corp"):
            _fill(keep.namespace(name), name)
        assert other.namespaces() == ["acme", "acme-corp"]
        assert other.namespace("acme").namespaces() == ["team"]
        assert (list(other.store), other.checkpointer.list_threads()) == ([], [])
        neighbour = _contents(keep.namespace("acme-corp"))
        other.namespace("acme").erase()
        assert not any(_contents(keep.namespace("acme")))
        assert not any(_contents(keep.namespace("acme").namespace("team")))
        assert keep.namespaces() == ["acme-corp"]
        assert _contents(keep.namespace("acme-corp")) == neighbour
        with pytest.raises(statekeep.ConfigError, match="everything"):
            keep.erase()

    def test_any_name_is_its_own_namespace(self, keep: Keep, other: Keep) -> None:
        """Any name is a namespace, at any depth, and is listed again if used after an erase."""
        for name in NAMES[::3]:
            keep.namespace(name).store.set("k", name)
        assert [other.namespace(n).store["k"] for n in other.namespaces()] == sorted(NAMES[::3])
        deep = keep.namespace(NAMES[-1]).namespace(NAMES[-2]).namespace(NAMES[-2])
        deep.conversation(NAMES[-1]).add_messages(["old"])
        other.erase(everything=True)
        deep.conversation(NAMES[-1]).add_messages(["new"])
        assert list(other.namespace(NAMES[-1]).namespace(NAMES[-2]).namespaces()) == [NAMES[-2]]
        assert (other.namespaces(), list(deep.conversation(NAMES[-1]))) == ([NAMES[-1]], ["new"])

    def test_dump_and_restore(self, keep: Keep) -> None:
        """A dump restores with its ids, times and expiry, once, and never over other data."""
        source, target = keep.namespace("source"), keep.namespace("target")
        _fill(source, "top")
        _fill(source.namespace("below"), "below")
        assert (target.restore(source.dump()), target.restore(source.dump())) == (8, 0)
        assert _contents(target) == _contents(source)
        assert _contents(target.namespace("below")) == _contents(source.namespace("below"))
        target.conversation("t").add_messages(["only here"])
        with pytest.raises(statekeep.ConflictError):
            target.restore(source.dump())
        assert target.conversation("t").list_messages(last=1) == ["only here"]
        assert keep.verify() == []

    def test_sweep_keeps_what_is_live(self, keep: Keep, other: Keep) -> None:
        """A sweep changes nothing that can be read, and writers carry on after it."""
        _fill(keep, "kept")
        before = _contents(keep)
        assert other.sweep() == 0
        assert _contents(other) == before
        keep.conversation("t").add_messages(["more"])
        assert len(other.conversation("t")) == 3

    def test_data_outlives_its_handle(self, uri: str) -> None:
        """What a closed Keep stored is there for the next, and the closed one refuses calls."""
        with statekeep.open(uri) as keep:
            _fill(keep, "word")
            before = _contents(keep)
        keep.close()
        with pytest.raises(statekeep.BackendError, match="closed"):
            keep.store.get("k")
        with statekeep.open(uri, create=False) as reopened:
            assert _contents(reopened) == before
