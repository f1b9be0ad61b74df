"""Writers that are killed, and writes that reached the disk only in part."""

import os
import random
import signal
import time
from collections import Counter
from itertools import count
from typing import NamedTuple
from unittest.mock import patch

import pytest

import statekeep
from statekeep._runtime import clock
from statekeep._storage.pending_writes import LIFETIME
from statekeep.backend import connect
from support.catalog import assert_catalog_is_true
from support.children import FORK, child
from support.formats import as_format_1
from support.scale import scaled

KINDS = ["save"] * 5 + ["append"] * 5 + ["set"] * 2 + ["prune", "prune", "remove", "delete"]
KINDS += ["give", "give", "expire"]
OWNERS = ["u1", "u10"]


class Contents(NamedTuple):
    """What the store should hold, as the numbers of the steps that wrote it."""

    checkpoints: tuple = ()
    messages: tuple = ()
    value: int | None = None
    owner: str | None = None


def kind_of(step):
    return random.Random(step).choice(KINDS)


def payload(step):
    """Some are large enough for several system calls, and for segments of their own."""
    choose = random.Random(-step)
    return step, choose.randbytes(choose.choice([10, 2000, 2000, 60_000, 300_000]))


def perform(keep, step, before):
    """Each step may be repeated, which is how one that was interrupted gets finished."""
    match kind_of(step):
        case "save":
            keep.checkpointer.save_state("t", [payload(1), payload(step)], checkpoint_id=str(step))
        case "append":
            keep.conversation("t").add_messages([payload(step)] * 2, ids=[f"{step}a", f"{step}b"])
        case "set":
            keep.store.set("k", payload(step))
        case "prune":
            keep.checkpointer.prune("t", keep_last=2)
        case "remove" if before.messages:
            keep.conversation("t").delete_message(before.messages[0])
        case "delete":
            keep.checkpointer.delete_thread("t")
        case "give":
            keep.checkpointer.update_thread("t", owner=OWNERS[step % 2])
        case "expire":
            # Later than the marks of killed writers last, since an expiry gives way to those.
            with patch.object(clock, "now", lambda now=clock.now: now() + LIFETIME):
                keep.expire_threads(0)


def predict(step, before):
    checkpoints, messages, value, _ = before
    return {
        "save": before._replace(checkpoints=(*checkpoints, step)),
        "append": before._replace(messages=(*messages, f"{step}a", f"{step}b")),
        "set": before._replace(value=step),
        "prune": before._replace(checkpoints=checkpoints[-2:]),
        "remove": before._replace(messages=messages[1:]),
        "delete": Contents(value=value),
        "give": before._replace(owner=OWNERS[step % 2]),
        "expire": Contents(value=value),
    }[kind_of(step)]


def observe(keep):
    checkpoints = tuple(int(each.id) for each in keep.checkpointer.history("t"))[::-1]
    entries = keep.conversation("t").entries()
    assert all(entry.message == payload(int(entry.id[:-1])) for entry in entries)
    value = keep.store.get("k")
    assert value is None or value == payload(value[0])
    assert_catalog_is_true(keep, OWNERS)
    info, messages = keep.checkpointer.get_thread("t"), tuple(entry.id for entry in entries)
    return Contents(checkpoints, messages, value and value[0], info and info.owner)


def write_until_killed(uri, first, contents, acknowledge):
    keep = statekeep.open(uri)
    for step in count(first):
        perform(keep, step, contents)
        acknowledge.send(step)
        contents = predict(step, contents)


def kill_a_writer(uri, first, contents, choose):
    """Returns the steps that it acknowledged."""
    acknowledgements, sender = FORK.Pipe(duplex=False)
    with child(write_until_killed, uri, first, contents, sender) as writer:
        sender.close()
        try:
            steps = [acknowledgements.recv()]
            began = time.monotonic()
            steps.append(acknowledgements.recv())
        except EOFError:
            writer.result()
        time.sleep(choose.uniform(0, 2) * min(time.monotonic() - began + 0.001, 0.1))
    assert writer.process.exitcode == -signal.SIGKILL
    try:
        while True:
            steps.append(acknowledgements.recv())
    except EOFError:
        return steps


@pytest.mark.timeout(scaled(300, 1800))
def test_a_killed_writer_loses_nothing_that_it_acknowledged(shared_uri, tmp_path):
    kills = scaled(30, 1000) if shared_uri.startswith("file:") else scaled(6, 40)
    choose, contents, step = random.Random(0), Contents(), 1
    interrupted, landed = Counter(), 0
    statekeep.open(shared_uri).close()

    for _ in range(kills):
        for acknowledged in kill_a_writer(shared_uri, step, contents, choose):
            contents, step = predict(acknowledged, contents), acknowledged + 1
        finished = predict(step, contents)
        with statekeep.open(shared_uri) as keep:
            found = observe(keep)
            # Part by part, since delete_thread is one step for each.
            for part, before, after in zip(found, contents, finished, strict=True):
                assert part in (before, after)
            perform(keep, step, contents)
            assert observe(keep) == finished
            for number in finished.checkpoints:
                state = keep.checkpointer.load_state("t", checkpoint_id=str(number))
                assert state == [payload(1), payload(number)]
        interrupted[kind_of(step)] += 1
        landed += found != contents
        contents, step = finished, step + 1

    with statekeep.open(shared_uri) as keep:
        keep.sweep()
        assert keep.verify() == []
        assert observe(keep) == contents
        assert not list(tmp_path.rglob("*.new"))
        keep.erase_thread("t")
        keep.store.delete("k")
    connection = connect(shared_uri)
    left = connection.store.scan("", "", 1000)
    connection.close()
    assert [key for key in left if not key.startswith(("meta/", "secret/"))] == []
    print(f"{kills} kills in {step - 1} steps: {dict(interrupted)}; {landed} had landed")


