"""The optional `commit`. A store that cannot commit has no rule here to break."""

import threading
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import pytest

from statekeep.backend import ANY, Append, ConflictError, Connection, Item, Put
from statekeep.testing._rules.base import Rules, at_once, contents, unless_conflict
from statekeep.testing._rules.late import check_each_request
from statekeep.testing._rules.network import losing_reply
from statekeep.testing._rules.samples import noise

KEY = "keys/a"
LOG = "states/a"


def _same(found: object, expected: object) -> bool:
    """Compare without pytest's diff, which takes minutes on large values."""
    return found == expected


class _Committer:
    """Commits that have an append only if the plugin has a log of its own."""

    def __init__(self, connection: Connection) -> None:
        self.store, self.logs = connection.store, connection.checkpointer

    def commit(self, puts: Sequence[Put], discards: Sequence[str], append: Append) -> str:
        return self.store.commit(puts, discards, append if self.logs else None)

    def check_log(self, records: list[bytes], version: str) -> None:
        if self.logs:
            found = self.logs.read(LOG, 0, None)
            assert found is not None
            assert found[1:] == (len(records), version)
            assert _same(list(found.records), records)

    def everything(self) -> object:
        keys, logs = self.store.scan("keys/", "", 100), self.logs
        read = logs and {key: logs.read(key, 0, None) for key in logs.scan("states/", "", 100)}
        return keys, self.store.get_many(keys), read


def _if_it_commits(rule: Callable[[Any, _Committer], None]) -> Callable[..., None]:
    @wraps(rule)
    def run(self: object, opened_backends: Connection) -> None:
        if opened_backends.store.can_commit:
            rule(self, _Committer(opened_backends))

    del run.__wrapped__  # or pytest would look for the fixtures that `rule` names
    return run


class CommitRules(Rules):
    @_if_it_commits
    def test_commit_applies_every_part(self, it: _Committer) -> None:
        """commit puts, discards and appends, and all that it wrote has the version it returns."""
        store, large = it.store, noise(1_100_000, 1)
        store.put_many({"keys/b": b"b", "keys/c": b"c", "keys/e": b"e"}, None)
        puts = [Put("keys/d", b""), Put(KEY, b"1", None), Put("keys/b", large)]
        first = it.commit(puts, ["keys/missing", "keys/c"], Append(LOG, [b"", large], None))
        for put, item in zip(puts, store.get_many([put.key for put in puts]), strict=True):
            assert _same(item, Item(put.data, first)), put.key
        it.check_log([b"", large], first)
        second = it.commit([Put(KEY, b"2", first)], ["keys/b"], Append(LOG, [b"3"], first))
        it.check_log([b"", large, b"3"], second)
        assert store.get_many([KEY, "keys/d"]) == [Item(b"2", second), Item(b"", first)]
        third = it.commit([], [], Append(LOG, [b"4"], second))
        others = [store.commit([Put(KEY, b"3", second)], []), store.commit([], ["keys/d"])]
        it.check_log([b"", large, b"3", b"4"], third)
        assert contents(store, "keys/") == {KEY: b"3", "keys/e": b"e"}
        assert len({first, second, third, *others, store.commit([], [])}) == 6

    @_if_it_commits
    def test_commit_is_all_or_nothing(self, it: _Committer) -> None:
        """If any condition of a commit does not hold, it raises ConflictError and does nothing."""
        keys = [KEY, "keys/m", "keys/p", "keys/q", "keys/z"]
        old = it.commit([Put(key, b"0") for key in keys], [], Append(LOG, [b"0"], None))
        now = it.commit([Put(key, b"1") for key in keys], [], Append(LOG, [b"1"], old))
        held = it.store.put("keys/m", b"1", ANY)
        sound = [Put("keys/m", b"2", held), Put("keys/n", b"2", None), Put("keys/p", b"2")]
        before, stale = it.everything(), [None, old, "", "*"]
        wrong = [Put(key, b"2", version) for key in (KEY, "keys/z") for version in stale]
        for put in [*wrong, Put("keys/missing", b"2", now), Put("keys/missing", b"2", "")]:
            for puts in ([put, *sound], [*sound, put]):
                with pytest.raises(ConflictError):
                    it.commit(puts, ["keys/q"], Append(LOG, [b"2"], now))
        for key, version in [*((LOG, v) for v in stale), ("states/b", now)] if it.logs else []:
            with pytest.raises(ConflictError):
                it.commit(sound, ["keys/q"], Append(key, [b"2"], version))
        assert it.everything() == before

    @_if_it_commits
    def test_commit_has_one_winner(self, it: _Committer) -> None:
        """Of several commits that expect the same version at once, only one leaves anything."""
        version, written = None, []
        for turn in range(8):
            entries, old = [f"index/{turn}{n}" for n in range(4)], it.store.scan("index/", "", 10)
            # Every other turn, only the log has a condition.
            put = Put(KEY, b"x", ANY if it.logs and turn % 2 else version)
            commits = [
                ([Put(e, b""), put], old, Append(LOG, [e.encode()], version)) for e in entries
            ]
            results = at_once(*(partial(unless_conflict, it.commit, *each) for each in commits))
            winners = {entry: won for entry, won in zip(entries, results, strict=True) if won}
            assert len(winners) == 1
            assert it.store.scan("index/", "", 10) == list(winners)
            ((entry, version),) = winners.items()
            written.append(entry.encode())
            it.check_log(written, version)

    @_if_it_commits
    def test_commit_is_seen_whole(self, it: _Committer) -> None:
        """A reader who has seen one part of a commit then sees all the others."""
        done = threading.Event()

        def write() -> None:
            version = None
            try:
                for count in range(1, 31):
                    puts = [Put(key, bytes(count)) for key in (KEY, "keys/b")]
                    version = it.commit(puts, [], Append(LOG, [b""], version))
            finally:
                done.set()

        def count(key: str) -> int:
            if key == LOG and it.logs:
                return found.length if (found := it.logs.read(LOG, 0, 0)) else 0
            return len(item.data) if (item := it.store.get(key)) else 0

        def read() -> None:
            counts: list[int] = []
            while not done.is_set():
                counts += map(count, [KEY, "keys/b", LOG if it.logs else KEY])
            assert _same(counts, sorted(counts))

        at_once(write, read)

    @_if_it_commits
    def test_commit_counts_once(self, it: _Committer) -> None:
        """A commit whose reply is lost succeeds once, and a copy that arrives late does nothing."""
        version = it.commit([Put(KEY, b"1", None)], [], Append(LOG, [b"1"], None))
        with losing_reply(0):
            version = it.commit([Put(KEY, b"2", version)], [], Append(LOG, [b"2"], version))
        assert it.store.get(KEY) == Item(b"2", version)
        it.check_log([b"1", b"2"], version)

        def write(name: str, _: None) -> None:
            append = Append(f"states/{name}", [b"old"], None)
            it.commit([Put(f"keys/{name}", b"old")], [KEY], append)

        def overtake(name: str) -> None:
            it.store.commit([Put(KEY, b"new")], [f"keys/{name}"])
            if it.logs:
                it.logs.delete(f"states/{name}", ANY)

        check_each_request(lambda _: None, write, overtake, lambda _: it.everything())
