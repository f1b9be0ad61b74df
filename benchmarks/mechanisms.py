"""What each special mechanism of the core buys: the same work with it, and with it switched off.

Run it with `nox -s mechanisms`. The two take turns, and each figure is the median of 7 runs.
"""

import argparse
import asyncio
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

import statekeep
from benchmarks import report
from benchmarks.measuring import atypical, chat, folder_bytes, texts, timed, typical
from statekeep_adapters.langgraph import StatekeepSaver
from support.offline import stay_offline

_RUNS = 7
_POOL = ThreadPoolExecutor(32)


def async_append(keep: statekeep.Keep, folder: Path) -> float:
    add = keep.conversation("t").aadd_messages
    return asyncio.run(atypical(add, [[message] for message in chat(1000)]))[0] * 1e6


def fan_out(keep: statekeep.Keep, folder: Path) -> float:
    def attach(number: int) -> None:
        keep.checkpointer.attach("t", "c", {str(number): number})

    with ThreadPoolExecutor(32) as pool:
        return timed(lambda: list(pool.map(attach, range(1000))))[0] * 1e3


def stored_kilobytes(keep: statekeep.Keep, folder: Path) -> float:
    replies = iter(texts(100, 1000, seed=1))

    def reply(state: MessagesState) -> Any:
        return {"messages": [("ai", next(replies))]}

    builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
    graph: Any = builder.compile(StatekeepSaver(keep))
    for question in texts(100, 300):
        graph.invoke({"messages": [("user", question)]}, {"configurable": {"thread_id": "t"}})
    return folder_bytes(folder) / 1e3


def save_and_load(keep: statekeep.Keep, folder: Path) -> float:
    state = {"messages": [AIMessage(text, id=str(n)) for n, text in enumerate(texts(1000, 650))]}

    def step(_: int) -> None:
        keep.checkpointer.save_state("t", state)
        keep.checkpointer.load_state("t")

    return typical(step, range(20))[0] * 1e3


def last_20(keep: statekeep.Keep, folder: Path) -> float:
    conversation = keep.conversation("t")
    conversation.add_messages(chat(100))
    return typical(lambda _: conversation.list_messages(last=20), range(1000))[0] * 1e6


def _in_executor(_: object, call: Callable[[], Any], queue: object = None) -> Any:
    return asyncio.get_running_loop().run_in_executor(_POOL, call)


class Mechanism(NamedTuple):
    name: str
    work: str
    measure: Callable[[statekeep.Keep, Path], float]
    #: A private name in `statekeep`, and what switches the mechanism off when put in its place.
    target: str
    off: object


MECHANISMS = [
    Mechanism(
        "Own workers, in place of `ThreadPoolExecutor`",
        "A durable async append, µs",
        async_append,
        "_runtime.workers.Workers.submit",
        _in_executor,
    ),
    Mechanism(
        "Batching attachments",
        "1,000 attachments from 32 OS threads, ms",
        fan_out,
        "_states.batching._LARGEST",
        -1,
    ),
    Mechanism(
        "Compressing small records in series",
        "100 LangGraph turns, KB stored",
        stored_kilobytes,
        "_states.series._LARGEST",
        0,
    ),
    Mechanism(
        "Packing a list of models as one run",
        "Saving and loading 1,000 messages, ms",
        save_and_load,
        "_codec.model_lists._SHORTEST",
        10**9,
    ),
    Mechanism(
        "Keeping the newest messages unpacked",
        "The last 20 messages, µs",
        last_20,
        "_messages.log._TAIL_BYTES",
        0,
    ),
]


def _run(mechanism: Mechanism, root: str, *, is_on: bool) -> float:
    folder = Path(tempfile.mkdtemp(dir=root))
    off = mock.patch(f"statekeep.{mechanism.target}", mechanism.off)
    with nullcontext() if is_on else off, statekeep.open(folder) as keep:
        return mechanism.measure(keep, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--docs", action="store_true", help="rewrite the page's table")
    options = parser.parse_args()
    stay_offline()
    Path("build").mkdir(exist_ok=True)
    rows = []
    with tempfile.TemporaryDirectory(dir="build") as root:
        for mechanism in MECHANISMS:
            runs = [[_run(mechanism, root, is_on=on) for on in (True, False)] for _ in range(_RUNS)]
            on, off = zip(*runs, strict=True)
            cells = report.with_spread(on), report.with_spread(off), report.standing(on, off)
            rows.append([mechanism.name, mechanism.work, *cells])
    print(
        table := report.table(("Mechanism", "Work, on a folder", "With", "Without", "Result"), rows)
    )
    if options.docs:
        report.write_table("mechanisms", table)


if __name__ == "__main__":
    main()
