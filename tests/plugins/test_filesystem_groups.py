"""The groups of format 2: a scan reads little, and no key is ever out of a reader's sight."""

import os
import random
import shutil
import signal
import stat
import zlib
from contextlib import suppress
from itertools import count

import pytest

from statekeep.backend import ANY, ConflictError, connect, key_to_path
from statekeep_filesystem import _folder, _layout, _listing, _upgrade
from support.children import child, in_children
from support.formats import as_format_1
from support.interrupts import Interrupter
from support.scale import scaled


def store_at(folder, sync=False):
    return connect(folder, sync=sync).store


def everything(store, prefix="k/"):
    return store.scan(prefix, "", 10**9)


def groups(folder):
    return [path for path in folder.glob("*.groups/**") if path.is_dir()]


def noise(n):
    return random.Random(n).randbytes(16).hex()


def entry(owner, time):
    """A key of the thread catalog."""
    return f"k/{noise(-owner - 1)}{2**55 - time * 1_300_000:014x}{noise(time)}"


NAMES = {
    "long prefix": lambda n: "k/" + f"tenants/acme/users/profiles/{n:07}".encode().hex(),
    "random": lambda n: f"k/{noise(n)}",
    "catalog": lambda n: entry(n % 3, n),
    "very long": lambda n: f"k/{'ab' * 250}{noise(n) * 8}",
}


@pytest.fixture
def small(monkeypatch):
    """Folders that are full with four entries."""
    for module in (_layout, _upgrade):
        monkeypatch.setattr(module, "CAPACITY", 4)
    monkeypatch.setattr(_layout, "_ROOM", 2)
    monkeypatch.setattr(_layout, "_BRANCHES", 3)


@pytest.fixture
def listed(monkeypatch):
    """The path of each directory entry that is read."""
    seen, real = [], os.listdir

    def listdir(folder):
        seen.extend(f"{folder}/{name}" for name in real(folder))
        return real(folder)

    monkeypatch.setattr(os, "listdir", listdir)
    return seen


