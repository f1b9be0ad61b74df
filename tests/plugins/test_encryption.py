import base64
import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

import statekeep
from statekeep import ConfigError, CorruptDataError, NotFoundError
from statekeep.backend import Append, Put, connect
from support.backends import require_plugin
from support.docs import run_page
from support.samples import texts
from support.secrets import everything_in

require_plugin("encryption")

from statekeep_encryption import _keyring, generate_key, rotate  # noqa: E402
from statekeep_encryption._layer import EncryptedStore  # noqa: E402

OLD, NEW, WRONG = (base64.urlsafe_b64encode(bytes([n]) * 32).decode() for n in (1, 2, 251))


@pytest.fixture(autouse=True)
def _no_wait_for_writers(monkeypatch):
    monkeypatch.setattr(_keyring, "TRUSTED_SECONDS", 0)


@pytest.fixture
def uri(sqlite_uri):
    return f"encrypted+{sqlite_uri}?sync=false"


@pytest.fixture
def sql(tmp_path):
    """Work on the rows beneath the layer."""

    def run(statement, *parameters):
        with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as outsider:
            return outsider.execute(statement, parameters).fetchall()

    return run


def rows(sql):
    return [sql(f"SELECT * FROM statekeep_{table}") for table in ("items", "logs", "records")]


def fill(keep):
    for scope in (keep, keep.namespace("tenant")):
        scope.store.set_many({"a": "PRIVATE a", "b": "PRIVATE b"}, ttl=3600)
        scope.checkpointer.put_thread(statekeep.ThreadInfo(thread_id="t", name="PRIVATE"))
        for step in range(3):
            scope.checkpointer.save_state("t", ["PRIVATE", step], metadata={"PRIVATE": step})
            for thread in "tu":
                scope.conversation(thread).add_messages(["PRIVATE"], ids=[f"PRIVATE {step}"])


def filled(uri, keys=OLD):
    with statekeep.open(uri, keys=keys) as keep:
        fill(keep)
        return list(keep.dump())


def contents(uri, keys):
    with statekeep.open(uri, keys=keys) as keep:
        return list(keep.dump())


@pytest.mark.parametrize("backend", ["file", "sqlite"])
def test_no_content_is_on_disk(request, tmp_path, backend):
    def on_disk():
        return b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())

    filled("encrypted+" + request.getfixturevalue(f"{backend}_uri"))
    assert b"PRIVATE" not in on_disk()
    with statekeep.open(tmp_path / "plain") as keep:
        fill(keep)
    assert b"PRIVATE" in on_disk()


def test_equal_values_look_different(uri, sql):
    with statekeep.open(uri, keys=OLD) as keep:
        seen = set()
        for _ in range(5):
            keep.store["k"] = "same"
            seen.update(sql("SELECT data FROM statekeep_items WHERE key LIKE 'keys/%'"))
    assert len(seen) == 5


def test_deltas_and_compression_still_apply(uri, sql):
    state = {"image": os.urandom(200_000), "text": "again " * 100_000}
    with statekeep.open(uri, keys=OLD) as keep:
        for step in range(50):
            keep.checkpointer.save_state("t", state | {"step": step})
    assert sql("SELECT sum(length(data)) FROM statekeep_records")[0][0] < 220_000


@pytest.mark.parametrize(
    "keys",
    [
        f" {WRONG} , {OLD},\n",
        [WRONG, OLD],
        (OLD,),
        OLD.rstrip("="),
        OLD.encode(),
        base64.urlsafe_b64decode(OLD),
    ],
)
def test_the_ways_to_give_keys(uri, monkeypatch, keys):
    monkeypatch.setenv("STATEKEEP_KEYS", OLD)
    before = filled(uri, keys=None)
    monkeypatch.setenv("STATEKEEP_KEYS", WRONG)
    assert contents(uri, keys) == before


@pytest.mark.parametrize(
    ("query", "keys", "words"),
    [
        ("", None, "for encrypted: .*needs a key"),
        ("", [], "needs a key"),
        ("", "", "needs a key"),
        ("", OLD[:30], "key 1 of keys= is not 32 bytes"),
        ("", [OLD, OLD + "A"], "key 2 of keys= is not 32 bytes"),
        ("", "é" + OLD[1:], "not 32 bytes"),
        ("", OLD[:32], "not 32 bytes"),
        ("", {OLD, NEW}, "list of keys"),
        (f"&keys={OLD}", None, "do not go in a URI"),
        (f"&keys={OLD}", OLD, "do not go in a URI"),
        (f"&key={OLD}", OLD, "Unknown option"),
    ],
)
def test_bad_keys_are_refused_unshown_and_create_nothing(uri, tmp_path, query, keys, words):
    with pytest.raises(ConfigError, match=words) as caught:
        statekeep.open(uri + query, keys=keys)
    assert OLD[1:30] not in everything_in(caught.value)
    assert not list(tmp_path.iterdir())


