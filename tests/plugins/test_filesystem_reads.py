"""A log file is read from its end. What reads of its earlier records cost, and what they give."""

import os
import random

import pytest

import statekeep
from statekeep_filesystem._frames import LogFile

KEY = "states/74"


@pytest.fixture
def logs(tmp_path):
    with statekeep.open(tmp_path, sync=False) as keep:
        yield keep._engine.logs


def test_the_first_load_of_a_long_thread_reads_its_file_about_once(tmp_path, monkeypatch):
    text, state = random.Random(0), []
    with statekeep.open(tmp_path, sync=False) as keep:
        for _ in range(1500):
            state.append(text.randbytes(500))
            keep.checkpointer.save_state("t", state)
    sizes, read = [], LogFile._read

    def counted(log, start, stop):
        sizes.append(stop - start)
        return read(log, start, stop)

    monkeypatch.setattr(LogFile, "_read", counted)
    with statekeep.open(tmp_path) as keep:
        assert keep.checkpointer.load_state("t") == state
    [file] = tmp_path.glob("states/*.log")
    assert 0 < sum(sizes) < 3 * os.path.getsize(file)


def test_reads_in_any_order_give_their_records(logs):
    chance = random.Random(0)
    records = [chance.randbytes(chance.randint(1, 3000)) for _ in range(100)]
    logs.append(KEY, records, None)
    for _ in range(300):
        start, stop = sorted(chance.sample(range(101), 2))
        assert logs.read(KEY, start, stop).records == records[start:stop]


def test_a_read_after_a_rewrite_gives_the_new_records(logs):
    version = logs.append(KEY, [b"old%d" % n for n in range(10)], None)
    assert logs.read(KEY, 5, 6).records == [b"old5"]
    logs.rewrite(KEY, [b"%d" % n for n in range(20)], version)
    assert logs.read(KEY, 3, 5).records == [b"3", b"4"]


@pytest.mark.parametrize("size", [1, 4, 30, 100])
def test_a_read_after_the_file_was_restored_and_grew_again_gives_the_new_records(
    logs, tmp_path, size
):
    version = logs.append(KEY, [b"first"], None)
    [file] = tmp_path.glob("states/*.log")
    backup = file.read_bytes()
    logs.append(KEY, [b"lost"] * 10, version)
    assert logs.read(KEY, 9, 10).records == [b"lost"]
    file.write_bytes(backup)
    records = [bytes([n]) * size for n in range(10)]
    logs.append(KEY, records, version)
    assert logs.read(KEY, 2, 4).records == records[1:3]
