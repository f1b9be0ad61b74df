"""Stored bytes that change: a read gives the right answer or says whose data is damaged."""

import random
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime

import pytest

import statekeep
from statekeep import ANY, CorruptDataError, EncodingError, ThreadInfo
from statekeep.backend import connect, scan_all
from support.scale import scaled

# By the space in which its data is stored.
READS = {
    "keys": [
        lambda keep, name: keep.store.entry(name).model_dump(exclude={"version"}),
    ],
    "threads": [lambda keep, name: keep.checkpointer.get_thread(name)],
    "states": [
        lambda keep, name: keep.checkpointer.load_checkpoint(name),
        lambda keep, name: keep.checkpointer.load_state(name, checkpoint_id="0"),
        lambda keep, name: keep.checkpointer.history(name),
    ],
    "messages": [
        lambda keep, name: keep.conversation(name).entries(),
        lambda keep, name: keep.conversation(name).list_messages(last=1),
        lambda keep, name: len(keep.conversation(name)),
    ],
}
VICTIM = b"victim".hex()


def fill(keep, name, bulk=b""):
    keep.store.set(name, {"when": datetime.now(UTC), "text": "compressible " * 30}, ttl=10**6)
    keep.checkpointer.put_thread(ThreadInfo(thread_id=name, name="A title"))
    for n in range(3):
        state = [random.Random(0).randbytes(80), bulk, n]
        keep.checkpointer.save_state(name, state, checkpoint_id=str(n), attachments={"a": n})
        keep.conversation(name).add_messages([f"message {n}", n], ids=[str(n), "replaced"])


class Witness:
    """Remembers the right answers, and judges what is read after each change."""

    def __init__(self, keep, bulk=b""):
        fill(keep, "victim", bulk)
        fill(keep, "bystander")
        self.keep = keep
        self.outcomes = Counter()
        self._right = {name: self._answers(name) for name in ("victim", "bystander")}

    def judge(self, space):
        found = self._answers("victim", [space])
        for answer, right in zip(found[space], self._right["victim"][space], strict=True):
            if isinstance(answer, CorruptDataError):
                assert "'victim' is damaged" in str(answer)
            else:
                assert answer == right
        noticed = any(isinstance(answer, CorruptDataError) for answer in found[space])
        self.outcomes["refused" if noticed else "right"] += 1
        return noticed

    def judge_the_rest(self, space):
        """With `space` damaged for the victim, all else works, and the victim can be removed."""
        keep, others = self.keep, [other for other in READS if other != space]
        assert self._answers("bystander") == self._right["bystander"]
        assert self._answers("victim", others) == {o: self._right["victim"][o] for o in others}
        assert keep.checkpointer.list_threads() == ["bystander", "victim"]
        keep.sweep()
        assert [(damage.kind, damage.name) for damage in keep.verify()] == [(space, "victim")]

    def _answers(self, name, spaces=READS):
        return {space: [self._read(read, name) for read in READS[space]] for space in spaces}

    def _read(self, read, name):
        try:
            return read(self.keep, name)
        except CorruptDataError as error:
            return error


def changed(data, at, mask):
    return data[:at] + bytes([data[at] ^ mask]) + data[at + 1 :]


def test_every_byte_of_every_file(tmp_path):
    with statekeep.open(tmp_path, sync=False, cache_bytes=0) as keep:
        witness = Witness(keep)
        files = list(tmp_path.rglob(f"{VICTIM}.*"))
        assert {file.parent.name for file in files} == set(READS)
        for file in files:
            whole = file.read_bytes()
            for at, byte in enumerate(whole):
                # The second turns the byte into zero, which is also what a torn write leaves.
                for mask in {1 << at % 8, byte or 0xFF, *scaled([], [1, 2, 4, 8, 16, 32, 64, 128])}:
                    file.write_bytes(changed(whole, at, mask))
                    witness.judge(file.parent.name)
            file.write_bytes(whole)
    assert witness.outcomes["refused"] > witness.outcomes["right"]
    print(dict(witness.outcomes))


def test_every_byte_of_the_format_marker(tmp_path):
    with statekeep.open(tmp_path) as keep:
        keep.store.set("k", "value")
    [marker] = (tmp_path / "meta").iterdir()
    whole, refused = marker.read_bytes(), 0
    for at in range(len(whole)):
        marker.write_bytes(changed(whole, at, 1 << at % 8))
        try:
            with statekeep.open(tmp_path) as keep:
                assert keep.store["k"] == "value"
        except CorruptDataError:
            refused += 1
    assert refused > len(whole) / 2


@pytest.mark.parametrize("content", [b"", b"\0" * 500, b"something else\n" * 30])
def test_a_file_that_was_emptied_or_overwritten_is_not_taken_for_missing(tmp_path, content):
    with statekeep.open(tmp_path, cache_bytes=0) as keep:
        witness = Witness(keep)
        for file in tmp_path.rglob(f"{VICTIM}.*"):
            file.write_bytes(content)
            assert witness.judge(file.parent.name)