def test_to_dict_holds_no_key(uri):
    with statekeep.open(uri, keys=(key := generate_key())) as keep:
        keep.store["k"] = 1
        config = keep.to_dict()
        assert key not in f"{config} {keep!r}"
    with statekeep.Keep.recreate(config, keys=key) as again:
        assert again.store["k"] == 1


@pytest.mark.parametrize("create", [True, False])
def test_a_wrong_key_or_a_missing_layer_changes_nothing(uri, sqlite_uri, sql, create):
    filled(uri)
    before = rows(sql)
    for attempt in (statekeep.open, rotate):
        with pytest.raises(ConfigError, match="keys are wrong") as caught:
            attempt(uri, keys=WRONG, create=create)
        assert WRONG not in everything_in(caught.value)
        with pytest.raises(ConfigError, match=r"with encrypted\+"):
            attempt(sqlite_uri, create=create)
    assert rows(sql) == before


def test_a_plain_store_is_not_opened_as_encrypted(uri, sqlite_uri, sql):
    with statekeep.open(sqlite_uri) as keep:
        fill(keep)
    before = rows(sql)
    with pytest.raises(ConfigError, match="without any layer"):
        statekeep.open(uri, keys=OLD)
    with pytest.raises(ConfigError, match=r"encrypted\+"):
        rotate(sqlite_uri)
    assert rows(sql) == before


def test_data_under_a_missing_key_is_neither_read_nor_changed(uri, sql):
    filled(uri)
    with statekeep.open(uri, keys=[NEW, OLD]) as keep:
        keep.store["new"] = 1
    before = rows(sql)
    with statekeep.open(uri, keys=NEW) as keep:
        assert keep.store["new"] == 1
        for attempt in (
            lambda: keep.store.get("a"),
            lambda: keep.store.delete("a"),
            lambda: keep.conversation("t").pop(),
            lambda: keep.conversation("t").add_messages(["more"]),
            lambda: keep.checkpointer.prune("t", keep_last=1),
            keep.sweep,
            keep.verify,
            lambda: rotate(uri, keys=NEW),
        ):
            with pytest.raises(ConfigError, match="was not given"):
                attempt()
    assert rows(sql) == before


def test_of_two_keys_that_race_for_a_new_store_one_wins(uri):
    start = threading.Barrier(8)

    def opens(key):
        start.wait()
        try:
            statekeep.open(uri, keys=key).close()
        except ConfigError:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(opens, [OLD, NEW] * 4)) in ([True, False] * 4, [False, True] * 4)


def test_a_swapped_or_changed_value_is_damage(uri, sql, tmp_path):
    filled(uri)
    with statekeep.open(f"sqlite:///{tmp_path}/plain.db") as keep:
        fill(keep)
    with closing(statekeep.backend.connect(f"sqlite:///{tmp_path}/plain.db")) as connection:
        plain = connection.store.get("keys/61").data
    stored = dict(sql("SELECT key, data FROM statekeep_items"))
    own = stored["keys/61"]
    (tenants,) = (v for k, v in stored.items() if k.endswith("/61") and k != "keys/61")
    flipped = [own[:at] + bytes([own[at] ^ 1]) + own[at + 1 :] for at in range(len(own))]
    cut = [own[:at] for at in range(len(own))]
    with statekeep.open(uri, keys=OLD) as keep:
        for data in (plain, stored["keys/62"], tenants, *flipped, *cut):
            sql("UPDATE statekeep_items SET data = ? WHERE key = 'keys/61'", data)
            with pytest.raises(CorruptDataError, match="'a'"):
                keep.store.get("a")


@pytest.mark.parametrize(("thread", "position"), [("t", 0), ("u", 1)])
def test_a_record_from_another_position_or_thread_is_damage(uri, sql, thread, position):
    def record(thread, position):
        key = f"messages/{thread.encode().hex()}"
        return sql("SELECT id << 32 FROM statekeep_logs WHERE key = ?", key)[0][0] + position

    filled(uri)
    swap = "SELECT data FROM statekeep_records WHERE id = ?"
    source, target = record(thread, position), record("t", 1)
    sql(f"UPDATE statekeep_records SET data = ({swap}) WHERE id = ?", source, target)
    with statekeep.open(uri, keys=OLD) as keep, pytest.raises(CorruptDataError, match="'t'"):
        keep.conversation("t").list_messages()


