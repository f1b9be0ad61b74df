"""`statekeep_files`: streams, sharing, races, kills, and going with threads and copies."""

import asyncio
import contextvars
import hashlib
import io
import random
import tracemalloc
import zipfile

import pytest

import statekeep
from statekeep import (
    ConfigError,
    ConflictError,
    CorruptDataError,
    ErasedError,
    LimitError,
    NotFoundError,
)
from statekeep._runtime import clock
from statekeep._storage import shared_rows, thread_rows
from statekeep.plugin import Rows, SharedRows
from statekeep_files import Files, _content
from statekeep_files._content import PIECE_BYTES, Content
from statekeep_files._hashes import Hashes
from support.store_calls import store_requests

DATA = random.Random(0).randbytes(2 * PIECE_BYTES + 5)


class Source:
    """A stream that cannot seek, gives short reads, and calls `at_end` before it ends."""

    def __init__(self, data, at_end=lambda: None):
        self.data, self.at_end = io.BytesIO(data), at_end

    def read(self, size):
        if not (data := self.data.read(min(size, 100_000))):
            elsewhere(self.at_end)
        return data


def elsewhere(call, *arguments):
    return contextvars.Context().run(call, *arguments)


def stored(keep):
    """Every row but the namespace's key."""
    names = (n for space in ("files", "filehashes") for n in keep._namespace.names(space))
    return [name for name in names if not name.startswith("key/")]


def pieces(keep):
    return [name for name in stored(keep) if name[24:30] == "/00000"]


def read(keep, file):
    with Files(keep).open(file.id) as stream:
        return stream.read()


def once_after(monkeypatch, owner, name, action):
    original = getattr(owner, name)

    def patched(*arguments, **options):
        monkeypatch.setattr(owner, name, original)
        result = original(*arguments, **options)
        result = list(result) if hasattr(result, "__next__") else result
        elsewhere(action)
        return result

    monkeypatch.setattr(owner, name, patched)


def skip_minutes(monkeypatch, minutes):
    now = clock.now
    monkeypatch.setattr(clock, "now", lambda: now() + minutes * 60_000_000)
    monkeypatch.setattr(_content.Host, "now", staticmethod(clock.now))


def with_threads(keep):
    for thread_id in "ab":
        keep.conversation(thread_id).add_messages(["hello"])
    return keep


@pytest.fixture(params=["with commit", "without"])
def keep(memory_uri, request, monkeypatch):
    with statekeep.open(memory_uri) as keep:
        if request.param == "without":
            monkeypatch.setattr(keep._engine.store, "can_commit", False)
        yield with_threads(keep)


@pytest.fixture
def files(keep):
    return Files(keep)


def test_content_is_stored_once_and_goes_with_its_last_thread(uri):
    with statekeep.open(uri) as keep:
        files = Files(with_threads(keep))
        one = files.put(DATA, name="one.PDF", thread_id="a")
        two = files.put(Source(DATA), name="two", thread_id="a")
        assert (one.mime_type, two.mime_type) == ("application/pdf", "application/octet-stream")
        assert (two.size, two.sha256) == (len(DATA), hashlib.sha256(DATA).hexdigest())
        assert len(pieces(keep)) == 3
        files.link(two.id, "b")
        assert (files.list(), files.list("a"), files.list("b")) == ([one, two], [one, two], [two])
        keep.erase_thread("a")
        assert (files.list(), read(keep, two)) == ([two], DATA)
        with pytest.raises(NotFoundError):
            files.open(one.id)
        keep.checkpointer.delete_thread("b")
        assert stored(keep) == []


