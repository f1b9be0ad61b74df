"""The thread catalog, with calls stopped and interleaved at each request to the backend."""

import random
import threading
from contextlib import nullcontext, suppress
from functools import cache
from itertools import count, product

import pytest

import statekeep
from statekeep import BackendError, ConfigError, ConflictError
from statekeep._storage.pending_writes import LIFETIME
from statekeep.adapter import get_status, reporting, set_status
from statekeep.backend import ANY, connect
from support.catalog import assert_catalog_is_true, assert_index_is_true, catalog_keys, wide_keys
from support.formats import as_format_1
from support.scale import scaled
from support.stepping import Stepper

OWNERS = ["ada", "bob"]
READS = ["get", "get_many", "scan", "read"]
ADDS = ["put", "commit", "append", "rewrite"]


def fill(keep, parts):
    if "state" in parts:
        with nullcontext() if "format 1" in parts else reporting("finished"):
            keep.checkpointer.save_state("t", "old", checkpoint_id="old")
    if "messages" in parts:
        keep.conversation("t").add_messages(["old"], ids=["old"])
    if "info" in parts:
        owner = None if "format 1" in parts else "ada"
        keep.checkpointer.update_thread("t", name="Old", owner=owner)


@cache
def backup():
    with statekeep.open("memory://") as source:
        fill(source, STARTS["whole"])
        return list(source.dump())


def index(keep):
    keep.checkpointer.recent_threads(recursive=True)


def save(keep):
    with reporting("waiting"):
        keep.checkpointer.save_state("t", "new", checkpoint_id="new")


STARTS = {
    "nothing": [],
    "messages": ["messages"],
    "info": ["info"],
    "whole": ["state", "messages", "info"],
    "damaged": ["messages", "damage"],
    "format 1": ["messages", "info", "format 1"],
}
CALLS = {
    "append": lambda keep: keep.conversation("t").add_messages(["new"], ids=["new"]),
    "save": save,
    "give": lambda keep: keep.checkpointer.update_thread("t", owner="bob"),
    "rename": lambda keep: keep.checkpointer.update_thread("t", name="New"),
    "delete": lambda keep: keep.checkpointer.delete_thread("t"),
    "clear": lambda keep: keep.conversation("t").clear(),
    "pop": lambda keep: keep.conversation("t").pop(),
    "erase thread": lambda keep: keep.erase_thread("t"),
    "erase": lambda keep: keep.erase(everything=True),
    "expire": lambda keep: keep.expire_threads(50),
    "copy": lambda keep: keep.restore(backup(), overwrite=True),
    "sweep": lambda keep: keep.sweep(),
}
SPECIAL = {"repair": lambda keep: keep.verify(repair=True), "upgrade": lambda keep: keep.upgrade()}
CASES = [
    *product(CALLS, ["nothing", "messages", "info", "whole"]),
    ("repair", "damaged"),
    ("delete", "damaged"),
    ("upgrade", "format 1"),
]


class Killed(BaseException):
    pass


class Rig(Stepper):
    def start(self, start):
        """A new store, whose thread has been idle for 100 seconds."""
        store, parts = self.new_store(), STARTS[start]
        self.observer = statekeep.open(self.uri)
        fill(self.observer, parts)
        if "format 1" in parts:
            self.observer = statekeep.open(as_format_1(self.uri))
        else:
            index(self.observer)
        if "damage" in parts and self.is_plain:
            store.put("messages/74", b"junk", ANY)
        elif "damage" in parts:
            store.logs.rewrite("messages/74", [b"junk"], store.logs.read("messages/74", 0, 0)[2])
        self.now += 100_000_000

    def run(self, call, step=None):
        with statekeep.open(self.uri) as keep, self.stepping(step):
            return (CALLS | SPECIAL)[call](keep)

    def check(self):
        marker = self.observer._engine.marker
        marker.refresh()
        if not marker.is_upgrading:
            assert_catalog_is_true(self.observer, OWNERS)
            assert_index_is_true(self.observer, OWNERS)

    def assert_sweep_leaves_no_trace(self):
        self.now += LIFETIME
        self.observer.sweep()
        self.check()
        assert self.observer.verify() == []
        threads = self.observer.checkpointer.recent_threads().threads
        keys = sum(2 + bool(each.owner) + bool(each.status) for each in threads)
        assert len(catalog_keys(self.uri)) == keys

    def contents(self):
        saver = self.observer.checkpointer
        return (
            [checkpoint.id for checkpoint in saver.history("t")][::-1],
            self.observer.conversation("t").list_messages(),
            (info := saver.get_thread("t")) and (info.name, info.owner),
        )


