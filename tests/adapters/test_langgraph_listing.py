"""What LangGraph's listings cost in statements and bytes."""

# ruff: noqa: E402
import random
from contextlib import contextmanager

from support.packages import require

require("langgraph")

from langgraph.checkpoint.base import empty_checkpoint

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver
from support.graphs import chat, thread
from support.proxy import proxy_to


def put(saver, name, **metadata):
    return saver.put(thread(name, checkpoint_ns=""), empty_checkpoint(), metadata, {})


@contextmanager
def metered(postgres, uri):
    with proxy_to(postgres.port, b"") as proxy, statekeep.open(proxy.reroute(uri)) as keep:
        saver = StatekeepSaver(keep)
        proxy.requests = proxy.reply_bytes = 0
        yield saver, proxy


def test_500_threads_are_read_in_batches(postgres, postgres_uri):
    with statekeep.open(postgres_uri) as keep:
        for number in range(500):
            put(StatekeepSaver(keep), f"t{number}", step=0, odd=number % 2, run_id=f"r{number}")
        keep.checkpointer.save_state("foreign", 1, metadata={"odd": 1, "run_id": "r7"})
    with metered(postgres, postgres_uri) as (saver, proxy):
        found = saver.list(None, filter={"odd": 1}, limit=5)
        assert [each.metadata["run_id"] for each in found] == [f"r{499 - 2 * n}" for n in range(5)]
        assert proxy.requests <= 25
    with metered(postgres, postgres_uri) as (saver, proxy):
        saver.delete_for_runs(["r7"])
        assert proxy.requests <= 25
        left = saver.keep.checkpointer.list_threads()
        assert (len(left), "t7" in left, "foreign" in left) == (500, False, True)


def test_a_filtered_history_stops_at_its_match(postgres, postgres_uri):
    costs = []
    for name, steps in (("short", 40), ("long", 200)):
        with statekeep.open(postgres_uri) as keep:
            for step in range(steps):
                checkpoint = empty_checkpoint()
                # Unlike its neighbours, so that it is stored whole and loading it reads no other.
                checkpoint["channel_values"] = {"noise": random.Random(step).randbytes(3000)}
                notes = {"step": step, "age": steps - step}
                StatekeepSaver(keep).put(thread(name, checkpoint_ns=""), checkpoint, notes, {})
        with metered(postgres, postgres_uri) as (saver, proxy):
            graph = chat(saver)
            (found,) = graph.get_state_history(thread(name), filter={"age": 4}, limit=1)
            assert found.metadata["step"] == steps - 4
            costs.append(proxy.reply_bytes)
            (oldest,) = graph.get_state_history(thread(name), filter={"step": 0}, limit=1)
            assert oldest.metadata["age"] == steps
    assert costs[1] <= 1.2 * costs[0]
