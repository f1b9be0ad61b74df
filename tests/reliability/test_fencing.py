"""A lock's old holder stores nothing: stopped at each request, frozen, killed, or off in time."""

import os
import signal
from contextlib import suppress
from functools import partial
from itertools import count, product
from unittest.mock import patch

import pytest

import statekeep
from statekeep import BackendError, ConflictError, LockedError
from statekeep._storage.pending_writes import LIFETIME
from statekeep._storage.thread_records import ThreadRecords, digest
from support.catalog import assert_catalog_is_true, catalog_keys
from support.children import FORK, child, in_children
from support.runs import clock_ahead, elsewhere, take_over
from support.scale import scaled
from support.stepping import Stepper


def fill(keep, text):
    keep.checkpointer.save_state("t", text, checkpoint_id=text)
    keep.conversation("t").add_messages([text, f"{text} too"], ids=[text, None])


def shown(keep):
    saver = keep.checkpointer
    saved = saver.load_checkpoints("t", [each.id for each in saver.history("t")])
    return [(each.state, each.attachments) for each in saved], list(keep.conversation("t"))


WRITES = {
    "save": lambda keep: keep.checkpointer.save_state("t", "late"),
    "attach": lambda keep: keep.checkpointer.attach("t", "old", {"late": 1}),
    "add": lambda keep: keep.conversation("t").add_messages(["late"]),
    "pop": lambda keep: keep.conversation("t").pop(),
    "replace": lambda keep: keep.conversation("t").update_from_state(
        keep.conversation("source").serialize()
    ),
    "clear": lambda keep: keep.conversation("t").clear(),
    "clear state": lambda keep: keep.checkpointer.clear_state("t"),
    "delete checkpoint": lambda keep: keep.checkpointer.delete_checkpoints("t", ["old"]),
    "fork": lambda keep: keep.checkpointer.fork("source", "t"),
    "delete": lambda keep: keep.checkpointer.delete_thread("t"),
}
RIVALS = {
    "reads": lambda keep: take_over(keep, "t", shown),
    "writes": lambda keep: take_over(keep, "t", lambda keep: fill(keep, "new") or shown(keep)),
    "erases": lambda keep: elsewhere(keep.erase_thread, "t") or shown(keep),
}


@pytest.fixture(params=["with transactions", "a plain store"])
def rig(request, monkeypatch):
    return Stepper(monkeypatch, is_plain=request.param == "a plain store")


def start(rig, known):
    """The old holder's Keep and another. `known` says what the first has seen of the thread."""
    rig.new_store()
    keep, other = statekeep.open(rig.uri), statekeep.open(rig.uri)
    keep.conversation("source").add_messages(["late"])
    keep.checkpointer.save_state("source", "late")
    if known != "empty":
        fill(keep if known == "warm" else other, "old")
    rig.now += 5_000_000
    return keep, other


def interrupted(rig, write, known, rival, at):
    """What the rival left, and what is there in the end. None if the write has fewer requests."""
    keep, other = start(rig, known)
    number, left = count(), []

    def step(name, send):
        if next(number) == at:
            left.append(RIVALS[rival](other))
        return send()

    with keep.lock("t"), rig.stepping(step), suppress(ConflictError):
        WRITES[write](keep)
    assert_catalog_is_true(other)
    return (left[0], shown(other)) if left else None


@pytest.mark.parametrize("rival", RIVALS)
def test_nothing_changes_after_a_takeover_at_any_request(rig, rival):
    stops = 0
    for write, known in product(WRITES, ["empty", "warm", "cold"]):
        for at in count():
            if not (outcome := interrupted(rig, write, known, rival, at)):
                break
            stops += 1
            assert outcome[0] == outcome[1], (write, known, at)
    assert stops > 100


@pytest.mark.parametrize("write", ["save", "add"])
def test_a_first_write_that_is_on_its_way_never_lands_even_for_a_moment(rig, write, tmp_path):
    keep, other = start(rig, "empty")
    seen = []

    def step(name, send):
        is_write = name in ("append", "put") and is_marked(other)
        if not seen and (is_write or (name == "commit" and not rig.is_plain)):
            take_over(other)
            try:
                return send()
            finally:
                seen.append(shown(other))
        return send()

    with keep.lock("t"), rig.stepping(step), pytest.raises(LockedError):
        WRITES[write](keep)
    assert seen == [([], [])]
    # What the takeover put in its way is an empty thread to every reader and writer.
    assert (other.verify(), other.conversation("t").version()) == ([], None)
    other.export_file(tmp_path / "backup")
    with statekeep.open("memory://") as copy:
        assert copy.import_file(tmp_path / "backup").conflicts == []
        assert other.copy_to(copy).conflicts == []
    other.conversation("t").add_messages(["new"], if_version=None)
    other.checkpointer.save_state("t", "new", if_latest=None)
    assert shown(keep) == ([("new", {})], ["new"])


