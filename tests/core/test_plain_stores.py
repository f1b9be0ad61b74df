"""What the core does for a store that only moves bytes: retries, settling, parts and scans."""

import signal
import threading
import time
import uuid
from collections import Counter
from contextlib import closing, suppress
from itertools import count, product
from types import SimpleNamespace

import pytest

import statekeep
import statekeep.testing
import statekeep_memory
from statekeep import BackendError, ConflictError, CorruptDataError
from statekeep.backend import ANY, Limits, StoreBackend, connect
from statekeep.testing._rules.samples import noise
from statekeep_memory._backend import MemoryStore
from support.formats import as_format_1
from support.samples import texts

LARGE = noise(50_000)


class Killed(BaseException):
    pass


class Plain(StoreBackend):
    """It refuses all that it does not declare. `around` makes each write."""

    limits = Limits(max_value_bytes=20_000, max_batch=7, head_bytes=6000)
    logs = None

    def __init__(self):
        self.rows, self.written, self.around = MemoryStore(), 0, lambda send: send()

    def get(self, key):
        return self.rows.get(key)

    def get_many(self, keys):
        assert 0 < len(keys) <= 7
        return super().get_many(keys)

    def put(self, key, data, if_version):
        assert len(data) <= 20_000
        self.written += len(data)
        return self.around(lambda: self.rows.put(key, data, if_version))

    def delete(self, key, if_version):
        return self.around(lambda: self.rows.delete(key, if_version))

    def scan(self, prefix, after, limit):
        assert "/" in prefix
        return self.rows.scan(prefix, after, limit)

    def spaces(self):
        return {key.partition("/")[0] for key in self.keys()}

    def keys(self, prefix=""):
        return self.rows.scan(prefix, "", 10**6)

    def at(self, number, fault):
        """Have `fault` make the nth write from now. The list says whether it came to that."""
        writes, struck = count(), []

        def around(send):
            if next(writes) != number:
                return send()
            struck.append(True)
            return fault(send)

        self.around = around
        return struck


@pytest.fixture
def plain():
    return Plain()


@pytest.fixture
def uri(plain, monkeypatch):
    monkeypatch.setitem(statekeep_memory._named, name := uuid.uuid4().hex, plain)
    return f"memory://{name}"


@pytest.fixture
def keep(uri):
    with statekeep.open(uri) as keep:
        yield keep


@pytest.fixture
def store(uri):
    with closing(connect(uri)) as connection:
        yield connection.store


class TestWithinTightLimits(statekeep.testing.Conformance):
    pass


def throttled(send):
    raise BackendError("Slow down.", retryable=True)


def reply_lost(send):
    send()
    raise BackendError("No reply.", retryable=True, outcome_unknown=True)


def request_lost(send):
    raise BackendError("No reply.", retryable=True, outcome_unknown=True)


def sent_twice(send):
    send()
    return send()


def killed(send):
    raise Killed


@pytest.mark.parametrize("fault", [throttled, reply_lost, sent_twice])
@pytest.mark.parametrize("value", [b"small", LARGE], ids=["small", "large"])
def test_a_fault_at_any_write_is_never_noticed(plain, keep, fault, value):
    for number in count():
        struck, name = plain.at(number, fault), str(number)
        for _ in range(2):
            keep.store.modify(name, lambda old: [*old, value], default=[])
            keep.conversation(name).add_messages([value])
        assert keep.store.get(name) == keep.conversation(name).list_messages() == [value] * 2
        if not struck:
            break
    assert number > 3