@pytest.mark.parametrize("size", [0, 1, PIECE_BYTES, 16 * PIECE_BYTES])
def test_sizes_at_the_edges(keep, files, size):
    data = (DATA * 8)[:size]
    one, two = files.put(data, name="../\udcff"), files.put(bytearray(data), name="x")
    assert (read(keep, one), read(keep, two), files.info(one.id).name) == (data, data, "../\udcff")
    assert len(pieces(keep)) == -(-size // PIECE_BYTES)
    assert [files.delete(file.id) for file in (one, one, two)] == [True, False, True]
    assert stored(keep) == []


def test_a_linked_file_goes_when_its_thread_expires(keep, files, monkeypatch):
    linked, loose = files.put(DATA, name="x"), files.put(b"stays", name="y")
    files.link(linked.id, "a")
    files.link(linked.id, "a")
    skip_minutes(monkeypatch, 60)
    keep.expire_threads(60)
    assert (files.list(), len(pieces(keep))) == ([loose], 1)


def test_namespaces_share_nothing(keep):
    ann, bob = keep.namespace("ann"), keep.namespace("bob")
    hers, his = (Files(user).put(DATA, name="x") for user in (ann, bob))
    assert not {name[:24] for name in stored(ann)} & {name[:24] for name in stored(bob)}
    with pytest.raises(NotFoundError):
        Files(bob).open(hers.id)
    ann.erase()
    assert (stored(ann), read(bob, his)) == ([], DATA)


def test_a_range_fetches_only_its_pieces(files, monkeypatch):
    data, fetched, original = DATA * 10, [], Content.read
    stream = files.open(files.put(data, name="x").id)
    monkeypatch.setattr(Content, "read", lambda s, *r: fetched.append(r) or original(s, *r))
    start = stream.seek(7 * PIECE_BYTES - 10)
    assert stream.read(20) == data[start : start + 20]
    stream.seek(-3, io.SEEK_END)
    assert (stream.read(9), stream.read(), fetched) == (data[-3:], b"", [(6, 8), (20, 21)])


def test_the_stream_works_with_the_standard_library(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("inner", DATA)
    assert (
        zipfile.ZipFile(files.open(files.put(buffer.getvalue(), name="z").id)).read("inner") == DATA
    )
    text = files.put(b"one\ntwo", name="t")
    assert list(files.open(text.id)) == [b"one\n", b"two"]
    assert list(io.TextIOWrapper(files.open(text.id), "utf-8")) == ["one\n", "two"]


def test_memory_does_not_grow_with_the_file(file_uri):
    source = Source(DATA * 64)
    with statekeep.open(file_uri, sync=False) as keep:
        tracemalloc.start()
        try:
            stream = Files(keep).open(Files(keep).put(source, name="x").id)
            size = sum(map(len, iter(lambda: stream.read(65536), b"")))
            keep.sweep()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < size * 0.75 < size == len(DATA) * 64


def test_the_limit_is_checked_before_reading_where_the_size_is_known(keep):
    files, seekable, endless = Files(keep, max_size=10), io.BytesIO(DATA), Source(DATA)
    for data in (DATA, seekable, endless):
        with pytest.raises(LimitError, match="limit is 10"):
            files.put(data, name="x")
    assert (seekable.tell(), endless.data.tell(), stored(keep)) == (0, PIECE_BYTES, [])
    seekable.seek(-10, io.SEEK_END)
    assert read(keep, files.put(seekable, name="x")) == DATA[-10:]


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        ({"data": "text"}, ConfigError),
        ({"data": io.StringIO("text")}, ConfigError),
        ({"name": ""}, ConfigError),
        ({"name": "x" * 1025}, LimitError),
        ({"mime_type": "text/plain\r\nSet-Cookie: a"}, ConfigError),
        ({"thread_id": "missing"}, NotFoundError),
    ],
)
def test_bad_input_stores_nothing(keep, files, wrong, error):
    with pytest.raises(error):
        files.put(**{"data": b"x", "name": "x", **wrong})
    assert stored(keep) == []


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_broken_upload_shows_nothing_and_is_freed(keep, files, monkeypatch, is_killed):
    with monkeypatch.context() as patch:
        if is_killed:
            patch.setattr(SharedRows, "release", lambda *_: None)
        with pytest.raises(ZeroDivisionError):
            files.put(Source(DATA * 9, lambda: 1 / 0), name="x", thread_id="a")
    assert len(pieces(keep)) == (16 if is_killed else 0)
    assert files.list() == [record for record in keep.dump() if record.kind == "files"] == []
    skip_minutes(monkeypatch, 11)
    keep.sweep()
    assert stored(keep) == []


