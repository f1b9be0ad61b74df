"""A network that loses, repeats and refuses requests, and a disk that is full or read-only."""

import errno
import os
import random
import resource
import signal
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import statekeep
from statekeep import BackendError
from statekeep.backend import Retry
from statekeep_memory._backend import MemoryLogs, MemoryStore
from support.children import in_child
from support.proxy import proxy_to
from support.s3 import answer, hang_up, recorded, skip_pauses
from support.scale import scaled

FAULTS = ["lost request", "lost reply", "late request", "replay", 409, 500, "500 after", 503]


class Network:
    """Spoils the requests for which `plan(method, path)` names a fault."""

    def __init__(self, moto):
        self.plan = lambda method, path: None
        #: Runs once, between a request's fault and the client hearing of it.
        self.meanwhile = []
        self.spoiled = Counter()
        self._late = []
        self._released = threading.Event()
        moto.intercept = self._serve

    def spoil_puts(self, *faults, containing=""):
        """Give the next PUTs these faults, in turn."""
        left = list(faults)
        self.plan = lambda method, path: (
            left.pop(0) if left and method == "PUT" and containing in path else None
        )

    def deliver_late_requests(self):
        while self._late:
            self._late.pop()()

    def close(self):
        self._released.set()

    def _serve(self, app, environ, start_response):
        fault = self.plan(environ["REQUEST_METHOD"], environ["PATH_INFO"])
        if fault is None:
            return app(environ, start_response)
        self.spoiled[fault] += 1
        deliver = recorded(app, environ)
        if fault in ("late request", "replay", "timeout"):
            self._late.append(deliver)
        if fault == "replay":
            return app(environ, start_response)
        if fault in ("lost reply", "500 after", "timeout after"):
            deliver()
        while self.meanwhile:
            self.meanwhile.pop()()
        if fault in ("timeout", "timeout after"):
            self._released.wait()
        if fault in (409, 500, "500 after", 503):
            status = 500 if fault == "500 after" else fault
            codes = {409: "ConditionalRequestConflict", 500: "InternalError", 503: "SlowDown"}
            return answer(start_response, status, codes[status])
        return hang_up(environ)


@pytest.fixture
def network(moto, monkeypatch):
    skip_pauses(monkeypatch)
    network = Network(moto)
    yield network
    network.close()


@pytest.fixture
def keep(s3_uri):
    with statekeep.open(s3_uri) as keep:
        yield keep


@pytest.fixture
def rival(s3_uri):
    with statekeep.open(s3_uri) as keep:
        yield keep


def large(seed):
    """Enough to need a segment of its own."""
    return random.Random(seed).randbytes(150_000)


