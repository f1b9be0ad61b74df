"""A LangGraph service on PostgreSQL: a cold worker, the sidebar, and the event loop's gap."""

import asyncio
import gc
import statistics
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from swarmstate.backends.postgres import PostgresStore
from swarmstate.integrations.langgraph import SwarmStateSaver

import statekeep
from benchmarks.graphs import (
    CONFIG,
    Opener,
    chat_graph,
    check_copies,
    open_ours,
    open_postgres,
    script_of,
)
from benchmarks.measuring import Figures, expect, timed
from statekeep_adapters.langgraph import StatekeepSaver
from support.postgres import postgres_server

_COLD_TURNS, _LISTINGS, _PAGE, _OWNERS = 9, 15, 20, 1000
_MODEL_SECONDS, _TICK_SECONDS = 0.05, 0.001


def _cold(server: Any, is_ours: bool, turns: int) -> Figures:
    opener: Opener = partial(open_ours if is_ours else open_postgres, server.uri)
    script = script_of(turns + _COLD_TURNS)
    said = [
        message for asked, reply in script for message in (HumanMessage(asked), AIMessage(reply))
    ]
    # The peer reads only its latest checkpoint, and would take minutes to write the others.
    at_once = 0 if is_ours else turns - 1
    replies, times = (reply for _, reply in script[at_once:]), []
    with opener() as saver:
        graph = chat_graph(saver, MessagesState, replies)
        for turn in range(at_once, turns):
            graph.invoke(
                {"messages": said[0 if turn == at_once else 2 * turn : 2 * turn + 1]}, CONFIG
            )
    for turn in range(turns, len(script)):
        with opener() as saver:
            graph = chat_graph(saver, MessagesState, replies)
            gc.collect()
            seconds, state = timed(partial(graph.invoke, {"messages": [said[2 * turn]]}, CONFIG))
        times.append(seconds)
    expect([message.content for message in state["messages"]], [m.content for m in said])
    return {"turn": statistics.median(times)}


def _owner(number: int, threads: int) -> str:
    return f"user {number % min(_OWNERS, threads // _PAGE)}"


def _make_threads(uri: str, threads: int, numbers: range) -> None:
    with statekeep.open(uri) as keep:
        for number in numbers:
            keep.checkpointer.update_thread(str(number), owner=_owner(number, threads))


def _listings(listing: Callable[[str | None], list[str]], threads: int) -> Figures:
    owner, figures = _owner(0, threads), {}
    for figure, wanted in (("all", None), ("owner", owner)):
        runs = [timed(partial(listing, wanted)) for _ in range(_LISTINGS)]
        numbers = (n for n in reversed(range(threads)) if wanted in (None, _owner(n, threads)))
        expect([found for _, found in runs], [list(map(str, numbers))[:_PAGE]] * _LISTINGS)
        figures[figure] = statistics.median(seconds for seconds, _ in runs)
    return figures


def _our_sidebar(server: Any, threads: int) -> Figures:
    make = partial(_make_threads, server.uri, threads)
    # The two halves are in no order between them, so each owner's threads are in one half.
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(make, [range(half, threads - _PAGE, 2) for half in (0, 1)]))
    make(range(threads - _PAGE, threads))
    server.sql("VACUUM ANALYZE")
    with statekeep.open(server.uri) as keep:
        recent = partial(keep.checkpointer.recent_threads, limit=_PAGE)

        def listing(owner: str | None) -> list[str]:
            return [each.thread_id for each in (recent(owner) if owner else recent()).threads]

        return _listings(listing, threads)


def _peers_sidebar(server: Any, threads: int) -> Figures:
    with open_postgres(server.uri) as saver:
        chat_graph(saver, MessagesState, iter(["Hello"])).update_state(CONFIG, {"messages": []})
        server.sql(
            """WITH model AS (DELETE FROM checkpoints RETURNING checkpoint, metadata)
            INSERT INTO checkpoints (thread_id, checkpoint_id, checkpoint, metadata)
            SELECT n, lpad(n::text, 36, '0'), checkpoint,
                metadata || jsonb_build_object('user_id', 'user ' || mod(n, %s))
            FROM model, generate_series(0, %s - 1) n""",
            [min(_OWNERS, threads // _PAGE), threads],
        )
        server.sql("VACUUM ANALYZE")

        def listing(owner: str | None) -> list[str]:
            found = saver.list(None, filter={"user_id": owner} if owner else None, limit=_PAGE)
            return [each.config["configurable"]["thread_id"] for each in found]

        return _listings(listing, threads)


@asynccontextmanager
async def _async_saver(uri: str, name: str) -> AsyncIterator[Any]:
    if name == "postgresql":
        async with StatekeepSaver(uri) as ours:
            yield ours
    elif name == "swarmstate":
        store: Any = PostgresStore(uri)
        with closing(store):
            yield SwarmStateSaver(store)
    else:
        async with AsyncPostgresSaver.from_conn_string(uri) as peer:
            await peer.setup()
            yield peer


async def _crowd(uri: str, contender: str, threads: int) -> Figures:
    script, gaps = dict(script_of(2)), []

    async def model(state: MessagesState) -> dict[str, Any]:
        await asyncio.sleep(_MODEL_SECONDS)
        return {"messages": [AIMessage(script[str(state["messages"][-1].content)])]}

    async def converse(name: object) -> Any:
        for question in script:
            config = {"configurable": {"thread_id": str(name)}}
            state = await graph.ainvoke({"messages": [HumanMessage(question)]}, config)
        expect([m.content for m in state["messages"]], [t for turn in script.items() for t in turn])
        return state

    async def tick() -> None:
        while True:
            began = time.perf_counter()
            await asyncio.sleep(_TICK_SECONDS)
            gaps.append(time.perf_counter() - began)

    async with _async_saver(uri, contender) as saver:
        builder: Any = StateGraph(MessagesState).add_node(model).add_edge(START, "model")
        graph = builder.compile(checkpointer=saver)
        warm_up = await converse("warm-up")
        load = partial(graph.get_state, {"configurable": {"thread_id": "warm-up"}})
        await asyncio.to_thread(check_copies, warm_up, load)
        gc.collect()
        ticking = asyncio.create_task(tick())
        await asyncio.sleep(0)
        began = time.perf_counter()
        await asyncio.gather(*map(converse, range(threads)))
        ticking.cancel()
        return {"gap": max(gaps), "total": time.perf_counter() - began}


def measure(folder: Path, saver: str, work: str, size: int) -> Figures:
    is_ours = saver == "postgresql"
    with postgres_server() as server:
        if work == "cold":
            return _cold(server, is_ours, size)
        if work == "sidebar":
            return (_our_sidebar if is_ours else _peers_sidebar)(server, size)
        return asyncio.run(_crowd(server.uri, saver, size))
