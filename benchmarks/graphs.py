"""LangGraph: one thread of a `MessagesState` graph, on each saver."""

import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypedDict

import boto3
import pymongo
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel._messages import _messages_delta_reducer
from langgraph_checkpoint_aws import DynamoDBSaver, ValkeySaver

import statekeep
from benchmarks.measuring import (
    Figures,
    expect,
    folder_bytes,
    in_new_process,
    local_uri,
    texts,
    timed,
)
from statekeep_adapters.langgraph import StatekeepSaver
from support import clouds
from support.postgres import postgres_server
from support.redis import redis_server

CONFIG: Any = {"configurable": {"thread_id": "thread"}}
Opener = Callable[[], AbstractContextManager[Any]]


class DeltaState(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer)]


class References:
    """A serializer for the floor: a saver that keeps objects and encodes nothing."""

    def dumps_typed(self, obj: Any) -> tuple[str, Any]:
        return "reference", obj

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return data[1]


def _floor() -> AbstractContextManager[Any]:
    return nullcontext(InMemorySaver(serde=References()))


@contextmanager
def open_ours(uri: str) -> Iterator[Any]:
    with statekeep.open(uri) as keep:
        yield StatekeepSaver(keep)


@contextmanager
def open_postgres(uri: str) -> Iterator[Any]:
    with PostgresSaver.from_conn_string(uri) as saver:
        saver.setup()
        yield saver


def script_of(turns: int) -> list[tuple[str, str]]:
    return list(zip(texts(turns, 300, seed=1), texts(turns, 1000, seed=2), strict=True))


def chat_graph(saver: Any, state: Any, replies: Iterator[str]) -> Any:
    builder: Any = StateGraph(state)
    builder.add_node("model", lambda _: {"messages": [AIMessage(next(replies))]})
    return builder.add_edge(START, "model").compile(checkpointer=saver)


def _check(state: dict[str, Any], turns: int) -> None:
    expect([m.content for m in state["messages"]], [t for turn in script_of(turns) for t in turn])


def _converse(opener: Opener, state: Any, turns: int) -> Figures:
    script = script_of(turns)
    with opener() as saver:
        graph = chat_graph(saver, state, (reply for _, reply in script))
        gc.collect()  # now, so that garbage from the imports is not collected in a timed turn
        times = []
        for question, _ in script:
            seconds, final = timed(
                partial(graph.invoke, {"messages": [HumanMessage(question)]}, CONFIG)
            )
            times.append(seconds)
    _check(final, turns)
    return {"total": sum(times), "last turns": sum(times[-50:]) / len(times[-50:])}


def _first_load(opener: Opener, state: Any, turns: int) -> float:
    with opener() as saver:
        seconds, snapshot = timed(partial(chat_graph(saver, state, iter(())).get_state, CONFIG))
    _check(snapshot.values, turns)
    return seconds


def _run(
    opener: Opener, turns: int, stored: Callable[[], int], state: Any = MessagesState
) -> Figures:
    before = stored()
    figures = in_new_process(_converse, opener, state, turns)
    figures["bytes"] = stored() - before
    return figures | {"first load": in_new_process(_first_load, opener, state, turns)}


def measure(folder: Path, saver: str, turns: int) -> Figures:
    if saver == "floor":
        return in_new_process(_converse, _floor, MessagesState, turns)
    if saver in ("postgresql", "PostgresSaver"):
        with postgres_server() as server:
            size = "SELECT coalesce(sum(pg_total_relation_size(relid)), 0) FROM pg_stat_user_tables"
            opener: Opener = partial(
                open_ours if saver == "postgresql" else open_postgres, server.uri
            )
            return _run(opener, turns, lambda: int(server.sql(size)[0][0]))
    if saver in ("redis", "ValkeySaver"):
        # The server's own default, for both savers.
        with redis_server("valkey-server", folder, "--appendonly", "no") as server:
            ours = partial(open_ours, f"{server.uri}?sync=false")
            opener = ours if saver == "redis" else partial(ValkeySaver.from_conn_string, server.uri)
            return _run(opener, turns, lambda: int(server.client.info("memory")["used_memory"]))
    if saver in ("mongodb", "MongoDBSaver"):
        with clouds.mongodb(folder) as server, pymongo.MongoClient[Any](server.address) as client:
            opener = partial(open_ours if saver == "mongodb" else _mongo, f"{server.address}/db")
            return _run(opener, turns, lambda: int(client.db.command("dbStats")["dataSize"]))
    if saver in ("dynamodb", "DynamoDBSaver"):
        with clouds.dynalite() as url:
            opener = partial(open_ours, f"dynamodb://table?endpoint_url={url}")
            if saver == "DynamoDBSaver":
                opener = partial(_dynamo, url)
            return _run(opener, turns, partial(_table_bytes, url))
    if saver in ("file", "sqlite"):
        return _run(
            partial(open_ours, local_uri(saver, folder)), turns, partial(folder_bytes, folder)
        )
    state = {"SqliteSaver": MessagesState, "DeltaChannel": DeltaState}[saver]
    return _run(partial(_sqlite, folder), turns, partial(folder_bytes, folder), state)


def _sqlite(folder: Path) -> AbstractContextManager[Any]:
    return SqliteSaver.from_conn_string(str(folder / "peer.db"))


def _mongo(uri: str) -> AbstractContextManager[Any]:
    """With the same promise as statekeep: a write that has returned is in the journal."""
    return MongoDBSaver.from_conn_string(f"{uri}?w=majority&journal=true", "db")


def _dynamo(url: str) -> AbstractContextManager[Any]:
    client: Any = boto3.client("dynamodb", endpoint_url=url)
    if not client.list_tables()["TableNames"]:
        keys = {"PK": "HASH", "SK": "RANGE"}
        client.create_table(
            TableName="table",
            AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in keys],
            KeySchema=[{"AttributeName": name, "KeyType": kind} for name, kind in keys.items()],
            BillingMode="PAY_PER_REQUEST",
        )
        client.get_waiter("table_exists").wait(TableName="table", WaiterConfig={"Delay": 1})
    return nullcontext(DynamoDBSaver(table_name="table", endpoint_url=url))


def _table_bytes(url: str) -> int:
    client: Any = boto3.client("dynamodb", endpoint_url=url)
    scans = (
        client.get_paginator("scan").paginate(TableName=t)
        for t in client.list_tables()["TableNames"]
    )
    items = (item for scan in scans for page in scan for item in page["Items"])
    return sum(len(name) + len(*value.values()) for item in items for name, value in item.items())