# Each is a write of the number n, and a way to list the numbers that were written.
WRITES = {
    "append": (
        lambda keep, n: keep.conversation("small").add_messages([n]),
        lambda keep: keep.conversation("small").list_messages(),
    ),
    "large append": (
        lambda keep, n: keep.conversation("large").add_messages([(n, large(n))]),
        lambda keep: [n for n, _ in keep.conversation("large")],
    ),
    "save": (
        lambda keep, n: keep.checkpointer.save_state("t", [n], metadata={"n": n}),
        lambda keep: [each.metadata["n"] for each in keep.checkpointer.history("t")][::-1],
    ),
    "modify": (
        lambda keep, n: keep.store.modify("k", lambda old: [*old, n], default=[]),
        lambda keep: keep.store.get("k", []),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_one_fault_goes_unnoticed_and_the_write_counts_once(keep, network, fault):
    for write, written in WRITES.values():
        for n, faults in enumerate([(fault,), (fault,), (None, fault)]):
            network.spoil_puts(*faults)
            write(keep, n)
        network.deliver_late_requests()
        assert written(keep) == [0, 1, 2]
    assert network.spoiled[fault] >= 2 * len(WRITES)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_late_request_neither_undoes_nor_revives(keep, network, fault):
    store, conversation = keep.store, keep.conversation("t")
    steps = [
        (lambda: bool(store.set("deleted", 1)), lambda: store.delete("deleted")),
        (lambda: bool(store.set("set again", 1)), lambda: store.set("set again", 2)),
        (lambda: store.delete("set again"), lambda: store.set("set again", 3)),
        (lambda: conversation.add_messages(["cleared"]), conversation.clear),
        (lambda: conversation.add_messages(["a"]), lambda: conversation.add_messages(["b"])),
        (lambda: conversation.pop() == "b", lambda: None),
        (lambda: conversation.pop() == "a", lambda: conversation.add_messages(["c"])),
    ]
    for spoiled, later in steps:
        network.spoil_puts(fault)
        assert spoiled()
        later()
        network.deliver_late_requests()
    assert dict(store.items()) == {"set again": 3}
    assert conversation.list_messages() == ["c"]


def test_a_late_segment_does_not_outlive_another_keeps_erase(keep, rival, network, moto, s3_uri):
    chat = keep.namespace("ann").conversation("t")
    chat.add_messages(["first"])
    network.spoil_puts("late request", containing="/segments/")
    chat.add_messages([large(0)])
    rival.namespace("ann").erase()
    before = moto.objects(s3_uri)
    network.deliver_late_requests()
    assert (moto.objects(s3_uri), network.spoiled["late request"]) == (before, 1)


def test_a_late_write_changes_nothing_on_postgresql(postgres):
    """The conformance kit cannot hold back libpq's requests."""
    with proxy_to(postgres.port, b"statekeep_write") as proxy:
        uri = postgres.new_uri()
        with statekeep.open(proxy.reroute(uri)) as keep, statekeep.open(uri) as other:
            store, chat = other.store, other.conversation("t")
            for write, later in [
                (lambda: keep.store.set("a", "old"), lambda: store.delete("a")),
                (lambda: keep.store.set_many({"b": "old"}), lambda: store.set("b", "new")),
                (lambda: keep.store.delete("b"), lambda: store.set("b", "again")),
                (lambda: keep.conversation("t").add_messages(["old"]), chat.clear),
            ]:
                deliver = proxy.delay_request()
                write()
                later()
                deliver()
            assert (dict(store.items()), chat.list_messages()) == ({"b": "again"}, [])
            assert other.checkpointer.recent_threads().threads == []


@pytest.mark.parametrize("fault", ["timeout", "timeout after"])
def test_a_write_that_times_out_counts_once(s3_uri, keep, network, fault):
    write, written = WRITES["append"]
    with statekeep.open(s3_uri, timeout=1) as impatient:
        write(impatient, 0)
        network.spoil_puts(fault)
        write(impatient, 1)
    network.deliver_late_requests()
    assert written(keep) == [0, 1]


@pytest.mark.parametrize("fault", ["lost reply", "lost request", "500 after", 503])
def test_a_single_writer_counts_each_write_once(s3_uri, network, fault):
    with statekeep.open(s3_uri, single_writer=True) as keep:
        for write, written in (WRITES["append"], WRITES["modify"]):
            for n in range(2):
                network.spoil_puts(fault, fault)
                write(keep, n)
            assert written(keep) == [0, 1]


@pytest.mark.parametrize("fault", ["lost reply", "lost request"])
def test_a_single_writer_lets_others_write_while_it_pauses(s3_uri, network, monkeypatch, fault):
    write, written = WRITES["modify"]
    with statekeep.open(s3_uri, single_writer=True) as keep, ThreadPoolExecutor(1) as other:
        write(keep, 0)
        others = [2]

        def pause(retry, error):
            other.submit(write, keep, others.pop()).result(timeout=60)

        monkeypatch.setattr(Retry, "after_failure", pause)
        network.spoil_puts(fault)
        write(keep, 1)
        assert written(keep) == ([0, 1, 2] if fault == "lost reply" else [0, 2, 1])


@pytest.mark.parametrize("kind", ["append", "modify"])
@pytest.mark.parametrize("fault", ["lost reply", "lost request"])
def test_a_write_counts_once_though_others_write_before_the_retry(
    keep, rival, network, kind, fault
):
    write, written = WRITES[kind]
    write(keep, 0)
    network.spoil_puts(fault)
    network.meanwhile.append(lambda: [write(rival, n) for n in (2, 3, 4)])
    write(keep, 1)
    assert written(keep) == ([0, 1, 2, 3, 4] if fault == "lost reply" else [0, 2, 3, 4, 1])


@pytest.mark.parametrize("fault", ["lost reply", "lost request"])
def test_past_what_an_object_remembers_a_log_still_knows_and_a_key_says_unknown(
    keep, rival, network, fault
):
    def overtake(kind):
        write, _ = WRITES[kind]
        write(keep, 0)
        network.spoil_puts(fault)
        network.meanwhile.append(lambda: [write(rival, 2) for _ in range(13)])
        write(keep, 1)

    overtake("append")
    assert WRITES["append"][1](keep).count(1) == 1
    with pytest.raises(BackendError, match="outcome of the write is unknown") as caught:
        overtake("modify")
    assert caught.value.outcome_unknown
    assert keep.store["k"].count(1) == (fault == "lost reply")


def test_segments_without_a_head_count_for_nothing_and_are_swept(keep, network, moto, s3_uri):
    write, written = WRITES["large append"]
    write(keep, 0)
    before = moto.objects(s3_uri)
    network.spoil_puts(*[409] * 99, containing="/messages/")
    with pytest.raises(BackendError, match="409") as caught:
        write(keep, 1)
    assert (caught.value.retryable, caught.value.outcome_unknown) == (True, False)
    assert moto.objects(s3_uri).keys() > before.keys()
    network.spoil_puts()
    keep.sweep()
    assert moto.objects(s3_uri) == before
    assert written(keep) == [0]


def test_a_sweep_between_a_segment_and_its_head_loses_nothing(keep, rival, network):
    write, written = WRITES["large append"]
    write(keep, 0)
    network.spoil_puts(409, containing="/messages/")
    network.meanwhile.append(rival.sweep)
    write(keep, 1)
    assert written(rival) == [0, 1]


def test_a_pop_returns_its_message_though_the_tidying_after_it_fails(keep, network):
    keep.conversation("t").add_messages([large(0)])
    network.plan = lambda method, path: 503 if method == "POST" else None
    assert keep.conversation("t").pop() == large(0)
    assert network.spoiled[503]


def test_a_failure_after_the_write_has_landed_does_not_say_that_nothing_was_written(
    keep, network, monkeypatch
):
    monkeypatch.setattr("statekeep._storage.listings.LEASE_SECONDS", 0)
    tenant, methods = keep.namespace("tenant"), []
    tenant.store.set("k", 1)

    def plan(method, path):
        methods.append(method)
        return 503 if "/namespaces/" in path and "PUT" in methods else None

    network.plan = plan
    with pytest.raises(BackendError) as caught:
        tenant.store.modify("k", lambda n: n + 1)
    assert caught.value.outcome_unknown
    assert tenant.store["k"] == 2


@pytest.mark.timeout(scaled(300, 1800))
def test_in_a_storm_each_write_counts_once_or_says_that_it_may_have(keep, rival, network):
    choose, weather = random.Random(0), random.Random(1)
    outcomes = {kind: {} for kind in WRITES}
    for n in range(scaled(60, 500)):
        # Now and then it is bad enough to outlast the retries.
        chance = choose.choice([0.2, 0.2, 0.9])
        network.plan = lambda *_, p=chance: weather.choice(FAULTS) if weather.random() < p else None
        kind = choose.choices(list(WRITES), [5, 1, 5, 5])[0]
        try:
            WRITES[kind][0](choose.choice([keep, rival]), n)
            outcomes[kind][n] = "acknowledged"
        except BackendError as error:
            outcomes[kind][n] = "unknown" if error.outcome_unknown else "refused"
        if choose.random() < 0.3:
            network.deliver_late_requests()
    network.plan = lambda *_: None
    network.deliver_late_requests()
    keep.sweep()

    for kind, outcome in outcomes.items():
        written = WRITES[kind][1](keep)
        assert len(set(written)) == len(written)
        certain = [n for n in written if outcome[n] != "unknown"]
        assert certain == [n for n in outcome if outcome[n] == "acknowledged"]
    assert keep.verify() == []
    totals = Counter(result for outcome in outcomes.values() for result in outcome.values())
    assert totals["acknowledged"] > totals.total() / 2
    print(f"{network.spoiled.total()} faults; {dict(totals)}")


class TestAnUnclearAppendToANativeLog:
    """As when a database's connection breaks: the core has to find out what happened."""

    @pytest.fixture
    def add(self, memory_uri, monkeypatch):
        keep, rival = statekeep.open(memory_uri), statekeep.open(memory_uri)
        self.conversation = rival.conversation("t")
        append, commit = MemoryLogs.append, MemoryStore.commit

        def add(message, *, lands, meanwhile=lambda: None):
            faults = ["one"]

            def unclear(write, *arguments):
                if not faults:
                    return write(*arguments)
                faults.pop()
                if lands:
                    write(*arguments)
                meanwhile()
                raise BackendError("The connection broke.", retryable=True, outcome_unknown=True)

            monkeypatch.setattr(MemoryLogs, "append", lambda *given: unclear(append, *given))
            monkeypatch.setattr(MemoryStore, "commit", lambda *given: unclear(commit, *given))
            keep.conversation("t").add_messages([message])

        return add

    @pytest.mark.parametrize("others", [[], ["other"]])
    @pytest.mark.parametrize("lands", [True, False])
    def test_counts_once(self, add, lands, others):
        self.conversation.add_messages(["first"])
        add("unclear", lands=lands, meanwhile=lambda: self.conversation.add_messages(others))
        add("next", lands=lands)
        middle = ["unclear", *others] if lands else [*others, "unclear"]
        assert self.conversation.list_messages() == ["first", *middle, "next"]

    @pytest.mark.parametrize("earlier", [[], ["first"]])
    def test_is_not_sent_again_if_it_may_have_been_cleared_since(self, add, earlier):
        self.conversation.add_messages(earlier)
        with pytest.raises(BackendError, match="unknown"):
            add("unclear", lands=True, meanwhile=self.conversation.clear)
        assert self.conversation.list_messages() == []


def fill(keep):
    keep.store.set("k", "old")
    keep.conversation("t").add_messages(["old"])
    for state in (large(1), large(2)):
        keep.checkpointer.save_state("t", state)


def assert_as_filled(keep):
    assert keep.store["k"] == "old"
    assert keep.conversation("t").list_messages() == ["old"]
    assert keep.checkpointer.load_state("t") == large(2)
    assert len(keep.checkpointer.history("t")) == 2
    assert keep.checkpointer.list_threads() == ["t"]
    assert keep.verify() == []


def assert_writes_fail(keep, reason):
    for write in (
        lambda: keep.store.set("k", large(3)),
        lambda: keep.conversation("t").add_messages(["small", large(3)]),
        lambda: keep.conversation("new").add_messages([large(3)]),
        lambda: keep.checkpointer.save_state("t", large(3)),
        lambda: keep.checkpointer.prune("t", keep_last=1),
    ):
        with pytest.raises(BackendError, match=os.strerror(reason)) as caught:
            write()
        assert not caught.value.outcome_unknown
        assert_as_filled(keep)


def test_a_disk_that_fills_in_the_middle_of_a_write_leaves_the_data_whole(tmp_path):
    def write_with_little_room(keep):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, unlimited[1]))
        assert_writes_fail(keep, errno.EFBIG)
        assert sizes() == before
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        keep.conversation("t").add_messages(["new"])

    def sizes():
        return {path: size for path in tmp_path.rglob("*.*") if (size := path.stat().st_size)}

    with statekeep.open(tmp_path) as keep:
        fill(keep)
        before = sizes()
        in_child(write_with_little_room, keep)
        assert keep.conversation("t").list_messages() == ["old", "new"]