def test_the_layer_itself_binds_data_to_its_name(uri):
    with closing(statekeep.backend.connect(uri, keys=OLD)) as connection:
        store, logs = connection.store, connection.checkpointer
        store.put("space/a", b"data", None)
        sealed = store.inner.get("space/a").data
        store.inner.put("space/b", sealed, None)
        logs.inner.append("space/a", [sealed], None)
        for read in (lambda: store.get("space/b"), lambda: logs.read("space/a", 0, None)):
            with pytest.raises(CorruptDataError, match="authentication"):
                read()
        assert store.remains("space/b").data == logs.remains("space/a").data == sealed


def test_a_damaged_list_of_keys_is_not_taken_for_a_wrong_key(uri, sql):
    filled(uri)
    ((data,),) = sql("SELECT data FROM statekeep_items WHERE key = 'meta/encryption'")
    for damaged in (b"", b"[]", data[:15] + bytes([data[15] ^ 1]) + data[16:]):
        sql("UPDATE statekeep_items SET data = ? WHERE key = 'meta/encryption'", damaged)
        with pytest.raises(CorruptDataError, match="meta/encryption"):
            statekeep.open(uri, keys=OLD)


@pytest.mark.parametrize("backend", ["memory", "file", "sqlite", "minio", "postgres", "redis"])
def test_rotation_on_every_backend(request, backend):
    uri = "encrypted+" + request.getfixturevalue(f"{backend}_uri")
    with statekeep.open(uri, keys=OLD) as keep:
        fill(keep)
        # Enough that a log built on the Store contract has segments.
        for _, text in zip(range(12), texts(60_000), strict=False):
            keep.conversation("long").add_messages([text])
        before = list(keep.dump())
    assert rotate(uri, keys=[NEW, OLD]) >= 14
    assert rotate(uri, keys=[NEW, OLD]) == 0
    assert contents(uri, NEW) == before
    with pytest.raises(ConfigError, match="retired"):
        statekeep.open(uri, keys=OLD)
    with statekeep.open(uri, keys=NEW) as keep:
        keep.erase(everything=True)
    with closing(statekeep.backend.connect(uri, keys=NEW)) as connection:
        assert {key.partition("/")[0] for key in connection.store.scan("", "", 9)} == {"meta"}


def test_an_interrupted_rotation_resumes(uri, monkeypatch):
    before, put, done = filled(uri), EncryptedStore.put, []

    def put_two(*arguments):
        if len(done) == 2:
            raise KeyboardInterrupt
        done.append(put(*arguments))

    with monkeypatch.context() as patch:
        patch.setattr(EncryptedStore, "put", put_two)
        with pytest.raises(KeyboardInterrupt):
            rotate(uri, keys=[NEW, OLD])
    assert contents(uri, [NEW, OLD]) == before
    # Of seven items and logs, and ten cards and entries, two are done.
    assert rotate(uri, keys=[NEW, OLD]) == 15
    assert contents(uri, NEW) == before


@pytest.mark.parametrize("backend", ["sqlite", "minio"])
def test_rotation_loses_no_write_made_meanwhile(request, backend):
    uri = "encrypted+" + request.getfixturevalue(f"{backend}_uri")
    filled(uri)
    done = threading.Event()

    def write():
        steps = 0
        while not done.is_set():
            keep.conversation("t").add_messages([steps])
            keep.store.modify("a", lambda text: text + "!")
            steps += 1
        return steps

    with statekeep.open(uri, keys=[NEW, OLD]) as keep, ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            rotate(uri, keys=[NEW, OLD])
        finally:
            done.set()
        steps = writer.result()
    with statekeep.open(uri, keys=NEW) as keep:
        assert keep.conversation("t").list_messages() == ["PRIVATE"] * 3 + list(range(steps))
        assert keep.store["a"] == "PRIVATE a" + "!" * steps


def test_rotation_goes_past_damage_and_keeps_the_old_key(uri, sql):
    filled(uri)
    sql("UPDATE statekeep_items SET data = x'00' WHERE key = 'keys/61'")
    with pytest.raises(CorruptDataError, match="1 damaged"):
        rotate(uri, keys=[NEW, OLD])
    with statekeep.open(uri, keys=OLD) as keep:
        keep.store.delete("a")
    assert rotate(uri, keys=[NEW, OLD]) == 0


