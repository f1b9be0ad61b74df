"""A store of format 1 is left alone by readers, and is upgraded by whoever first needs that."""

import itertools
import os
import signal

import pytest

from support.children import FORK, in_children
from support.format_archives import restore, unpacked
from support.format_contents import check_keys, check_messages, check_states, open_keep, state
from support.scale import scaled

STORES = ["file", "sqlite", "encrypted", "s3", "postgres", "valkey"]
THREADS = ["long", "t", "types"]
WAYS = {
    "write": lambda keep: keep.store.set("plain", "plain"),
    "listing": lambda keep: keep.checkpointer.recent_threads(raw=True),
    "upgrade": lambda keep: keep.upgrade(),
}


class OldStore:
    def __init__(self, name, request, archive="format-1.tar.xz"):
        self.name, self.request = name, request
        self.uri, self.options = restore(archive, name, request)

    def open(self):
        return open_keep(self.uri, create=False, **self.options)

    def stored_bytes(self):
        get = self.request.getfixturevalue
        if self.name == "s3":
            server, bucket = get("moto"), self.uri.split("/")[2]
            listed = server.client.list_objects_v2(Bucket=bucket)["Contents"]
            return {each["Key"]: each["ETag"] for each in listed}
        if self.name == "valkey":
            return {key: get("valkey").client.dump(key) for key in get("valkey").keys(self.uri)}
        if self.name == "postgres":
            server, schema = get("postgres"), self.uri.partition("schema=")[2]
            dump = server.run("pg_dump", f"--schema={schema}", "--data-only", server.uri)
            # The line that restricts psql has a random key.
            return [line for line in dump.splitlines() if "restrict " not in line]
        files = (file for file in get("tmp_path").rglob("*") if file.is_file())
        return {file: data for file in files if (data := file.read_bytes())}


@pytest.fixture(params=STORES)
def old(request):
    return OldStore(request.param, request)


def listed(keep):
    return sorted(thread.thread_id for thread in keep.checkpointer.recent_threads(raw=True).threads)


def check_all(keep):
    check_keys(keep)
    check_states(keep.checkpointer)
    check_messages(keep)


def check_upgraded(old):
    with old.open() as keep:
        assert keep._engine.marker.format == 2
        assert listed(keep) == THREADS
        assert not keep._engine.marker.is_upgrading
        check_all(keep)
        assert keep.verify() == []


def test_reading_changes_no_byte(old):
    before = old.stored_bytes()
    with old.open() as keep:
        check_all(keep)
        assert keep.verify() == []
        assert keep.usage().keys
        assert list(keep.dump())
        assert keep.view("t").count() == 3
    assert old.stored_bytes() == before
    with old.open() as keep:
        WAYS["write"](keep)
    assert old.stored_bytes() != before


@pytest.mark.parametrize("way", WAYS)
def test_each_way_upgrades_it(old, way):
    with old.open() as keep:
        WAYS[way](keep)
    check_upgraded(old)


def test_expiring_idle_threads_finds_the_old_ones(request):
    with OldStore("sqlite", request).open() as keep:
        assert keep.expire_threads(0.001, dry_run=True).threads == len(THREADS)


def upgrade_and_die(old, writes):
    """Be killed just after this many of the backend's writes."""
    keep, done = old.open(), itertools.count(1)
    backend = keep._engine.marker._store
    while hasattr(backend, "inner"):
        backend = backend.inner

    def dying(method):
        def write(*arguments, **options):
            result = method(*arguments, **options)
            if next(done) == writes:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return write

    for name in ("put", "commit", "delete", "upgrade"):
        setattr(type(backend), name, dying(getattr(type(backend), name)))
    keep.upgrade()


# The emulator of S3 is too slow for so many processes.
@pytest.mark.parametrize("old", scaled([n for n in STORES if n != "s3"], STORES), indirect=True)
def test_an_upgrade_can_be_killed_and_repeated(old):
    for writes in itertools.count(1):
        (worker := FORK.Process(target=upgrade_and_die, args=(old, writes))).start()
        worker.join()
        if worker.exitcode == 0:
            break
        assert worker.exitcode == -signal.SIGKILL
        with old.open() as keep:
            check_keys(keep)
            assert keep.checkpointer.list_threads() == THREADS
            assert keep.checkpointer.load_state("t") == state(139)
    assert writes > 2
    check_upgraded(old)


def test_eight_workers_upgrade_it_at_once(old):
    def work(number, start):
        with old.open() as keep:
            start()
            list(WAYS.values())[number % len(WAYS)](keep)
            keep.conversation(f"new {number}").add_messages([number])
            return {*THREADS, f"new {number}"} - {*listed(keep)}

    assert in_children(8, work) == [set()] * 8
    with old.open() as keep:
        assert listed(keep) == sorted([*THREADS, *(f"new {number}" for number in range(8))])
        for number in range(8):
            assert keep.conversation(f"new {number}").list_messages() == [number]
            keep.checkpointer.delete_thread(f"new {number}")
    check_upgraded(old)


@pytest.mark.parametrize("name", ["file", "sqlite", "encrypted-sqlite", "postgres", "valkey"])
def test_a_store_of_format_2_needs_no_upgrade(request, name):
    store = OldStore(name, request, "format-2.tar.xz")
    before = store.stored_bytes()
    with store.open() as keep:
        assert keep.upgrade() == 0
        assert listed(keep) == THREADS
    assert store.stored_bytes() == before


@pytest.mark.parametrize("way", ["listing", "upgrade"])
@pytest.mark.parametrize(
    ("archive", "folder"),
    [
        ("langgraph", "."),
        ("classes", "."),
        *(("adapters", name) for name in ("threads", "send", "Conversations", "GraphThreads")),
    ],
)
def test_the_other_stores_keep_every_record(tmp_path, archive, folder, way):
    def records():
        return sorted((each.kind, each.namespace, each.name, each.data) for each in keep.dump())

    with open_keep(unpacked(f"format-1-{archive}", tmp_path) / folder, create=False) as keep:
        before = records()
        WAYS[way](keep)
        assert records() == before != []
        assert listed(keep) == keep.checkpointer.list_threads()
        assert keep.verify() == []