def test_a_sweep_spares_an_upload_unless_it_has_stalled(keep, files, monkeypatch):
    file = files.put(Source(DATA * 9, keep.sweep), name="x")
    assert read(keep, file) == DATA * 9
    files.delete(file.id)
    stall = Source(DATA * 9, lambda: (skip_minutes(monkeypatch, 11), keep.sweep()))
    with pytest.raises(ConflictError, match="no progress"):
        files.put(stall, name="x")
    assert stored(keep) == []


@pytest.mark.parametrize("erase", [lambda k: k.erase(), lambda k: k.erase_thread("a")])
@pytest.mark.parametrize("data", [DATA, DATA * 9], ids=["small", "long"])
def test_an_upload_brings_back_nothing_that_was_erased(keep, erase, data):
    ann = with_threads(keep.namespace("ann"))
    with pytest.raises(ErasedError):
        Files(ann).put(Source(data, lambda: erase(ann)), name="x", thread_id="a")
    assert stored(ann) == []


@pytest.mark.parametrize(
    "step", [(Hashes, "tags"), (SharedRows, "find"), (Content, "matches"), (SharedRows, "hold")]
)
@pytest.mark.parametrize(("data", "count"), [(DATA, 3), (DATA * 9, 19)], ids=["small", "long"])
def test_a_put_survives_the_deletion_of_the_last_link(keep, files, monkeypatch, step, data, count):
    files.put(data, name="old", thread_id="a")
    arm = lambda: once_after(monkeypatch, *step, lambda: keep.erase_thread("a"))  # noqa: E731
    new = files.put(Source(data, arm), name="new")
    assert (files.list(), read(keep, new), len(pieces(keep))) == ([new], data, count)


def test_a_delete_that_saw_no_holds_spares_content_that_is_held_since(keep, files, monkeypatch):
    old, rows = files.put(DATA, name="old"), SharedRows(keep, "files")
    hold = lambda: rows.hold(old.id[:24], "late", _content.Row(None))  # noqa: E731
    once_after(monkeypatch, shared_rows, "holds", hold)
    assert files.delete(old.id)
    assert len(pieces(keep)) == 3


@pytest.mark.parametrize(("data", "count"), [(DATA, 3), (DATA * 9, 19)], ids=["small", "long"])
def test_two_puts_at_once_store_one_copy(keep, files, monkeypatch, data, count):
    create = Files._create

    def rival_first(*arguments):
        monkeypatch.setattr(Files, "_create", create)
        files.put(data, name="rival")
        return create(*arguments)

    monkeypatch.setattr(Files, "_create", rival_first)
    files.put(data, name="x")
    assert ([read(keep, file) for file in files.list()], len(pieces(keep))) == ([data] * 2, count)


def test_two_first_puts_at_once_agree_on_a_key(keep, files, monkeypatch):
    once_after(monkeypatch, Hashes, "_keys", lambda: files.put(DATA, name="rival"))
    files.put(DATA, name="x")
    assert (len(list(keep._namespace.names("filehashes", "key/"))), len(pieces(keep))) == (1, 3)


def test_a_listing_shows_a_file_that_is_being_linked(files, monkeypatch):
    file = files.put(b"x", name="x")
    once_after(monkeypatch, SharedRows, "hold_names", lambda: files.link(file.id, "a"))
    assert files.list() == [file]


def test_a_link_does_not_undo_a_delete(keep, files, monkeypatch):
    file, twin = files.put(DATA, name="x"), files.put(DATA, name="y")
    once_after(monkeypatch, Files, "_about", lambda: files.delete(file.id))
    with pytest.raises(NotFoundError, match=file.id):
        files.link(file.id, "a")
    assert files.list() == [twin]