def test_a_file_under_another_name_is_not_taken_for_that_name(tmp_path):
    with statekeep.open(tmp_path, cache_bytes=0) as keep:
        witness = Witness(keep)
        for file in tmp_path.rglob(f"{VICTIM}.*"):
            file.write_bytes(file.with_stem(b"bystander".hex()).read_bytes())
            assert witness.judge(file.parent.name)


def test_bytes_of_every_object_in_a_bucket(s3_uri, moto):
    choose, bucket = random.Random(0), s3_uri.split("/")[2]
    with statekeep.open(s3_uri, cache_bytes=0) as keep:
        witness = Witness(keep, bulk=choose.randbytes(150_000))
        objects = [key for key in moto.objects(s3_uri) if VICTIM in key or "/segments/" in key]
        assert len(objects) == len(READS) + 1
        for key in objects:
            space = key.split("/")[1].replace("segments", "states")
            stored = moto.client.get_object(Bucket=bucket, Key=key)
            whole, place = stored["Body"].read(), {"Bucket": bucket, "Key": key}
            places = [0, 11, len(whole) - 2, *choose.choices(range(len(whole)), k=scaled(3, 30))]
            bodies = [changed(whole, at, 1 << at % 8) for at in places]
            for body in (*bodies, b"", whole[:11], whole[:-5], whole):
                moto.client.put_object(Body=body, Metadata=stored["Metadata"], **place)
                witness.judge(space)
        moto.client.delete_object(Bucket=bucket, Key=next(k for k in objects if "/segments/" in k))
        assert witness.judge("states")
    print(dict(witness.outcomes))


def test_one_damaged_thread_takes_no_other_with_it(uri):
    with statekeep.open(uri, cache_bytes=0) as keep, closing(connect(uri)) as connection:
        witness = Witness(keep)
        store, logs = connection.store, connection.checkpointer
        for space in READS:
            key = f"{space}/{VICTIM}"
            if logs and space in ("states", "messages"):
                records, _, version = logs.read(key, 0, None)
                version = logs.rewrite(key, [*records[:-1], changed(records[-1], 30, 1)], version)
            else:
                whole = store.get(key).data
                store.put(key, changed(whole, len(whole) // 2, 1), ANY)
            assert witness.judge(space)
            witness.judge_the_rest(space)
            if logs and space in ("states", "messages"):
                logs.rewrite(key, records, version)
            else:
                store.put(key, whole, ANY)
            assert not witness.judge(space)


def test_what_is_damaged_can_be_deleted_and_written_again(uri):
    with statekeep.open(uri) as keep, closing(connect(uri)) as connection:
        fill(keep, "victim")
        for key in list(scan_all(connection.store)):
            if VICTIM in key:
                connection.store.put(key, b"not what was written", ANY)
        for key in list(scan_all(logs)) if (logs := connection.checkpointer) else ():
            logs.rewrite(key, [b"not what was written"], logs.read(key, 0, 0).version)
        assert len(keep.verify()) == len(READS)
        keep.checkpointer.delete_thread("victim")
        assert keep.store.delete("victim")
        fill(keep, "victim")
        assert keep.verify() == []


class Unknown:
    """Only the Keep that wrote it has it registered."""


@pytest.mark.parametrize(
    "read",
    [
        lambda keep: keep.store.get("victim"),
        lambda keep: keep.store.entry("victim"),
        lambda keep: keep.store.get_many(["victim"]),
        lambda keep: keep.store.modify("victim", str),
        lambda keep: list(keep.store.items()),
        lambda keep: keep.store.get("victim", as_type=int),
        lambda keep: keep.checkpointer.get_thread("victim"),
        lambda keep: keep.checkpointer.find_threads(),
        lambda keep: keep.checkpointer.load_state("victim"),
        lambda keep: keep.checkpointer.load_checkpoint("victim"),
        lambda keep: keep.checkpointer.history("victim"),
        lambda keep: keep.conversation("victim").list_messages(),
        lambda keep: keep.conversation("victim").entries(),
        lambda keep: keep.conversation("victim").window(1),
        lambda keep: keep.conversation("victim").get_message("m"),
        lambda keep: keep.conversation("victim").pop(),
    ],
)
def test_a_value_that_cannot_be_loaded_is_named(memory_uri, read):
    writer, value = statekeep.open(memory_uri, types=[Unknown]).namespace("acme"), {"a": Unknown()}
    writer.store.set("victim", value)
    writer.checkpointer.put_thread(ThreadInfo(thread_id="victim", metadata=value))
    writer.checkpointer.save_state("victim", value, metadata=value)
    writer.conversation("victim").add_messages([value], ids=["m"])
    with pytest.raises(EncodingError, match="'victim' in the namespace 'acme'") as caught:
        read(statekeep.open(memory_uri).namespace("acme"))
    assert str(caught.value).count("victim") == 1
