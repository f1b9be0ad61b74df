"""What a worker reads of a long log that it has not seen, or has fallen behind."""

import random
import uuid
from functools import partial
from itertools import islice
from unittest.mock import patch

import pytest

import statekeep
from statekeep._messages.log import MessageLog
from statekeep._states.log import StateLog
from statekeep._storage import key_index
from statekeep._storage.headers import optional_fields
from support.counting import lines_run, log_reads
from support.samples import texts
from support.scale import scaled

SAID = list(islice(texts(650), 10_000))


def cold(uri, action):
    """The sizes of the reads that `action` makes on a new Keep."""
    with statekeep.open(uri) as keep, log_reads(keep) as sizes:
        action(keep)
    return sizes


def random_ids(count, seed=0):
    bits = random.Random(seed).getrandbits
    return [str(uuid.UUID(int=bits(128))) for _ in range(count)]


def add_new(keep, seed=None):
    ids = random_ids(2, seed)
    keep.conversation("t").add_messages(["question", "answer"], ids=ids)


def has_optional_fields(log):
    records = log.read(lambda: list(log.journal.forward(0, log.journal.length)))
    return any(optional_fields(body.header) for _, body in records)


@pytest.mark.parametrize("given", [True, False], ids=["random ids", "made ids"])
def test_finding_an_id_is_flat(memory_uri, given):
    costs = []
    for start, stop in ((0, 1000), (1000, 10_000)):
        with statekeep.open(memory_uri) as keep:
            ids = random_ids(stop - start, stop) if given else None
            ids = keep.conversation("t").add_messages(SAID[start:stop], ids=ids)

        def get(at, keep, ids=ids, start=start):
            assert keep.conversation("t").get_message(ids[at - start]) == SAID[at]

        actions = partial(get, stop - 1), partial(get, start), partial(add_new, seed=stop + 1)
        costs.append([cold(memory_uri, action) for action in actions])
    for small, large in zip(*costs, strict=True):
        assert sum(large) <= min(3 * sum(small), 35_000)
        assert len(large) <= 14
    assert len(costs[1][0]) == 1


@pytest.mark.parametrize(
    ("limit", "hashes"),
    [(None, 2**32), (500, 2**32), (None, 3000)],
    ids=["plain", "limit", "collisions"],
)
def test_cold_workers_find_what_a_dict_would(memory_uri, monkeypatch, limit, hashes):
    real = key_index.xxh32_intdigest
    monkeypatch.setattr(key_index, "xxh32_intdigest", lambda *given: real(*given) % hashes)
    choose, model, names = random.Random(1), {}, []
    for step in range(scaled(45, 300)):
        with statekeep.open(memory_uri) as keep:
            chat = keep.conversation("t", message_limit=limit, override_old_messages=True)
            for name in choose.sample(names, min(3, len(names))):
                assert chat.get_message(name) == model.get(name)
            if names and step % 3 == 0:
                name = choose.choice(names[-40:])
                assert chat.delete_message(name) == (model.pop(name, None) is not None)
            new = [f"{step}\ud800{n}" for n in range(choose.choice([1, 2, 9, 70]))]
            ids = [*choose.sample(names[-400:], min(1, len(names))), *new]
            chat.add_messages([step] * len(ids), ids=ids)
            names += new
            model |= dict.fromkeys(ids, step)
            model = dict(list(model.items())[-(limit or 0) :])
    with statekeep.open(memory_uri) as keep:
        assert [(e.id, e.message) for e in keep.conversation("t").entries()] == list(model.items())
        assert keep.verify() == []


def fill(keep):
    keep.conversation("t").add_messages(SAID[:3000], ids=random_ids(3000))
    for n in range(700):
        keep.checkpointer.save_state("t", SAID[n], track=f"call:{n // 2}")


def start_track(keep):
    track = uuid.uuid4().hex
    assert keep.checkpointer.load_state("t", track=track) is None
    keep.checkpointer.save_state("t", "new", track=track)


def test_a_log_of_format_1_gets_its_index_with_the_first_write_that_missed_it(memory_uri):
    without_pages = patch("statekeep._storage.key_index._carriers", lambda *_: {})
    with statekeep.open(memory_uri) as keep, without_pages:
        fill(keep)
        logs = [kind.of(keep._namespace, "t") for kind in (MessageLog, StateLog)]
        assert not any(map(has_optional_fields, logs))
    for action in (add_new, start_track):
        first, second = (sum(cold(memory_uri, action)) for _ in range(2))
        assert second < 60_000 < 250_000 < first
    with statekeep.open(memory_uri) as keep:
        assert keep.conversation("t").list_messages(limit=3000) == SAID[:3000]
        for n in range(0, 350, 7):
            assert keep.checkpointer.load_state("t", track=f"call:{n}") == SAID[2 * n + 1]


def test_a_copy_has_an_index(memory_uri):
    with statekeep.open("memory://") as source, statekeep.open(memory_uri) as copy:
        fill(source)
        assert source.copy_to(copy).is_complete
        assert source.copy_to(copy).written == 0
        assert all(has_optional_fields(c.of(copy._namespace, "t")) for c in (MessageLog, StateLog))
    assert sum(cold(memory_uri, start_track)) < 60_000
    for n in range(0, 350, 23):
        with statekeep.open(memory_uri) as keep:
            assert keep.checkpointer.load_state("t", track=f"call:{n}") == SAID[2 * n + 1]


def test_a_worker_far_behind_reads_no_more_than_it_returns(memory_uri):
    with statekeep.open(memory_uri) as behind, statekeep.open(memory_uri) as other:
        behind.conversation("t").add_messages(SAID[:100])
        other.conversation("t").add_messages(SAID[100:5000])
        with log_reads(behind) as sizes:
            assert behind.conversation("t").list_messages(last=20) == SAID[4980:5000]
        assert sum(sizes) < 100 * 650
        assert behind.conversation("t").list_messages() == SAID[:5000]


def test_attachments_to_one_checkpoint_take_linear_work():
    def attach(count):
        with statekeep.open("memory://") as keep:
            keep.checkpointer.save_state("t", 0, checkpoint_id="c")
            for n in range(count):
                keep.checkpointer.attach("t", "c", {f"{n}/0": n}, if_absent=[f"{n}/0"])
            assert len(keep.checkpointer.load_checkpoint("t").attachments) == count

    attach(1)
    assert lines_run(lambda: attach(1000)) <= 11 * lines_run(lambda: attach(100))


def test_reading_a_whole_conversation_takes_little_work_and_is_kept(memory_uri):
    with statekeep.open(memory_uri) as keep:
        keep.conversation("t").add_messages(SAID)
    with statekeep.open(memory_uri) as keep:
        chat = keep.conversation("t")
        assert lines_run(chat.list_messages) < 14 * len(SAID)
        chat.add_messages(["more"])
        assert lines_run(chat.list_messages) < 4 * len(SAID)
        assert chat.list_messages() == [*SAID, "more"]