def test_an_upgrade_that_is_killed_again_and_again_hides_nothing(shared_uri):
    names = [f"{number:02}" for number in range(scaled(12, 60))]

    def upgrade(last):
        def progress(done, _):
            if done == last:  # the next threads are being entered meanwhile
                os.kill(os.getpid(), signal.SIGKILL)

        statekeep.open(shared_uri).upgrade(progress=progress)

    with statekeep.open(shared_uri) as keep:
        for name in names:
            keep.conversation(name).add_messages([name])
    as_format_1(shared_uri)
    for last in range(1, len(names) // 2, 3):
        with child(upgrade, last) as upgrader:
            upgrader.process.join()
        assert upgrader.process.exitcode == -signal.SIGKILL
        with statekeep.open(shared_uri) as keep:
            keep.checkpointer.delete_thread(names.pop(last))
    with statekeep.open(shared_uri) as keep:
        assert keep.upgrade() == len(names)
        assert keep.checkpointer.list_threads() == names
        assert_catalog_is_true(keep)
        assert keep.verify() == []


def files_in(folder):
    """Everything but the lock files and the stamp, which hold nothing and stay."""
    paths = (path for path in folder.rglob("*") if path.parent.name != ".locks" or path.suffix)
    return {path: path.is_file() and path.read_bytes() for path in paths if path.suffix != ".stamp"}


@pytest.mark.parametrize(
    "write",
    [
        lambda keep: keep.store.set("k", "new"),
        lambda keep: keep.store.set("long" * 100, "new"),
        lambda keep: keep.checkpointer.prune("t", keep_last=1),
        lambda keep: keep.checkpointer.save_state("other", "new"),
    ],
    ids=["set", "long name", "prune", "first save"],
)
def test_sweep_removes_what_a_writer_killed_before_its_rename_left(tmp_path, write):
    def die_before_renaming(keep):
        def replace(source, target, rename=os.replace):
            if os.path.isdir(os.path.dirname(target)):
                os.kill(os.getpid(), signal.SIGKILL)
            rename(source, target)

        os.replace = replace
        write(keep)

    with statekeep.open(tmp_path) as keep:
        keep.store.set("k", "old")
        for state in ("first", "second"):
            keep.checkpointer.save_state("t", state)
        before = files_in(tmp_path)
        with child(die_before_renaming, keep) as writer:
            writer.process.join()
        assert files_in(tmp_path) != before
        keep.sweep()
    assert files_in(tmp_path) == before


LAST_WRITES = {
    "append": (
        lambda keep, n: keep.conversation("t").add_messages([f"{n}a", f"{n}b", b"\0" * 20]),
        lambda keep: keep.conversation("t").list_messages(),
    ),
    "save": (
        lambda keep, n: keep.checkpointer.save_state("t", ["x" * 99, n], attachments={"a": n}),
        lambda keep: keep.checkpointer.load_checkpoint("t").model_dump(exclude={"checkpoint"}),
    ),
}


@pytest.mark.parametrize("zero_filled", [False, True], ids=["cut", "zero-filled"])
@pytest.mark.parametrize("kind", LAST_WRITES)
def test_a_last_write_torn_at_any_byte_is_all_there_or_not_at_all(tmp_path, kind, zero_filled):
    write, read = LAST_WRITES[kind]
    with statekeep.open(tmp_path, sync=False, cache_bytes=0) as keep:
        write(keep, 0)
        write(keep, 1)
        [log] = tmp_path.rglob("*.log")
        old, acknowledged = log.read_bytes(), read(keep)
        write(keep, 2)
        new, finished = log.read_bytes(), read(keep)

        for cut in range(len(old), len(new)):
            torn = new[:cut].ljust(len(new) if zero_filled else 0, b"\0")
            log.write_bytes(torn)
            # Zeros can spare all that matters: the last two bytes only guard the rest.
            if torn[: len(new) - 2] == new[:-2] and zero_filled:
                assert read(keep) == finished
                continue
            assert read(keep) == acknowledged
            assert keep.verify() == []
            assert log.read_bytes() == torn
            if cut % 2:
                keep.sweep()
                assert log.read_bytes() == old
            write(keep, 2)
            assert read(keep) == finished
            assert log.stat().st_size == len(new)
    print(f"{len(new) - len(old)} cuts")