@pytest.fixture(params=["with transactions", "a plain store"])
def rig(request, monkeypatch):
    return Rig(monkeypatch, is_plain=request.param == "a plain store")


def requests_of(rig, call, start):
    names = []
    rig.start(start)
    rig.run(call, lambda name, send: (names.append(name), send())[1])
    return names


def failing(fault, at):
    number = count()

    def step(name, send):
        now = next(number)
        if fault == "killed" and now >= at:
            raise Killed
        if fault == "refused" and now == at:
            raise BackendError("Refused.")
        if fault == "reply lost" and now == at:
            with suppress(ConflictError):
                send()
            raise BackendError("No reply.", retryable=True, outcome_unknown=True)
        return send()

    return step


# How many of the stops the short run makes.
SHARES = {"killed": 1, "refused": 0.1, "reply lost": 0.25}


@pytest.mark.parametrize("fault", SHARES)
def test_a_call_stopped_at_any_request_hides_and_revives_nothing(rig, fault):
    """A kill just after a request is one just before the next."""
    choose, stops = random.Random(0), 0
    for call, start in CASES:
        names = requests_of(rig, call, start)
        finished = rig.contents()
        for at, name in enumerate(names):
            # Kills between two reads leave the same, and a read has no outcome to lose.
            if name in READS and fault != "refused":
                continue
            if choose.random() > scaled(SHARES[fault], 1):
                continue
            print(call, start, at, name)
            rig.start(start)
            with suppress(Killed, BackendError):
                rig.run(call, failing(fault, at))
            rig.check()
            rig.run(call)
            rig.check()
            assert rig.contents() == finished
            rig.assert_sweep_leaves_no_trace()
            stops += 1
    print(f"{stops} stops")


@pytest.mark.parametrize("call", ["delete", "clear", "erase thread", "erase", "expire", "sweep"])
@pytest.mark.parametrize("start", ["messages", "whole"])
def test_a_store_that_fills_up_at_any_request_still_deletes(rig, call, start):
    names = requests_of(rig, call, start)
    finished = rig.contents()
    for room in range(sum(name in ADDS for name in names) + 1):
        adds = count()

        def step(name, send, adds=adds, room=room):
            if name in ADDS and next(adds) >= room:
                raise BackendError("No space left.")
            return send()

        rig.start(start)
        # An erase says so if it has removed the data, but cannot store that runs must be refused.
        with suppress(BackendError) if call == "erase" else nullcontext():
            rig.run(call, step)
        rig.check()
        assert rig.contents() == finished


def interleave(rig, calls, schedule, *, check_each_write):
    """Run calls on threads, one request at a time. `schedule` gives whose request is next.

    What the catalog shows after each write is what a kill of all the calls would leave.
    """
    turns = [threading.Semaphore(0) for _ in calls]
    waiting, running, errors = threading.Semaphore(0), set(range(len(calls))), []

    def work(number):
        def step(name, send):
            waiting.release()
            turns[number].acquire()
            try:
                return send()
            finally:
                if check_each_write and name not in READS:
                    rig.check()

        try:
            with suppress(ConfigError):  # before the upgrade
                rig.run(calls[number], step)
        except BaseException as error:
            errors.append(error)
        running.discard(number)
        waiting.release()

    for number in range(len(calls)):
        threading.Thread(target=work, args=(number,), daemon=True).start()
        waiting.acquire()
    while running:
        wanted = next(schedule, 0)
        turns[wanted if wanted in running else min(running)].release()
        waiting.acquire()
    if errors:
        raise errors[0]


def assert_outcome(rig, calls, start):
    states, messages, info = rig.contents()
    removers = {"delete", "clear", "pop", "erase thread", "erase", "copy", "repair"} & set(calls)
    if not removers:
        assert ("new" in states, "new" in messages) == ("save" in calls, "append" in calls)
    if {"delete", "erase thread", "erase"} & removers and "copy" not in calls:
        assert "old" not in states + messages
    if "expire" in calls and start == "whole" and not removers:
        assert ("old" in states) == ("old" in messages)
        assert info or "old" not in states