def is_marked(keep):
    return bool(ThreadRecords(keep._namespace).get(digest("t")).pending)


@pytest.mark.parametrize("fault", ["killed", "reply lost"])
@pytest.mark.parametrize("known", ["empty", "warm"])
def test_a_holder_that_fails_at_any_request_leaves_a_lock_that_frees_itself(rig, fault, known):
    for at in count():
        keep, other = start(rig, known)
        number, hit = count(), []

        def step(name, send, at=at, number=number, hit=hit):
            if (now := next(number)) == at or (fault == "killed" and now > at):
                hit.append(name)
                if fault == "killed":
                    raise BackendError("Killed.", outcome_unknown=True)
                with suppress(ConflictError):
                    send()
                raise BackendError("No reply.", retryable=True, outcome_unknown=True)
            return send()

        with rig.stepping(step), suppress(BackendError), keep.lock("t"):
            keep.conversation("t").add_messages(["once"])
        if not hit:
            break
        assert_catalog_is_true(other)
        rig.now += 30_000_000
        with other.lock("t"):
            assert list(other.conversation("t")).count("once") <= 1
        rig.now += LIFETIME
        other.sweep()
        assert other.verify() == []
        assert len(catalog_keys(rig.uri)) == 2 * len(other.checkpointer.list_threads())
    assert at >= 4


def test_runs_in_many_processes_take_turns(shared_uri):
    turns = scaled(4, 50)

    def work(_, start):
        with statekeep.open(shared_uri) as keep:
            start()
            for _ in range(turns):
                with keep.lock("t", wait=120):
                    keep.checkpointer.save_state("t", (keep.checkpointer.load_state("t") or 0) + 1)

    statekeep.open(shared_uri).close()
    in_children(3, work)
    with statekeep.open(shared_uri) as keep:
        assert keep.checkpointer.load_state("t") == 3 * turns


def freeze_before_next_write(keep):
    """The worst moment: every check has passed, and the request is about to be sent."""
    logs, store = keep._engine.logs, keep._engine.store

    def freeze(backend, name, *arguments):
        del logs.append, store.commit
        os.kill(os.getpid(), signal.SIGSTOP)
        return getattr(backend, name)(*arguments)

    logs.append, store.commit = partial(freeze, logs, "append"), partial(freeze, store, "commit")


def hold_and_freeze(uri, skew, is_empty):
    with clock_ahead(skew), statekeep.open(uri) as keep:
        if not is_empty:
            fill(keep, "old")
        # So that it cannot be frozen within a renewal, which holds a local store's own lock.
        with patch("statekeep._api.lock._RENEWALS_PER_TTL", 0.001), keep.lock("t", ttl=0.2):
            freeze_before_next_write(keep)
            for name in ("add", "save", "clear"):
                with pytest.raises(LockedError):
                    WRITES[name](keep)
    return True


@pytest.mark.parametrize(("skew", "is_empty"), [(0, False), (3600, True)])
def test_a_frozen_holder_is_fenced(shared_uri, skew, is_empty):
    with child(hold_and_freeze, shared_uri, skew, is_empty) as old:
        os.waitid(os.P_PID, old.process.pid, os.WSTOPPED)
        with statekeep.open(shared_uri) as keep, keep.lock("t", wait=60):
            left = shown(keep)
            os.kill(old.process.pid, signal.SIGCONT)
            assert old.result()
            assert shown(keep) == left
            fill(keep, "new")


def hold_and_write(uri, skew, holding):
    with clock_ahead(skew), statekeep.open(uri) as keep, keep.lock("t", ttl=0.2):
        for number in count():
            keep.conversation("t").add_messages([number])
            holding.send(None)


@pytest.mark.parametrize("skew", [0, -3600, 3600])
def test_a_killed_holders_lock_frees_itself_whatever_its_clock(sqlite_uri, skew):
    written, holding = FORK.Pipe(duplex=False)
    with child(hold_and_write, sqlite_uri, skew, holding):
        assert written.poll(60)
    with statekeep.open(sqlite_uri) as keep, keep.lock("t", wait=60):
        said = list(keep.conversation("t"))
        assert said == list(range(max(1, len(said))))
        assert keep.verify() == []