def test_a_disk_that_is_found_full_only_on_syncing_never_doubles_a_write(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with statekeep.open(tmp_path) as keep:
        fill(keep)
        monkeypatch.setattr("statekeep_filesystem._folder.Folder.flush", full)
        with pytest.raises(BackendError, match="No space left") as caught:
            keep.store.set("k", "new")
        assert (caught.value.retryable, caught.value.outcome_unknown) == (True, False)
        assert_as_filled(keep)
        # The record can be read back, which does not show that it is on the disk.
        with pytest.raises(BackendError, match="No space left") as caught:
            keep.conversation("t").add_messages(["new"])
        assert caught.value.outcome_unknown
        assert keep.conversation("t").list_messages() == ["old", "new"]


def test_a_read_only_folder_can_be_read_and_refuses_writes():
    def use_without_privileges(folder):
        keep = statekeep.open(folder)
        if os.geteuid() == 0:
            os.setuid(65534)  # root ignores permissions
        assert_writes_fail(keep, errno.EACCES)
        with pytest.raises(BackendError, match=os.strerror(errno.EACCES)):
            keep.checkpointer.delete_thread("t")
        assert_as_filled(keep)

    # Not tmp_path, whose parents only their owner may enter.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with statekeep.open(folder) as keep:
            fill(keep)
        with next(folder.rglob("*.log")).open("ab") as log:
            log.write(b"torn")
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o555 if path.is_dir() else 0o444)
        in_child(use_without_privileges, folder)