WRITES = {
    "set": lambda keep, name, value: keep.store.set(name, value),
    "modify": lambda keep, name, value: keep.store.modify(name, lambda _: value, default=None),
    "append": lambda keep, name, value: keep.conversation(name).add_messages([value]),
    "save": lambda keep, name, value: keep.checkpointer.save_state(name, value),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("value", [b"small", LARGE], ids=["small", "large"])
def test_a_call_does_not_keep_waiting_for_a_store_that_is_down(
    plain, uri, monkeypatch, write, value
):
    """With no patience, each failed request stands for one whole wait for a server."""
    monkeypatch.setattr("statekeep._storage.journal._RESEND_SECONDS", 0)
    plain.limits = Limits(max_value_bytes=20_000, max_batch=1, patience=0)
    waits, get = [], plain.get

    def fail(send):
        waits.append(True)
        plain.around = fail
        request_lost(send)

    plain.get = lambda key: fail(None) if waits else get(key)
    with statekeep.open(uri) as keep:
        for number in count():
            waits.clear()
            struck = plain.at(number, fail)
            with suppress(BackendError):
                for _ in range(2):
                    before = len(waits)
                    write(keep, str(number), value)
                    assert len(waits) - before <= 3
            assert len(waits) - before <= 3
            if not struck:
                break
    assert number > 1


@pytest.mark.parametrize("fault", [reply_lost, sent_twice])
@pytest.mark.parametrize("rivals", [1, 7])
def test_a_write_that_others_have_built_on_counts_once(plain, uri, keep, fault, rivals):
    def overtaken(send):
        def send_and_yield():
            version = send()
            for _ in range(rivals):
                other.store.modify("n", lambda n: n + 1)
            return version

        return fault(send_and_yield)

    with statekeep.open(uri) as other:
        keep.store.set("n", 0)
        plain.at(0, overtaken)
        keep.store.modify("n", lambda n: n + 1)
    assert keep.store.get("n") == 1 + rivals


def test_a_rivals_equal_bytes_are_not_taken_for_ones_own(plain, store):
    version = store.put("keys/a", b"0", None)

    def beaten(send):
        store.put("keys/a", b"1", version)
        request_lost(send)

    plain.at(0, beaten)
    with pytest.raises(ConflictError):
        store.put("keys/a", b"1", version)


def test_what_cannot_be_settled_says_so(plain, store):
    version = store.put("keys/a", b"0", None)
    for fault, write in (
        (request_lost, lambda: store.put("keys/new", b"", None)),
        (reply_lost, lambda: store.delete("keys/a", version)),
    ):
        plain.at(0, fault)
        with pytest.raises(BackendError, match="outcome of the write is unknown"):
            write()


def test_a_value_without_write_ids_reads_as_it_is_and_gets_one_when_written(plain, uri):
    with closing(connect(as_format_1(uri))) as connection:
        version = plain.put("keys/a", b"as it is", None)
        assert connection.store.get("keys/a") == (b"as it is", version)
        connection.store.put("keys/a", b"new", version)
    assert plain.get("keys/a").data.startswith(b"\xf5stamps")


@pytest.mark.parametrize("old", [None, b"small", LARGE[::-1]], ids=["new", "small", "large"])
def test_a_crash_at_any_write_leaves_one_value_and_after_a_sweep_no_more(plain, store, old):
    for number in count():
        if old:
            store.put("keys/a", old, None)
        struck = plain.at(number, killed)
        with suppress(Killed):
            store.put("keys/a", LARGE, ANY)
        plain.at(-1, killed)
        store.sweep()
        data = (item := store.get("keys/a")) and item.data
        assert data in (old, LARGE)
        assert len(plain.keys("parts/")) == (3 if data and len(data) > 9 else 0)
        assert store.scan("keys/", "", 9) == (["keys/a"] if data else [])
        store.delete("keys/a", ANY)
        assert plain.keys() == ["meta/format"]
        if not struck:
            break


def test_an_erase_removes_the_parts_of_a_crashed_write(plain, keep):
    for number in count():
        struck = plain.at(number, killed)
        with suppress(Killed):
            keep.namespace("ann").store.set("k", LARGE)
        plain.at(-1, killed)
        keep.namespace("ann").erase()
        assert plain.keys("parts/") == []
        if not struck:
            break


@pytest.mark.parametrize("old", [None, b"small"])
def test_a_sweep_at_any_point_spoils_no_write(plain, store, old):
    for number in count():
        version = old and store.put("keys/a", old, None)
        struck = plain.at(number, lambda send: (store.sweep(), send())[1])
        # A sweep ends a write under way by giving its key a new version.
        store.put("keys/a", LARGE, version and ANY)
        assert store.get("keys/a").data == LARGE
        store.delete("keys/a", ANY)
        assert plain.keys("parts/") == []
        if not struck:
            break


def thread_names(keep):
    saver = keep.checkpointer
    return saver.list_threads(), [each.thread_id for each in saver.recent_threads().threads]


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_killed_first_write_in_parts_is_in_no_listing(plain, keep, write):
    for number in count():
        user = keep.namespace(str(number))
        struck = plain.at(number, killed)
        with suppress(Killed):
            write(user, "name", LARGE)
        plain.at(-1, killed)
        is_thread = user.conversation("name").count() or user.checkpointer.history("name")
        assert thread_names(user) == (["name"] if is_thread else [],) * 2
        assert list(user.store.keys()) == (["name"] if user.store.get("name") else [])
        assert user.verify() == []
        if not struck:
            break
    assert number > 5


def test_a_page_is_full_though_it_passes_over_blanks(plain, store):
    for name in "bcd":
        plain.at(2, killed)
        with suppress(Killed):
            store.put(f"keys/{name}", LARGE, None)
    store.put_many({"keys/a": b"", "keys/e": b"", "keys/f": b""}, None)
    assert len(plain.keys("keys/")) == 6
    assert store.scan("keys/", "", 2) == store.scan("k", "", 2) == ["keys/a", "keys/e"]


class Held:
    """A fault that keeps a request back, for `deliver`."""

    def __call__(self, send):
        self.send = send
        request_lost(send)

    def deliver(self):
        with suppress(ConflictError):
            self.send()


def content(plain):
    """Every stored value but notes, which hold only a key."""
    return {key: plain.get(key) for key in plain.keys("") if not key.startswith("parts/z")}


LATE_WRITES = WRITES | {
    "set_many": lambda keep, name, value: keep.store.set_many({name: value, "b": value}),
    "delete": lambda keep, name, value: (keep.store.delete(name), keep.conversation(name).clear()),
}


@pytest.mark.parametrize("write", LATE_WRITES.values(), ids=LATE_WRITES)
@pytest.mark.parametrize("value", [b"small", LARGE], ids=["small", "large"])
@pytest.mark.parametrize("is_new", [True, False], ids=["new", "stored"])
@pytest.mark.parametrize("then", ["write", "erase"])
def test_a_late_copy_of_any_request_changes_nothing(plain, uri, keep, write, value, is_new, then):
    def write_all(user, value):
        for each in WRITES.values():
            each(user, "name", value)

    with statekeep.open(uri) as other:
        for number in count():
            user, same_user = keep.namespace(str(number)), other.namespace(str(number))
            if not is_new:
                write_all(user, value[::-1])
            struck = plain.at(number, held := Held())
            try:
                write(user, "name", value)
            except BackendError:
                assert struck
            plain.at(-1, killed)
            if not struck:
                break
            write_all(same_user, b"later")
            if then == "erase":
                same_user.erase()
            before = content(plain)
            held.deliver()
            assert content(plain) == before
            assert (str(number) in other.namespaces()) == (then == "write")


def test_a_create_that_was_cut_off_by_an_outage_revives_nothing(plain, uri):
    plain.limits = Limits(max_value_bytes=20_000, patience=0)
    with closing(connect(uri)) as connection:
        store = connection.store
        plain.at(0, held := Held())
        with pytest.raises(BackendError, match="No reply"):
            store.put("keys/a", b"old", ANY)
        store.put("keys/a", b"new", ANY)
        store.delete("keys/a", ANY)
        held.deliver()
        assert (store.get("keys/a"), store.scan("keys/", "", 9)) == (None, [])


def test_a_guarded_key_can_be_made_again_and_is_swept_once_its_hour_is_over(
    plain, store, monkeypatch
):
    plain.at(0, held := Held())
    store.put("keys/a", b"old", ANY)
    for make in (store.put, lambda key, data, _: store.put_many({key: data}, None)):
        assert (store.delete("keys/a", ANY), store.delete("keys/a", ANY)) == (True, False)
        make("keys/a", b"again", None)
        assert store.get("keys/a").data == b"again"
    store.delete("keys/a", ANY)
    store.sweep()
    held.deliver()
    assert store.get("keys/a") is store.peek_many(["keys/a"], 1)[0] is None
    later = SimpleNamespace(time_ns=lambda: time.time_ns() + 2 * 3600 * 10**9)
    monkeypatch.setattr("statekeep_core._plain.blanks.time", later)
    store.sweep()
    assert plain.keys() == ["meta/format"]


def test_the_requests_of_a_write_without_a_condition(plain, uri, store, monkeypatch):
    def requests(call, *arguments):
        made.clear()
        call(*arguments)
        return dict(made)

    def counted(name, method):
        return lambda *arguments: (made.update([name]), method(*arguments))[1]

    made = Counter()
    for name in ("get", "put", "delete", "scan"):
        monkeypatch.setattr(plain, name, counted(name, getattr(plain, name)))
    with closing(connect(uri)) as other:
        assert requests(store.put, "keys/a", b"", ANY) == {"get": 1, "put": 1}
        assert requests(store.put, "keys/a", b"", ANY) == {"put": 1}
        assert requests(other.store.put, "keys/a", b"", ANY) == {"get": 1, "put": 1}
        assert requests(store.put, "keys/a", b"", ANY) == {"get": 1, "put": 2}
        version = store.get("keys/a").version
        assert requests(store.delete, "keys/a", version) == {"scan": 1, "delete": 1}


def test_a_missing_part_is_damage_that_a_repair_removes(plain, keep):
    keep.store.set("k", LARGE)
    plain.delete(plain.keys("parts/")[1], ANY)
    with pytest.raises(CorruptDataError, match="parts is missing"):
        keep.store.get("k")
    assert len(keep.verify(repair=True)) == 1
    assert keep.verify() == []


def test_an_append_writes_about_a_head_however_long_the_log(plain, keep):
    said, chat = texts(650), keep.conversation("t")
    messages = [next(said) for _ in range(3000)]
    for message in messages[:2500]:
        chat.add_messages([message])
    plain.written = 0
    for message in messages[2500:]:
        chat.add_messages([message])
    assert plain.written / 500 < 8000
    # Unmerged, there would be 400.
    assert len(plain.keys("segments/")) < 150
    assert chat.list_messages() == messages


def test_an_interrupt_waits_for_a_shielded_write_so_that_none_lands_late(plain, keep):
    def interrupted(send):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        time.sleep(0.05)
        return send()

    plain.needs_shielding = True
    keep.store.set("k", "old")
    plain.at(0, interrupted)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            keep.store.set("k", "new")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert keep.store.get("k") == "new"


def test_a_write_that_is_swept_and_then_killed_leaves_no_content(plain, store):
    def swept(send):
        plain.at(-1, killed)
        store.sweep()
        plain.at(later, killed)
        return send()

    for number, later in product(range(13), repeat=2):  # noqa: B007
        plain.at(number, swept)
        with suppress(Killed):
            store.put("keys/a", LARGE, ANY)
        plain.at(-1, killed)
        store.delete("keys/a", ANY)
        store.sweep()
        assert max(len(plain.get(key).data) for key in plain.keys("")) < 1000
