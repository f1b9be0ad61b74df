"""`Store`."""

from datetime import timedelta

import pytest

import statekeep
from statekeep import Keep
from statekeep.testing._rules.base import Clock, Rules
from statekeep.testing._rules.samples import NAMES, values


class StoreRules(Rules):
    def test_store_reads_like_a_dict(self, keep: Keep, other: Keep) -> None:
        """A Store holds what was set, for every handle, until it is deleted."""
        store = keep.store
        assert store
        assert (store.get("a"), store.get("a", 5), store.entry("a")) == (None, 5, None)
        store["a"] = None
        store.set_many({"b": 2, "ab": [3]})
        assert ("a" in other.store, other.store.get("a", 5), len(other.store)) == (True, None, 3)
        assert list(other.store.items("a")) == [("a", None), ("ab", [3])]
        assert other.store.get_many(["b", "c"]) == {"b": 2}
        del store["a"]
        assert (store.delete("b"), store.delete("b"), list(other.store)) == (True, False, ["ab"])
        with pytest.raises(statekeep.NotFoundError, match="'a'"):
            other.store["a"]
        with pytest.raises(KeyError):
            del store["a"]

    def test_values_are_exact(self, keep: Keep, other: Keep) -> None:
        """What loads equals what was saved, in value and type, wherever it is stored."""
        keep.store.set_many({f"{n:02}": value for n, value in enumerate(values())})
        keep.checkpointer.save_state("t", values(), metadata={"all": values()})
        keep.conversation("t").add_messages(values())
        for loaded in (
            [value for _, value in other.store.items()],
            other.checkpointer.load_state("t"),
            other.checkpointer.history("t")[0].metadata["all"],
            other.conversation("t").list_messages(),
        ):
            assert list(map(repr, loaded)) == list(map(repr, values()))

    def test_loaded_values_share_nothing(self, keep: Keep) -> None:
        """Changing a value after saving or loading it does not change what is stored."""
        value = {"nested": [1]}
        keep.store.set("k", value)
        keep.checkpointer.save_state("t", value)
        keep.conversation("t").add_messages([value])
        value["nested"].append(2)
        for _ in range(2):
            for loaded in (
                keep.store["k"],
                keep.checkpointer.load_state("t"),
                *keep.conversation("t"),
            ):
                assert loaded == {"nested": [1]}
                loaded["nested"].append(3)

    def test_any_name_is_its_own_key(self, keep: Keep, other: Keep) -> None:
        """Names that differ in any way are distinct, match no wildcard, and sort by code point."""
        keep.store.set_many({name: name for name in NAMES})
        assert list(other.store.items()) == [(name, name) for name in sorted(NAMES)]
        for prefix in ("a", "a_", "%", "*", "[", "x" * 100, "\U0001f600", "x" * 500):
            assert list(other.store.keys(prefix)) == sorted(
                n for n in NAMES if n.startswith(prefix)
            )

    def test_compare_and_set(self, keep: Keep, other: Keep) -> None:
        """A stale if_version raises ConflictError, also after a delete and re-creation."""
        first = keep.store.set("k", 1, if_version=None)
        assert other.store.entry("k") == statekeep.Entry(value=1, version=first, expires_at=None)
        assert other.store.delete("k", if_version=first)
        other.store.set("k", 1)
        for stale in (None, first):
            with pytest.raises(statekeep.ConflictError, match="'k'"):
                keep.store.set("k", 2, if_version=stale)
            with pytest.raises(statekeep.ConflictError):
                keep.store.delete("k", if_version=stale)
        assert keep.store["k"] == 1

    def test_modify_reruns_after_a_conflict(self, keep: Keep, other: Keep) -> None:
        """modify applies its function to the value that it replaces, and to no older one."""
        default: list[str] = []

        def add_mine(items: list[str]) -> list[str]:
            if not items:
                other.store.set("k", ["theirs"])
            items.append("mine")
            return items

        assert keep.store.modify("k", add_mine, default) == other.store["k"] == ["theirs", "mine"]
        assert default == []

    def test_expired_keys_are_gone(self, keep: Keep, clock: Clock) -> None:
        """An expired key is absent to every call, and modify keeps a live key's expiry."""
        store = keep.store
        version = store.set("a", 1, ttl=10)
        store.set_many({"b": 1, "c": 1}, ttl=timedelta(seconds=10))
        store.set("c", 2)
        store.modify("b", lambda n: n + 1)
        entry = store.entry("b")
        assert entry
        assert entry.expires_at
        assert entry.expires_at.timestamp() == pytest.approx(clock.now + 10, abs=1e-3)
        clock.now += 11
        assert (store.get("a"), store.has("b"), list(store), len(store)) == (None, False, ["c"], 1)
        with pytest.raises(statekeep.ConflictError):
            store.set("a", 2, if_version=version)
        store.set("a", 3, if_version=None)
        assert (store["a"], store.delete("b")) == (3, False)

    def test_sweep_frees_many_expired_keys(self, keep: Keep, clock: Clock) -> None:
        """More keys than fit a page are all listed, and once expired are all freed by a sweep."""
        keys = [f"{n:04}" for n in range(1001)]
        keep.store.set_many(dict.fromkeys(keys, 1), ttl=5)
        assert list(keep.store) == keys
        keep.store.set("kept", 1)
        clock.now += 6
        assert keep.sweep() == 1001
        clock.now -= 6
        assert list(keep.store) == ["kept"]
