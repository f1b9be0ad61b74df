"""Processes that write the same data at once."""

import os
import random
import time
from contextlib import ExitStack, contextmanager
from itertools import pairwise

import pytest

import statekeep
from statekeep import ConflictError
from support.catalog import assert_catalog_is_true
from support.children import FORK, child, in_children
from support.formats import as_format_1
from support.scale import scaled

PROCESSES = 8


def filler(*seed, size):
    """Bytes that only this seed gives, so that a reader can tell a whole value from a mix."""
    return random.Random(repr(seed)).randbytes(size)


def extend_state(checkpointer, entry):
    """Load, add `entry`, and save if nobody else has. Returns the states that it saw."""
    seen = []
    while True:
        saved = checkpointer.load_checkpoint("shared")
        entries = saved.state["entries"] if saved else []
        if saved:
            assert saved.state["filler"] == filler(entries[-1], size=3000)
        seen.append(entries)
        state = {"entries": [*entries, entry], "filler": filler(entry, size=3000)}
        try:
            checkpointer.save_state("shared", state, if_latest=saved and saved.checkpoint.id)
        except ConflictError:
            continue
        return seen


def use_doomed_thread(keep, entry, *, delete):
    """Write to and read from a thread that others keep deleting."""
    conversation = keep.conversation("doomed")
    keep.checkpointer.save_state("doomed", (entry, filler(entry, size=150_000)))
    conversation.add_messages([(entry, 0), (entry, 1)])
    if state := keep.checkpointer.load_state("doomed"):
        assert state[1] == filler(state[0], size=150_000)
    assert_whole_batches(conversation.list_messages())
    if delete:
        keep.checkpointer.delete_thread("doomed")


def assert_whole_batches(messages):
    firsts = [entry for entry, _ in messages[::2]]
    assert messages == [(entry, half) for entry in firsts for half in (0, 1)]
    assert len(set(firsts)) == len(firsts)


def assert_each_once_in_order(entries, rounds):
    for number in range(PROCESSES):
        assert [turn for writer, turn in entries if writer == number] == list(range(rounds))


def test_nothing_is_lost_doubled_or_invented(shared_uri):
    rounds = scaled(3, 10)

    def work(number, start):
        states, conversations = [], []
        start()  # so that they also race to set the store up
        with statekeep.open(shared_uri) as keep:
            conversation = keep.conversation("shared")
            start()
            for turn in range(rounds):
                entry = number, turn
                padding = {"filler": filler(entry, size=6000)}
                conversation.add_messages([(entry, 0), (entry, 1)], metadata=padding)
                [passing] = conversation.add_messages(["passing"])
                keep.store.modify("shared", lambda old, new=entry: [*old, new], default=[])
                states += extend_state(keep.checkpointer, entry)
                assert conversation.delete_message(passing)
                keep.checkpointer.prune("shared", keep_last=3)
                conversations.append([m for m in conversation if m != "passing"])
                assert conversations[-1].count((entry, 1)) == 1
                use_doomed_thread(keep, entry, delete=(number + turn) % 3 == 0)
                if turn % PROCESSES == number:
                    keep.sweep()
        return states, conversations

    sightings = in_children(PROCESSES, work)

    with statekeep.open(shared_uri) as keep:
        messages = keep.conversation("shared").list_messages()
        entries = keep.checkpointer.load_state("shared")["entries"]
        history = keep.checkpointer.history("shared")
        assert_each_once_in_order(keep.store["shared"], rounds)
        assert keep.verify() == []
        assert_catalog_is_true(keep)
    assert_whole_batches(messages)
    assert_each_once_in_order([entry for entry, _ in messages[::2]], rounds)
    assert_each_once_in_order(entries, rounds)
    assert len(history) == 3
    assert all(newer.parent_id == older.id for newer, older in pairwise(history))
    for states, conversations in sightings:
        assert all(seen == entries[: len(seen)] for seen in states)
        assert all(seen == messages[: len(seen)] for seen in conversations)
        assert list(map(len, states)) == sorted(map(len, states))
    print(f"{PROCESSES * rounds} rounds by {PROCESSES} processes")


def test_each_message_is_popped_once(shared_uri):
    """The conversation keeps running empty, so its log is deleted and made again throughout."""
    rounds = scaled(3, 10)

    def work(number, start):
        with statekeep.open(shared_uri) as keep:
            queue, popped = keep.conversation("queue"), []
            start()
            for turn in range(rounds):
                queue.add_messages([(number, turn)])
                popped.append(queue.pop())
            return popped

    popped = [message for each in in_children(PROCESSES, work) for message in each]
    assert sorted(popped) == [(n, turn) for n in range(PROCESSES) for turn in range(rounds)]


def test_an_erase_never_hides_what_is_written_beside_it(shared_uri):
    rounds = scaled(3, 6)

    def work(number, start):
        with statekeep.open(shared_uri) as keep:
            for turn in range(rounds):
                tenant = keep.namespace(f"tenant {turn}")
                start()
                if number == 0:
                    tenant.erase()
                    continue
                tenant.namespace("user").store.set(f"key {number}", turn)
                tenant.namespace("user").conversation("chat").add_messages([number])

    in_children(3, work)
    with statekeep.open(shared_uri) as keep:
        for turn in range(rounds):
            tenant = keep.namespace(f"tenant {turn}")
            user = tenant.namespace("user")
            assert_catalog_is_true(user)
            if len(user.store) or len(user.conversation("chat")):
                assert f"tenant {turn}" in keep.namespaces()
                assert tenant.namespaces() == ["user"]