def test_a_writer_that_missed_a_rotation_writes_nothing_under_the_old_key(uri, tmp_path):
    with statekeep.open(uri, keys=OLD) as stale, statekeep.open(uri, keys=[OLD, NEW]) as ready:
        rotate(uri, keys=[NEW, OLD])
        with pytest.raises(ConfigError, match="retired by a rotation, so nothing was written"):
            stale.store["refused"] = 1
        ready.store["late"] = 1
        ready.export_file(tmp_path / "backup")
    with statekeep.open(uri, keys=[OLD, NEW]) as restarted:
        restarted.store["later"] = 2
    with statekeep.open(uri, keys=NEW) as keep:
        assert dict(keep.store.items()) == {"late": 1, "later": 2}
    assert statekeep.check_file(tmp_path / "backup", keys=NEW) == 1


def test_a_rotation_outwaits_writers_before_it_reads_the_store(uri, monkeypatch):
    monkeypatch.setattr(_keyring, "TRUSTED_SECONDS", 3600)
    with statekeep.open(uri, keys=OLD) as stale:

        def write_while_it_waits(seconds):
            stale.store["waited"] = seconds

        clock = SimpleNamespace(monotonic=lambda: 0, sleep=write_while_it_waits)
        monkeypatch.setattr(_keyring, "time", clock)
        rotate(uri, keys=[NEW, OLD])
    with statekeep.open(uri, keys=NEW) as keep:
        assert keep.store["waited"] > 3600


def delay_past_a_rotation(backend, method, uri, monkeypatch):
    """Hold the next write, which is encrypted already, until a whole rotation has passed."""
    write = getattr(backend.inner, method)

    def slow_write(*arguments):
        monkeypatch.setattr(backend.inner, method, write)
        rotate(uri, keys=[NEW, OLD])
        return write(*arguments)

    monkeypatch.setattr(backend.inner, method, slow_write)


@pytest.mark.parametrize("method", ["put", "put_many", "commit", "append", "rewrite"])
def test_a_write_that_outlasts_a_rotation_needs_no_old_key(uri, monkeypatch, method):
    with statekeep.open(uri, keys=[OLD, NEW]) as slow:
        connection = slow._engine.connection
        backend = connection.checkpointer if method in ("append", "rewrite") else connection.store
        delay_past_a_rotation(backend, method, uri, monkeypatch)
        slow.store["one"] = 1
        slow.store.set_many({"two": 2, "three": 3})
        for step in range(3):
            slow.checkpointer.save_state("t", step)
        slow.prune(keep_last=1)
    with statekeep.open(uri, keys=NEW) as keep:
        assert keep.verify() == []
        assert (len(keep.store), keep.checkpointer.load_state("t")) == (3, 2)


def test_a_commit_that_outlasts_a_rotation_renews_its_log_too(uri, monkeypatch):
    with closing(connect(uri, keys=[OLD, NEW])) as slow:
        delay_past_a_rotation(slow.store, "commit", uri, monkeypatch)
        slow.store.commit([Put("space/a", b"value")], [], Append("space/b", [b"record"], None))
        assert b"record" not in slow.checkpointer.inner.read("space/b", 0, 1).records[0]
    with closing(connect(uri, keys=NEW)) as later:
        assert later.store.get("space/a").data == b"value"
        assert later.checkpointer.read("space/b", 0, None).records == [b"record"]


def test_such_a_write_is_not_acknowledged_without_the_new_key(uri, monkeypatch):
    with statekeep.open(uri, keys=OLD) as slow:
        delay_past_a_rotation(slow._engine.connection.store, "put", uri, monkeypatch)
        with pytest.raises(ConfigError, match="rotate again before you drop"):
            slow.store["k"] = 1
    assert rotate(uri, keys=[NEW, OLD]) == 1


@pytest.mark.parametrize("text", ["\ufeff{} , {}\r\n", '"{},{}"', "{}\n{}\n"])
def test_keys_are_read_as_files_hold_them(uri, monkeypatch, text):
    statekeep.open(uri, keys=OLD).close()
    monkeypatch.setenv("STATEKEEP_KEYS", text.format(NEW, OLD))
    with statekeep.open(uri) as keep:
        keep.store["k"] = 1
    with statekeep.open(uri, keys=NEW) as keep:
        assert keep.store["k"] == 1


def test_a_store_can_be_rotated_back(uri):
    before = filled(uri)
    assert rotate(uri, keys=[NEW, OLD]) == rotate(uri, keys=[OLD, NEW]) > 0
    assert contents(uri, OLD) == before


def test_rotation_creates_no_store(uri, tmp_path):
    with pytest.raises(NotFoundError):
        rotate(uri, keys=OLD)
    assert not list(tmp_path.iterdir())


def test_the_docs_run(tmp_path):
    assert "Ada" in run_page("docs/encryption.md", tmp_path)