@pytest.mark.timeout(scaled(300, 3600))
def test_two_calls_interleaved_at_any_request_hide_and_revive_nothing(rig):
    """The second call starts at a request of the first. It runs to its end, or they alternate."""
    choose, runs = random.Random(0), []
    for first, start in CASES:
        extra = {"damaged": ["repair"], "format 1": ["upgrade"]}.get(start, [])
        others = [*CALLS, *extra] if start != "damaged" else ["delete", "clear", "sweep", "repair"]
        length = len(requests_of(rig, first, start))
        runs += product([first], others, [start], range(length), [False, True])
        if first == "upgrade":
            runs += product(CALLS, [first], [start], range(8), [False, True])
    for first, second, start, at, alternate in choose.sample(runs, scaled(120, 1500)):
        print(first, second, start, at, alternate)
        calls = [first, second]
        if start == "format 1" and {"copy", "give"} & set(calls):
            continue  # these need the upgrade to have ended
        rest = choose.choices([0, 1], k=300) if alternate else [1] * 300
        # An erase takes a writer's mark away, and a write that began in format 1 made none.
        is_marked = start != "format 1" and not {"erase", "erase thread"} & set(calls)
        rig.start(start)
        interleave(rig, calls, iter([0] * at + rest), check_each_write=is_marked)
        rig.check()
        if start != "damaged":
            assert_outcome(rig, calls, start)
            rig.assert_sweep_leaves_no_trace()


def expire_with(rig, write, at, killed_after):
    """Expire, with a write before one request. Say whether the thread was whole until then."""
    number, before, seen = count(), rig.contents(), []

    def step(_, send):
        if (now := next(number)) == at:
            seen.append(rig.contents())
            rig.run(write)
        if now >= at + killed_after:
            raise Killed
        return send()

    with suppress(Killed):
        rig.run("expire", step)
    return seen == [before]


@pytest.mark.parametrize("killed_after", [0, 1, 2, 1000])
def test_a_write_during_an_expiry_finds_the_thread_whole_or_gone(rig, killed_after):
    for start, write in product(["messages", "info", "whole"], ["append", "save"]):
        outcomes, spared = [], set()
        for first in (start, "nothing"):
            rig.start(first)
            rig.run(write)
            outcomes.append(rig.contents())
        for at in range(len(requests_of(rig, "expire", start))):
            rig.start(start)
            spared.add(was_whole := expire_with(rig, write, at, killed_after))
            assert rig.contents() == outcomes[not was_whole], (start, write, at)
            rig.check()
        assert spared == {True, False}


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_lock_that_is_taken_during_an_expiry_sees_the_thread_whole_or_gone(rig, is_killed):
    whole, gone, outcomes = (["old"], ["old"], ("Old", "ada")), ([], [], None), set()
    for at in range(len(requests_of(rig, "expire", "whole"))):
        rig.start("whole")
        lock, seen, number = rig.observer.lock("t"), [], count()

        def step(_, send, at=at, lock=lock, seen=seen, number=number):
            if (now := next(number)) == at:
                lock.__enter__()
                seen.append(rig.contents())
                CALLS["append"](rig.observer)
            if is_killed and now >= at:
                raise Killed
            return send()

        with suppress(Killed):
            rig.run("expire", step)
        assert seen in ([whole], [gone]), at
        CALLS["save"](rig.observer)  # so it still has the lock
        lock.__exit__(None, None, None)
        states, messages, info = seen[0]
        assert rig.contents() == ([*states, "new"], [*messages, "new"], info), at
        rig.check()
        outcomes.add(info)
    assert len(outcomes) == 2


@pytest.mark.parametrize("start", ["info", "whole"])
def test_a_thread_that_is_pinned_during_an_expiry_stays_unless_it_had_begun_to_go(rig, start):
    def expire(step):
        with statekeep.open(rig.uri) as keep, rig.stepping(step):
            keep.expire_threads(50, where={"pinned": {"$ne": True}})

    outcomes = set()
    for at in range(len(requests_of(rig, "expire", start)) + 2):
        rig.start(start)
        number, before, seen = count(), rig.contents(), []

        def step(_, send, at=at, number=number, seen=seen):
            if next(number) == at:
                seen.append(rig.contents())
                rig.observer.checkpointer.update_thread("t", metadata={"pinned": True})
            return send()

        expire(step)
        assert rig.contents() == (before if seen == [before] else ([], [], (None, None))), at
        outcomes.add(seen == [before])
        rig.check()
    assert outcomes == {True, False}


def run_in(user):
    with user.lock("t", ttl=10**6):
        set_status(user, "t", "running")
        save(user)
        set_status(user, "t", "finished")