def test_a_crash_while_deleting_the_thread_shows_nothing(keep, files, monkeypatch):
    files.put(DATA, name="x", thread_id="a")
    once_after(monkeypatch, thread_rows, "end_life", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        keep.erase_thread("a")
    assert files.list() == [record for record in keep.dump() if record.kind == "files"] == []
    keep.sweep()
    assert stored(keep) == []


def test_missing_data_is_damage_and_a_new_put_does_not_rely_on_it(keep, files):
    old = files.put(DATA, name="old")
    stream = files.open(old.id)
    SharedRows(keep, "files").delete(pieces(keep)[1])
    with pytest.raises(CorruptDataError, match="262,144"):
        stream.read()
    assert read(keep, files.put(DATA, name="new")) == DATA
    files.delete(old.id)
    with pytest.raises(NotFoundError):
        stream.read()


@pytest.mark.parametrize("way", ["copy", "backup"])
def test_files_move_to_an_encrypted_store(keep, files, encrypted_uri, tmp_path, way):
    file = files.put(DATA, name="quagga", thread_id="a")
    with statekeep.open(encrypted_uri) as other:
        if way == "copy":
            keep.copy_to(other)
        else:
            keep.export_file(tmp_path / "backup")
            other.import_file(tmp_path / "backup")
            (tmp_path / "backup").unlink()
        assert (Files(other).list("a"), read(other, file)) == ([file], DATA)
        Files(other).put(DATA, name="again", thread_id="a")
        assert (len(pieces(other)), other.verify()) == (3, [])
        disk = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        digest = file.sha256[:16].encode()
        assert not any(x in disk for x in (b"quagga", DATA[:32], digest, digest.hex().encode()))
        other.erase_thread("a")
        assert stored(other) == []


def test_a_mirror_frees_what_the_source_deleted(keep, files, sqlite_uri):
    file = files.put(DATA, name="x")
    with statekeep.open(sqlite_uri) as other:
        keep.copy_to(other)
        files.delete(file.id)
        keep.copy_to(other, mirror=True)
        assert stored(other) == []


def test_async(files):
    async def main():
        file = await files.aput(Source(DATA), name="x")
        await files.alink(file.id, "a")
        assert await files.alist("a") == [await files.ainfo(file.id)]
        async with await files.aopen(file.id) as stream:
            assert await stream.aread(5) + await stream.aread() == DATA
        assert stream.closed
        assert await files.adelete(file.id)

    asyncio.run(main())


@pytest.mark.parametrize("second_thread", ["a", "b"])
def test_two_links_do_not_undo_a_delete(keep, files, monkeypatch, second_thread):
    file, twin = files.put(DATA, name="x"), files.put(DATA, name="y")

    def second_link():
        with pytest.raises(NotFoundError):
            files.link(file.id, second_thread)

    def delete():
        assert files.delete(file.id)
        once_after(monkeypatch, SharedRows, "hold", second_link)

    once_after(monkeypatch, Files, "_about", delete)
    with pytest.raises(NotFoundError):
        files.link(file.id, "a")
    assert files.list() == [twin]
    files.delete(twin.id)
    assert stored(keep) == []


@pytest.mark.parametrize("step", [(SharedRows, "holds"), (SharedRows, "hold"), (Files, "_about")])
def test_a_link_that_a_delete_or_a_twin_overtakes(keep, files, monkeypatch, step):
    kept, deleted = files.put(DATA, name="x"), files.put(DATA, name="y")
    once_after(monkeypatch, *step, lambda: files.link(kept.id, "a"))
    files.link(kept.id, "a")
    once_after(monkeypatch, *step, lambda: files.delete(deleted.id))
    with pytest.raises(NotFoundError):
        files.link(deleted.id, "a")
    assert files.list() == files.list("a") == [kept]
    keep.erase_thread("a")
    assert stored(keep) == []


def test_a_link_that_is_cut_short_does_not_undo_a_delete(keep, files, monkeypatch):
    file, twin = files.put(DATA, name="x"), files.put(DATA, name="y")
    once_after(monkeypatch, Files, "_about", lambda: files.delete(file.id))
    once_after(monkeypatch, SharedRows, "hold", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        files.link(file.id, "a")
    assert (files.list(), files.list("a")) == ([twin], [])


@pytest.mark.parametrize("goes", ["deleted", "with its thread"])
def test_a_piece_that_a_repair_set_aside_goes_with_its_file(keep, files, goes):
    file, other = files.put(DATA, name="x", thread_id="a"), files.put(b"stays", name="y")
    for each in (file, other):
        key = keep._namespace.key("files", f"{each.id[:24]}/00000000")
        keep._engine.store.put(key, keep._engine.store.get(key).data + b"!", statekeep.ANY)
    aside = {damage.name[:24]: damage.set_aside for damage in keep.verify(repair=True)}
    lost = keep.namespace("lost+found").store
    assert len(list(lost.keys())) == 2
    files.delete(file.id) if goes == "deleted" else keep.erase_thread("a")
    assert list(lost.keys()) == [aside[other.id[:24]]]


def test_a_small_file_takes_few_requests(keep, files):
    files.put(b"first", name="x", thread_id="a")
    with store_requests(keep) as new:
        file = files.put(DATA, name="x", thread_id="a")
    with store_requests(keep) as repeat:
        files.put(DATA, name="x", thread_id="a")
    with store_requests(keep) as reading:
        assert read(keep, file) == DATA
    assert (len(new), len(repeat), len(reading)) == (6 if keep._engine.can_commit else 14, 12, 4)
    assert new.count("commit") == keep._engine.can_commit


@pytest.mark.parametrize("step", ["put_many", "put_row"])
@pytest.mark.parametrize("keep", ["without"], indirect=True)
def test_a_small_put_survives_a_sweep_between_its_writes(keep, files, monkeypatch, step):
    files.delete(files.put(b"first", name="x").id)
    once_after(monkeypatch, SharedRows, step, keep.sweep)
    file = files.put(DATA, name="x", thread_id="a")
    assert (files.list(), read(keep, file), len(stored(keep))) == ([file], DATA, 6)


@pytest.mark.parametrize("writes", range(7))
@pytest.mark.parametrize("keep", ["without"], indirect=True)
def test_a_small_put_that_is_killed_is_whole_or_is_freed(keep, files, monkeypatch, writes):
    files.delete(files.put(b"first", name="x", thread_id="a").id)
    store, left = keep._engine.store, iter(range(writes))

    def dying(write):
        return lambda *arguments: write(*arguments) if next(left, None) is not None else 1 / 0

    with monkeypatch.context() as patch:
        for name in ("put", "put_many", "delete"):
            patch.setattr(store, name, dying(getattr(store, name)))
        with pytest.raises(ZeroDivisionError):
            files.put(DATA, name="x", thread_id="a")
    keep.sweep()
    listed = files.list()
    assert [read(keep, file) for file in listed] == [DATA] * len(listed)
    assert len(stored(keep)) == 6 * len(listed)


def test_a_thread_that_goes_just_before_the_write_keeps_no_file(keep, files, monkeypatch):
    once_after(monkeypatch, SharedRows, "find", lambda: keep.erase_thread("a"))
    with pytest.raises(ErasedError):
        files.put(DATA, name="x", thread_id="a")
    assert stored(keep) == keep._engine.store.scan("memoryindex/", "", 9) == []


def test_a_damaged_alias_is_replaced(keep, files):
    files.put(DATA, name="x")
    [alias] = [name for name in stored(keep) if name.startswith("=")]
    keep._engine.store.put(keep._namespace.key("files", alias), b"damage", statekeep.ANY)
    two, three = files.put(DATA, name="y"), files.put(DATA, name="z")
    assert (read(keep, three), two.id[:24], keep.verify()) == (DATA, three.id[:24], [])


@pytest.mark.parametrize("is_repeat", [False, True])
def test_a_sweep_frees_only_files_that_were_never_recorded(keep, files, monkeypatch, is_repeat):
    rows = Rows(keep, "albums")
    confirmed, recorded, stray = (
        files.put(b"x" if is_repeat else name.encode(), name=name, recorded_in=rows.store_key("a"))
        for name in ("confirmed", "recorded", "stray")
    )
    assert files.confirm(confirmed.id)
    rows.put("a", [recorded.id])
    keep.sweep()
    assert files.list() == [confirmed, recorded, stray]
    skip_minutes(monkeypatch, 11)
    keep.sweep()
    assert (files.list(), files.confirm(stray.id)) == ([confirmed, recorded], False)
    assert all(files.delete(file.id) for file in (confirmed, recorded))
    assert stored(keep) == []
    with pytest.raises(ConfigError, match="store_key"):
        files.put(b"x", name="x", recorded_in="a")
