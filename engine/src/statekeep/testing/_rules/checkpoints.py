"""`Checkpointer`: states, history and threads."""

import pytest

import statekeep
from statekeep import Keep, ThreadInfo
from statekeep._storage.spaces import STATES
from statekeep.backend import CheckpointerBackend
from statekeep.testing._rules.base import Clock, Rules
from statekeep.testing._rules.samples import NAMES, noise


class CheckpointRules(Rules):
    def test_history(self, keep: Keep, other: Keep) -> None:
        """Each save is the latest, has the one before as its parent, and stays loadable."""
        mine, theirs = keep.checkpointer, other.checkpointer
        assert (theirs.load_state("t"), theirs.history("t")) == (None, [])
        saved = [mine.save_state("t", {"n": n}, metadata={"step": n}) for n in range(5)]
        assert [c.parent_id for c in saved] == [None, *(c.id for c in saved[:-1])]
        assert theirs.history("t") == saved[::-1]
        assert theirs.history("t", before=saved[3].id, limit=2) == [saved[2], saved[1]]
        assert theirs.load_state("t") == {"n": 4}
        assert theirs.load_state("t", checkpoint_id=saved[1].id) == {"n": 1}
        assert theirs.load_state("t", checkpoint_id="unknown") is None
        with pytest.raises(statekeep.NotFoundError):
            theirs.history("t", before="unknown")

    def test_a_refused_save_changes_nothing(self, keep: Keep) -> None:
        """A state that cannot be stored is refused with its path, and the earlier one stays."""
        keep.checkpointer.save_state("t", "before")
        with (
            open(__file__) as file,
            pytest.raises(statekeep.EncodingError, match=r"\['tools'\]\[1\]"),
        ):
            keep.checkpointer.save_state("t", {"tools": [1, file]})
        with pytest.raises(statekeep.EncodingError):
            keep.checkpointer.save_state("t", None)
        assert keep.checkpointer.load_state("t") == "before"

    def test_an_edit_in_place_is_stored(self, keep: Keep, other: Keep) -> None:
        """A save sees changes to old parts of the state, even ones that compare equal."""
        state: list[dict[str, object]] = [{"text": noise(99, n).hex(), "n": 1} for n in range(50)]
        keep.checkpointer.save_state("t", state)
        state[3]["text"], state[7]["n"], state[9]["n"] = "edited", True, 1.0
        keep.checkpointer.save_state("t", state)
        assert repr(other.checkpointer.load_state("t")) == repr(state)

    def test_if_latest(self, keep: Keep, other: Keep) -> None:
        """Of two writers that built on one checkpoint, the second writes nothing."""
        base = keep.checkpointer.save_state("t", 0, if_latest=None)
        won = other.checkpointer.save_state("t", 1, if_latest=base.id)
        for stale in (base.id, None):
            with pytest.raises(statekeep.ConflictError, match="'t'"):
                keep.checkpointer.save_state("t", 2, if_latest=stale)
        last = keep.checkpointer.save_state("t", 3, if_latest=won.id)
        assert other.checkpointer.history("t") == [last, won, base]
        other.checkpointer.delete_thread("t")
        other.checkpointer.save_state("t", 3)
        with pytest.raises(statekeep.ConflictError):
            keep.checkpointer.save_state("t", 4, if_latest=last.id)

    @pytest.mark.parametrize("step", [0, -3600])
    def test_no_clock_decides_order(self, keep: Keep, other: Keep, clock: Clock, step: int) -> None:
        """With a frozen or backward clock, order and "latest" are unchanged."""
        saved = []
        for n in range(12):
            clock.now += step
            saved.append(keep.checkpointer.save_state("t", n))
            keep.conversation("t").add_messages([n])
        loaded = [other.checkpointer.load_state("t", checkpoint_id=c.id) for c in saved]
        assert loaded == other.conversation("t").list_messages() == list(range(12))
        assert (other.checkpointer.history("t"), other.checkpointer.load_state("t")) == (
            saved[::-1],
            11,
        )

    def test_a_cached_thread_changed_elsewhere(self, keep: Keep, other: Keep) -> None:
        """After another handle prunes or deletes a thread, the next save and load are right."""
        mine, theirs = keep.checkpointer, other.checkpointer
        text = noise(2000).hex()
        for n in range(3):
            mine.save_state("t", [text, n])
        theirs.prune("t", keep_last=1)
        mine.save_state("t", [text, 3])
        assert (theirs.load_state("t"), len(theirs.history("t"))) == ([text, 3], 2)
        theirs.delete_thread("t")
        assert mine.save_state("t", [text, 4]).parent_id is None
        assert theirs.load_state("t") == [text, 4]
        theirs.clear_state("t")
        assert mine.load_state("t") is None

    def test_fork(self, keep: Keep, other: Keep) -> None:
        """A fork copies the ancestry with its ids, and is then a thread of its own."""
        saved = [keep.checkpointer.save_state("t", [noise(500), n]) for n in range(4)]
        assert keep.checkpointer.fork("t", "copy", checkpoint_id=saved[2].id) == saved[2]
        with pytest.raises(statekeep.ConflictError):
            keep.checkpointer.fork("t", "copy")
        keep.checkpointer.delete_thread("t")
        assert other.checkpointer.history("copy") == saved[2::-1]
        assert other.checkpointer.load_state("copy") == [noise(500), 2]
        with pytest.raises(statekeep.NotFoundError):
            keep.checkpointer.fork("t", "another")

    def test_prune(self, keep: Keep, other: Keep, clock: Clock) -> None:
        """Prune removes by count or age, always keeps the latest, and frees the space."""
        saved = []
        for n in range(6):
            clock.now += 100
            saved.append(keep.checkpointer.save_state("t", noise(50_000, n)))
        assert keep.checkpointer.prune("t", keep_last=1, dry_run=True) == 5
        assert keep.checkpointer.prune("t", keep_last=5) == 1
        assert keep.checkpointer.prune("t", older_than=250) == 2
        assert other.checkpointer.history("t") == saved[:2:-1]
        clock.now += 1000
        assert keep.checkpointer.prune("t", older_than=1) == 2
        assert other.checkpointer.load_state("t") == noise(50_000, 5)
        assert keep.usage().total_bytes < 51_000

    def test_many_checkpoints_beside_an_image(self, keep: Keep, other: Keep) -> None:
        """1,001 small steps beside a 1 MB image store little more, and are all listed."""
        image = noise(1_000_000)
        saved = [keep.checkpointer.save_state("t", [n, image]) for n in range(1001)]
        assert keep.usage().total_bytes < 1_200_000
        assert other.checkpointer.history("t") == saved[::-1]
        for n in (1000, 0, 64, 65, 66, 500):
            assert other.checkpointer.load_state("t", checkpoint_id=saved[n].id) == [n, image]
        other.checkpointer.delete_thread("t")
        assert keep.checkpointer.list_threads() == []

    def test_any_name_is_its_own_thread(self, keep: Keep, other: Keep) -> None:
        """Any thread with state, messages or a record is listed once, in code point order."""
        for n, name in enumerate(NAMES):
            if n % 4 in (0, 1):
                keep.checkpointer.save_state(name, name)
            if n % 4 in (1, 2):
                keep.conversation(name).add_messages([name])
            if n % 4 == 3:
                keep.checkpointer.put_thread(ThreadInfo(thread_id=name))
        listing, names = other.checkpointer.list_threads, sorted(NAMES)
        assert listing() == names
        assert listing(prefix="a") == [name for name in names if name.startswith("a")]
        assert listing(after=names[9], limit=5) == names[10:15]
        assert [other.checkpointer.load_state(name) for name in NAMES[::4]] == NAMES[::4]

    def test_many_threads(self, keep: Keep, logs: CheckpointerBackend) -> None:
        """More threads than fit a page are all listed, and all erased."""
        names = [f"{n:04}" for n in range(1001)]
        # Most are made directly, with no thread record, which takes a third of the requests.
        for name in names[:-10]:
            logs.append(f"{STATES}/{name.encode().hex()}", [b"not read"], None)
        for name in names[-10:]:
            keep.checkpointer.save_state(name, name)
        assert keep.checkpointer.list_threads() == names
        assert keep.checkpointer.load_state(names[-1]) == names[-1]
        keep.erase(everything=True)
        assert keep.checkpointer.list_threads() == []

    def test_delete_thread(self, keep: Keep) -> None:
        """delete_thread removes state, messages and record, of that thread alone."""
        for name in ("t", "t2"):
            keep.checkpointer.save_state(name, 1)
            keep.conversation(name).add_messages(["hi"])
            keep.checkpointer.put_thread(ThreadInfo(thread_id=name))
        for _ in range(2):
            keep.checkpointer.delete_thread("t")
        keep.checkpointer.clear_state("t2")
        assert keep.checkpointer.list_threads() == ["t2"]
        assert keep.checkpointer.get_thread("t2")
        assert [len(keep.conversation(name)) for name in ("t", "t2")] == [0, 1]

    def test_thread_records(self, keep: Keep, other: Keep, clock: Clock) -> None:
        """Thread records are stored with compare-and-set, dated, searched and paged."""
        mine, theirs = keep.checkpointer, other.checkpointer
        for name, title in (("a", "Stra\u00dfe"), ("b", "Refund"), ("c", None)):
            mine.put_thread(ThreadInfo(thread_id=name, name=title, metadata={"tags": [f"x{name}"]}))
        info = theirs.get_thread("b")
        assert info
        assert info.updated_at
        clock.now += 60
        info.name = "Refund sent"
        theirs.put_thread(info, if_version=info.version)
        with pytest.raises(statekeep.ConflictError):
            mine.put_thread(info, if_version=info.version)
        (changed,) = mine.find_threads(offset=1, limit=1)
        assert changed.updated_at
        assert (changed.name, (changed.updated_at - info.updated_at).seconds) == ("Refund sent", 60)
        for search, ids in (
            ("STRASSE", ["a"]),
            ("XC", ["c"]),
            ("tags", []),
            ("x", ["a", "b", "c"]),
        ):
            assert [found.thread_id for found in mine.find_threads(search=search)] == ids