USERS_CALLS = {
    "new": lambda keep: save(keep.namespace("bob")),
    "save": lambda keep: save(keep.namespace("ada")),
    "give": lambda keep: CALLS["give"](keep.namespace("ada")),
    "delete": lambda keep: CALLS["delete"](keep.namespace("ada")),
    "run": lambda keep: run_in(keep.namespace("ada")),
    "erase": lambda keep: keep.namespace("ada").erase(),
    "index": index,
    "sweep": CALLS["sweep"],
}
SPECIAL |= {f"user {name}": call for name, call in USERS_CALLS.items()}


@pytest.fixture
def no_lease_waits(monkeypatch):
    """All the workers are one process, whose leases an erase ends at once."""
    monkeypatch.setattr("statekeep._storage.listings._WAIT_FACTOR", 0)


def start_with_a_user(rig, is_indexed):
    store = rig.new_store()
    rig.observer = statekeep.open(rig.uri)
    store.can_commit = False  # so that its records are not in the index, as an earlier release's
    fill(rig.observer.namespace("ada"), STARTS["whole"])
    store.can_commit = not rig.is_plain
    assert wide_keys(rig.uri) == []
    if is_indexed:
        index(rig.observer)
    rig.now += 100_000_000


def users_requests(rig, call, is_indexed):
    names = []
    start_with_a_user(rig, is_indexed)
    rig.run(call, lambda name, send: (names.append(name), send())[1])
    return names


def assert_erased_users_leave_no_trace(rig):
    assert_index_is_true(rig.observer, OWNERS)
    for name in OWNERS:
        rig.observer.namespace(name).erase()
    assert wide_keys(rig.uri) == []


@pytest.mark.parametrize("name", [name for name in USERS_CALLS if name != "sweep"])
@pytest.mark.usefixtures("no_lease_waits")
def test_a_kill_at_any_write_leaves_the_store_wide_index_true(rig, name):
    call, is_indexed = f"user {name}", name != "index"
    for at, request in enumerate(users_requests(rig, call, is_indexed)):
        if request not in READS:
            start_with_a_user(rig, is_indexed)
            with pytest.raises(Killed):
                rig.run(call, failing("killed", at))
            # With transactions, the status is stored with the state that it is about.
            if name == "save" and not rig.is_plain:
                ada = rig.observer.namespace("ada")
                is_saved = ada.checkpointer.load_state("t") == "new"
                assert get_status(ada, "t") == ("waiting" if is_saved else "finished")
            assert_erased_users_leave_no_trace(rig)


@pytest.mark.timeout(scaled(300, 3600))
@pytest.mark.usefixtures("no_lease_waits")
def test_the_store_wide_index_is_true_after_two_calls_interleaved_at_any_request(rig):
    choose, runs = random.Random(0), []
    for first, second in product(USERS_CALLS, repeat=2):
        pair = {first, second}
        if ("run" in pair and not pair <= {"run", "index", "sweep"}) or pair == {"run"}:
            continue  # the run would be refused
        calls, is_indexed = [f"user {first}", f"user {second}"], "index" not in pair
        length = len(users_requests(rig, calls[0], is_indexed))
        runs += product([calls], [is_indexed], range(length), [False, True])
    # A new thread is the one write that a builder may not see, so try each of its requests.
    racing = [run for run in runs if run[0] == ["user new", "user index"] and not run[3]]
    for calls, is_indexed, at, alternate in racing + choose.sample(runs, scaled(40, 1000)):
        print(calls, at, alternate)
        start_with_a_user(rig, is_indexed)
        rest = choose.choices([0, 1], k=300) if alternate else [1] * 300
        interleave(rig, calls, iter([0] * at + rest), check_each_write=False)
        assert_erased_users_leave_no_trace(rig)


def test_an_erase_leaves_no_card_of_a_writer_that_died(monkeypatch):
    rig = Rig(monkeypatch, is_plain=True)  # with transactions, a writer leaves all or nothing
    for call in ("erase thread", "erase"):
        names = requests_of(rig, "give", "nothing")
        rig.start("nothing")
        with pytest.raises(Killed):
            rig.run("give", failing("killed", len(names) - 2))
        assert catalog_keys(rig.uri)
        rig.run(call)
        assert catalog_keys(rig.uri) == []


def test_a_card_that_is_damaged_gets_its_owner_back_from_the_next_write(rig):
    for call in ("append", "save"):
        rig.start("info" if call == "save" else "whole")
        store = connect(rig.uri).store
        store.put(*store.scan("cards/", "", 1), b"junk", ANY)
        rig.run(call)
        rig.check()