def use_threads(keep, choose, owners):
    saver, name = keep.checkpointer, choose.choice("abc")
    choose.choice(
        [
            lambda: keep.conversation(name).add_messages(["said"]),
            lambda: keep.conversation(name).pop(),
            lambda: saver.save_state(name, "saved"),
            lambda: saver.clear_state(name),
            lambda: saver.update_thread(name, name="Named", owner=choose.choice(owners)),
            lambda: saver.delete_thread(name),
        ]
    )()


def test_the_catalog_hides_and_revives_no_thread(shared_uri):
    """After each round, the first process compares it with the threads while the rest wait."""
    owners = ["u1", "u10"]

    def work(number, start):
        choose = random.Random(number)
        with statekeep.open(shared_uri) as keep:
            for _ in range(scaled(3, 30)):
                start()
                for _ in range(3):
                    use_threads(keep, choose, owners)
                if number == 0:
                    choose.choice([keep.sweep, lambda: keep.expire_threads(0)])()
                start()
                if number == 0:
                    assert_catalog_is_true(keep, owners)
                    assert keep.verify() == []

    in_children(4, work)


def test_an_upgrade_beside_writers_hides_and_revives_no_thread(shared_uri):
    def write(keep, n):
        keep.conversation(f"{os.getpid()} {n % 8}").add_messages([n])
        keep.checkpointer.delete_thread(f"{os.getpid()} {(n + 3) % 8}")
        use_threads(keep, random.Random(n), [None])

    with statekeep.open(shared_uri) as keep:
        keep.conversation("idle").add_messages(["from before"])
    with statekeep.open(as_format_1(shared_uri)) as keep:
        with flat_out(shared_uri, write, rivals=2):
            keep.upgrade()
        assert_catalog_is_true(keep)
        assert keep.verify() == []


@contextmanager
def flat_out(uri, write, rivals=1):
    """Processes that call `write(keep, n)` without a pause. Gives a list of their counts."""
    stop, going, counts = FORK.Event(), FORK.Barrier(rivals + 1, timeout=120), []

    def work():
        with statekeep.open(uri) as keep:
            written = 0
            while not stop.is_set():
                write(keep, written)
                written += 1
                if written == 6:
                    going.wait()
            return written

    with ExitStack() as stack:
        children = [stack.enter_context(child(work)) for _ in range(rivals)]
        going.wait()
        yield counts
        stop.set()
        counts += [each.result() for each in children]


def slowest(what, operation, times):
    """Starvation shows as an error after two minutes, so the time is only reported."""
    longest = 0
    for n in range(times):
        began = time.monotonic()
        operation(n)
        longest = max(longest, time.monotonic() - began)
        time.sleep(0.05)  # lets the rival get back into its stride
    print(f"slowest of {times} {what}: {longest:.2f} s")


@pytest.mark.parametrize("rivals", scaled([1], [2]))
class TestNoWriterStarves:
    TIMES = scaled(2, 3)

    def test_an_append(self, shared_uri, rivals):
        def add(keep, _):
            keep.conversation("busy").add_messages(["rival"])

        with statekeep.open(shared_uri) as keep:
            conversation = keep.conversation("busy")
            with flat_out(shared_uri, add, rivals) as counts:
                slowest("appends", lambda n: conversation.add_messages([n]), self.TIMES)
            messages = conversation.list_messages()
        assert [message for message in messages if message != "rival"] == list(range(self.TIMES))
        assert messages.count("rival") == sum(counts)

    def test_a_prune(self, shared_uri, rivals):
        def save(keep, n):
            keep.checkpointer.save_state("busy", {"step": n})

        with statekeep.open(shared_uri) as keep:
            checkpointer, removed = keep.checkpointer, []

            def prune(_):
                removed.append(checkpointer.prune("busy", keep_last=5))

            with flat_out(shared_uri, save, rivals) as counts:
                slowest("prunes", prune, self.TIMES)
            assert removed[0] > 0
            assert sum(removed) + len(checkpointer.history("busy")) == sum(counts)

    def test_a_slow_modify(self, shared_uri, rivals):
        def slowly(total):
            time.sleep(0.1)
            return total + 1_000_000

        def increment(keep, _):
            keep.store.modify("busy", lambda total: total + 1, default=0)

        with statekeep.open(shared_uri) as keep:
            with flat_out(shared_uri, increment, rivals) as counts:
                slowest("slow modifies", lambda _: keep.store.modify("busy", slowly), self.TIMES)
            assert keep.store["busy"] == self.TIMES * 1_000_000 + sum(counts)

    def test_a_delete(self, shared_uri, rivals):
        def add(keep, _):
            keep.conversation("busy").add_messages(["rival"])

        with statekeep.open(shared_uri) as keep:
            conversation = keep.conversation("busy")
            conversation.add_messages(["first"])
            with flat_out(shared_uri, add, rivals):
                slowest("deletes", lambda _: keep.checkpointer.delete_thread("busy"), self.TIMES)
            assert "first" not in conversation.list_messages()