def scan_costs(store, keys, listed):
    """Entries read for ten keys with a prefix, for the first page, and for a page further on."""
    keys, costs = sorted(keys), []
    places = range(0, len(keys) - 70, len(keys) // 20)
    for arguments in (
        [(os.path.commonprefix(keys[at : at + 3]), "", 10) for at in places],  # noqa: RUF071
        [("k/", "", 60)],
        [("k/", keys[at], 60) for at in places],
    ):
        listed.clear()
        for prefix, after, limit in arguments:
            expected = [key for key in keys if key > after and key.startswith(prefix)]
            assert store.scan(prefix, after, limit) == expected[:limit]
        costs.append(len(listed) / len(arguments))
    return costs


def assert_flat(before, after):
    assert all(0 < new <= 2 * old for old, new in zip(before, after, strict=True)), (before, after)


@pytest.mark.parametrize("kind", ["long prefix", "random", "catalog"])
def test_ten_times_the_keys_cost_a_scan_at_most_twice_as_much(tmp_path, listed, kind):
    store, keys, costs = store_at(tmp_path), [], []
    for size in scaled((600, 6000), (10_000, 100_000)):
        more = [NAMES[kind](n) for n in range(len(keys), size)]
        store.put_many(dict.fromkeys(more, b""), None)
        keys += more
        costs.append(scan_costs(store, keys, listed))
    assert_flat(*costs)


def test_a_catalog_whose_entries_are_replaced_all_the_time_stays_small(tmp_path, listed):
    store, choose = store_at(tmp_path), random.Random(0)
    entries, costs = [entry(n % 2, n) for n in range(400)], []
    store.put_many(dict.fromkeys(entries, b""), None)
    for time in range(400, 2400):
        thread = choose.randrange(400)
        store.put(new := entry(thread % 2, time), b"", None)
        store.discard([entries[thread]])
        entries[thread] = new
        if time in (599, 2399):
            listed.clear()
            assert store.scan(entry(0, 0)[:34], "", 60) == sorted(entries[::2])[:60]
            costs.append([len(listed)])
    assert_flat(*costs)
    assert all(any(group.iterdir()) for group in groups(tmp_path))
    store.discard(entries)
    assert groups(tmp_path) == []


def test_a_scan_of_one_space_does_not_list_the_root(tmp_path, listed):
    store = store_at(tmp_path)
    store.put_many({f"k{n}/a": b"" for n in range(20)}, None)
    listed.clear()
    assert store.scan("k7/", "", 10) == ["k7/a"]
    assert set(listed) == {f"{tmp_path}/k7/a.value"}


@pytest.mark.usefixtures("small")
@pytest.mark.parametrize("seed", range(3))
def test_workers_that_take_turns_agree_with_a_dict(tmp_path, seed):
    choose, model = random.Random(seed), {}
    stores = [store_at(tmp_path / "store") for _ in range(3)]
    keys = [name(n) for name in NAMES.values() for n in range(15)]
    keys += [f"k/{'a' * n}" for n in (*range(1, 12), 199, 200, 201, 400, 401, 800)]
    for step in range(900):
        store, key = choose.choice(stores), choose.choice(keys)
        found = store.get(key)
        assert (found and found.data) == model.get(key)
        condition = choose.choice([ANY, found and found.version])
        if choose.random() < (0.8, 0.2)[step // 150 % 2]:
            model[key] = b"%d" % step
            store.put(key, model[key], condition)
        else:
            assert store.delete(key, condition) == (model.pop(key, None) is not None)
        if step % 10 == 0:
            prefix, after = key[: choose.randrange(1, 70)], choose.choice(["", *keys])
            expected = [key for key in sorted(model) if key.startswith(prefix) and key > after]
            assert store.scan(prefix, after, 5) == expected[:5]
    assert len(list(tmp_path.glob("store/k*/**/*.value"))) == len(model)

    # As `cp -r store/* copy` does.
    shutil.copytree(tmp_path / "store", tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    copy = store_at(tmp_path / "copy")
    assert {key: copy.get(key).data for key in everything(copy)} == model
    assert groups(tmp_path / "copy")
    copy.discard(list(model))
    assert list(tmp_path.glob("copy/k*/*")) == []


@pytest.mark.usefixtures("small")
def test_a_scan_sees_an_entry_or_the_one_that_replaces_it(tmp_path, monkeypatch):
    store, writer, real = store_at(tmp_path), store_at(tmp_path), os.listdir
    store.put_many({entry(0, time): b"" for time in range(30)}, None)

    def listdir(folder):
        if next(reads) == turn:
            writer.put(new, b"", None)
            writer.discard([old])
        return real(folder)

    monkeypatch.setattr(os, "listdir", listdir)
    for turn in range(25):
        old, new, reads = entry(0, turn), entry(0, 100 + turn), count()
        assert {old, new} & set(everything(store)), turn


@pytest.mark.usefixtures("small")
def test_processes_that_create_the_same_keys_have_one_winner_for_each(tmp_path):
    keys = [name(n) for n in range(40) for name in NAMES.values()]
    store = store_at(tmp_path)

    def create(number, start):
        won = []
        start()
        for key in keys:
            # Groups come and go beside the keys that count.
            store.put(passing := f"{key}{number}", b"", None)
            with suppress(ConflictError):
                store.put(key, key.encode(), None)
                won.append(key)
            assert store.delete(passing, ANY)
            assert store.get(key).data == key.encode()
        return won

    won = [key for keys in in_children(4, create) for key in keys]
    assert sorted(won) == everything(store) == sorted(keys)


@pytest.mark.usefixtures("small")
def test_a_group_whose_maker_died_before_announcing_it_hides_no_key(tmp_path):
    reader, key = store_at(tmp_path), "k/ffff"
    reader.put_many({f"k/{n}0": b"" for n in range(4)}, None)
    assert reader.get(key) is None

    def die_after_mkdir():
        _layout.Layout._announce = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        reader.put(key, b"", None)

    with child(die_after_mkdir) as maker:
        maker.process.join()
    assert len(groups(tmp_path)) == 2
    store_at(tmp_path).put(key, b"new", None)
    assert len(groups(tmp_path)) == 2
    assert reader.get(key).data == b"new"


@pytest.mark.parametrize("place", ["k/", "k/abcd"])
def test_sweeping_a_key_or_its_space_removes_the_empty_groups_that_spell_it(tmp_path, place):
    (tmp_path / "k.groups/a-000000/bc-000000").mkdir(parents=True)
    store_at(tmp_path).sweep([place])
    assert groups(tmp_path) == []


@pytest.mark.usefixtures("small")
def test_an_interrupt_hides_no_key(tmp_path):
    writer, reader = store_at(tmp_path), store_at(tmp_path)
    interrupter = Interrupter(lambda name: name == _layout.__file__, errors=(TimeoutError,))
    quiet = 0
    for key in map(NAMES["random"], count()):
        quiet = 0 if interrupter.run(lambda key=key: writer.put(key, b"", None)) else quiet + 1
        assert reader.get(key) == writer.get(key)
        version = writer.put(key, b"", ANY)
        assert reader.get(key).version == version, interrupter.where
        if quiet == 20:
            break
    assert len(interrupter.caught) > 50
    assert len(list(tmp_path.glob("k*/**/*.value"))) == len(everything(reader))


def to_format_1(folder):
    """Lay a store out as the first release did, with no groups, and connect to it."""
    for group in folder.glob("*.groups"):
        for path in [path for path in group.rglob("*") if path.is_file()]:
            name = "".join(map(_listing.label, path.relative_to(group).parts))
            os.renames(path, folder / (key_to_path(f"{group.stem}/{name}") + path.suffix))
    (folder / "statekeep.stamp").unlink(missing_ok=True)
    return connect(as_format_1(folder), sync=False)


def old_store(folder, keys):
    """A connection to a store of format 1 that has a value and a log for each key."""
    connection = connect(folder, sync=False)
    for key in keys:
        connection.store.put(key, key.encode(), None)
        connection.checkpointer.append(key, [key.encode()], None)
    return to_format_1(folder)


def assert_whole(connection, keys):
    store, logs = connection.store, connection.checkpointer
    assert everything(store) == everything(logs) == sorted(keys)
    for key in keys:
        assert [store.get(key).data] == logs.read(key, 0, None).records == [key.encode()]


OLD_KEYS = [name(n) for n in range(6) for name in NAMES.values()]


@pytest.mark.usefixtures("small")
def test_reading_leaves_the_layout_of_format_1(tmp_path):
    assert_whole(old_store(tmp_path, OLD_KEYS), OLD_KEYS)
    files = {str(path.relative_to(tmp_path)) for path in tmp_path.glob("k*/**/*.*")}
    assert files == {key_to_path(key) + end for key in OLD_KEYS for end in (".value", ".log")}
    assert {path.suffix for path in tmp_path.iterdir()} == {"", ".id"}


def first_release_writes(folder, key, data):
    """The steps by which the first release made or replaced a file, or for None removed it."""
    scratch = folder / ".locks" / f"{zlib.crc32(key.encode()) % 256:02x}.tmp"
    path = folder / f"{key_to_path(key)}.value"
    if data is None:
        scratch.unlink(missing_ok=True)
        path.unlink(missing_ok=True)
    else:
        scratch.write_bytes(b"0" * 24 + b"\n" + data)
        os.renames(scratch, path)


@pytest.mark.usefixtures("small")
def test_a_process_of_the_first_release_fails_once_the_folder_is_upgraded(tmp_path):
    store = old_store(tmp_path, OLD_KEYS).store
    first_release_writes(tmp_path, OLD_KEYS[0], b"in time")
    (tmp_path / ".locks" / "00.tmp").write_bytes(b"left by a crash")
    store.delete(OLD_KEYS[1], ANY)
    store.sweep()
    for key in [*OLD_KEYS, *map(NAMES["random"], range(100))]:
        for data in (b"too late", None):
            with pytest.raises(OSError, match=r"\.tmp"):
                first_release_writes(tmp_path, key, data)
    assert [store.get(OLD_KEYS[0]).data, store.get(OLD_KEYS[1])] == [b"in time", None]
    assert len([path for path in tmp_path.glob(".locks/*.tmp") if path.is_dir()]) == 256


def test_after_an_upgrade_a_scan_reads_a_small_part_of_a_space(tmp_path, listed):
    keys = list(map(NAMES["random"], range(3000)))
    store_at(tmp_path).put_many(dict.fromkeys(keys, b""), None)
    store = to_format_1(tmp_path).store
    assert min(scan_costs(store, keys, listed)) >= 3000
    store.delete("other/a", ANY)
    assert max(scan_costs(store, keys, listed)) < 1000
    assert not (tmp_path / "k").exists()


@pytest.mark.usefixtures("small")
def test_an_upgrade_may_be_killed_and_repeated_beside_a_worker(tmp_path):
    worker = old_store(tmp_path, OLD_KEYS)
    (tmp_path / "logs").mkdir()
    strays = [tmp_path / "logs" / f"day{n}.log" for n in range(9)]
    for stray in strays:
        stray.write_text("another program's")

    def upgrade(steps):
        def dying(real):
            def call(*arguments):
                real(*arguments)
                if not next(left, 0):
                    os.kill(os.getpid(), signal.SIGKILL)

            return call

        left = iter(range(steps, 0, -1))
        _folder._STRIPES = 2  # or most steps would be those of `stop_first_release`
        os.mkdir, os.replace, os.rmdir = map(dying, (os.mkdir, os.replace, os.rmdir))
        store_at(tmp_path).upgrade()

    for steps in count():
        with child(upgrade, steps) as upgrader:
            upgrader.process.join()
        assert_whole(worker, OLD_KEYS)
        if upgrader.process.exitcode == 0:
            break
    assert steps > 5
    worker.store.sweep()
    assert list(tmp_path.glob("k/*")) == []
    assert all(stray.exists() for stray in strays)
    assert all(any(group.iterdir()) for group in groups(tmp_path))


@pytest.mark.usefixtures("small")
def test_a_reader_finds_a_file_that_an_upgrade_moves_between_two_looks(tmp_path, monkeypatch):
    reader, upgrader = old_store(tmp_path, OLD_KEYS).store, store_at(tmp_path).folder
    upgrader.layout.set_moving(True)
    real = _folder.FileIO

    def move_first(path, mode):
        if path == upgrader.layout.top_path(key, ".value"):
            _upgrade._move(upgrader, key, ".value", "")
        return real(path, mode)

    monkeypatch.setattr(_folder, "FileIO", move_first)
    for key in OLD_KEYS:
        assert reader.get(key).data == key.encode()


def test_a_warm_reader_lists_nothing_and_seldom_looks_twice(tmp_path, monkeypatch, listed):
    store, keys = store_at(tmp_path), list(map(NAMES["long prefix"], range(1000)))
    store.put_many(dict.fromkeys(keys[::2], b""), None)
    store.get_many(keys)
    listed.clear()
    assert [item is not None for item in store.get_many(keys)] == [True, False] * 500
    assert listed == []
    opened, real = [], _folder.FileIO
    monkeypatch.setattr(_folder, "FileIO", lambda *given: (opened.append(given), real(*given))[1])
    store.get_many(keys[::2])
    assert 500 <= len(opened) <= 750


@pytest.mark.skipif(not hasattr(os, "fdatasync"), reason="macOS syncs through fcntl")
def test_a_batch_syncs_each_folder_once(tmp_path, monkeypatch):
    store, synced = store_at(tmp_path, sync=True), []
    store.put("k/a", b"", None)
    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(os, name, lambda fd: synced.append(stat.S_ISDIR(os.fstat(fd).st_mode)))
    keys, file, folder = ["k/b", "k/c", "k/d"], False, True

    def put_until_conflict():
        with pytest.raises(ConflictError):
            store.put_many({"k/e": b"", "k/a": b""}, None)

    for call, expected in [
        (lambda: store.put_many(dict.fromkeys(keys, b""), None), [file, file, file, folder]),
        (put_until_conflict, [file, folder]),
        (lambda: store.discard(keys), [folder]),
    ]:
        synced.clear()
        call()
        assert synced == expected
    assert everything(store, "k/") == ["k/a", "k/e"]
