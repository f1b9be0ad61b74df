"""Attachments that are made at the same moment share an append."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

import statekeep
from statekeep._states.log import StateLog
from support.programs import wait_until


class Gate:
    """Holds up the first append until the others are in line, and can fail the second."""

    def __init__(self, keep, monkeypatch, *, fail_second):
        self.sizes, self.opened = [], Event()
        logs = keep._engine.logs
        append = logs.append

        def gated(key, records, if_version):
            self.sizes.append(len(records))
            self.opened.wait()
            if fail_second and len(self.sizes) == 2:
                raise statekeep.BackendError("The disk is full.")
            return append(key, records, if_version)

        monkeypatch.setattr(logs, "append", gated)

    def started(self):
        assert self.sizes


def waiting(keep):
    return keep.checkpointer._log("t").batch.waiting


@pytest.mark.parametrize("fail_second", [False, True])
def test_each_attachment_is_stored_once_or_its_caller_is_told(file_uri, monkeypatch, fail_second):
    keep = statekeep.open(file_uri)
    checkpointer, gate = keep.checkpointer, Gate(keep, monkeypatch, fail_second=fail_second)

    def attach(number):
        items = {f"own {number}": number, "contested": number}
        checkpointer.attach("t", "cba"[number % 3], items, if_absent=["contested"])

    def all_waiting(count):
        assert len(waiting(keep)) == count

    with ThreadPoolExecutor(10) as pool:
        pool.submit(checkpointer.save_state, "t", "first", checkpoint_id="a")
        wait_until(gate.started, "the first append")
        calls = []
        for number in range(9):
            calls.append(pool.submit(attach, number))
            wait_until(lambda: all_waiting(len(calls)), "the line")
        gate.opened.set()
    stored = [number for number, call in enumerate(calls) if not call.exception()]
    assert gate.sizes == ([1, 9, 8] if fail_second else [1, 9])
    assert len(stored) == gate.sizes[-1]
    for name in "bc":
        checkpointer.save_state("t", "later", checkpoint_id=name)
    for place, name in enumerate("cba"):
        mine = [number for number in stored if number % 3 == place]
        saved = statekeep.open(file_uri).checkpointer.load_checkpoint("t", checkpoint_id=name)
        assert saved.attachments == {f"own {n}": n for n in mine} | {"contested": mine[0]}


def test_a_save_takes_along_an_attachment_that_is_in_line(file_uri, monkeypatch):
    keep = statekeep.open(file_uri)
    checkpointer = keep.checkpointer
    checkpointer.save_state("t", 1, checkpoint_id="a")
    gate, in_line, saved = Gate(keep, monkeypatch, fail_second=False), Event(), Event()
    gate.opened.set()
    try_attach = StateLog._try_attach

    def after_the_save(*arguments, **options):
        in_line.set()
        saved.wait()
        try_attach(*arguments, **options)

    monkeypatch.setattr(StateLog, "_try_attach", after_the_save)
    with ThreadPoolExecutor(1) as pool:
        attached = pool.submit(checkpointer.attach, "t", "a", {"item": 1})
        in_line.wait()
        checkpointer.save_state("t", 2, checkpoint_id="b")
        saved.set()
    attached.result()
    assert gate.sizes == [2]
    assert checkpointer.load_checkpoint("t", checkpoint_id="a").attachments == {"item": 1}
