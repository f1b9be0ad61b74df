"""LangGraph: threads of a `MessagesState` graph, on each saver."""

import gc
import resource
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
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
from swarmstate.backends.disk import DiskStore
from swarmstate.integrations.langgraph import SwarmStateSaver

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

CONFIG: Any = {"configurable": {"thread_id": "0"}}
Opener = Callable[[], AbstractContextManager[Any]]


class DeltaState(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer)]


class References:
    """A serializer for the floor: a saver that keeps objects and encodes nothing."""

    def dumps_typed(self, obj: Any) -> tuple[str, Any]:
        return "reference", obj

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return data[1]


class SyncedDiskStore(DiskStore):
    """swarmstate's SQLite store, made to sync each commit. It has no option for that."""

    def _connect(self) -> sqlite3.Connection:
        is_new = not hasattr(self._local, "conn")
        connection = super()._connect()
        if is_new:
            connection.execute("PRAGMA synchronous=FULL")
        return connection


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


def _check(state: dict[str, Any], script: list[tuple[str, str]]) -> None:
    expect([m.content for m in state["messages"]], [text for turn in script for text in turn])


def check_copies(returned: dict[str, Any], load: Callable[[], Any]) -> None:
    """Fail if editing the messages of a turn, or of a load, changes what the saver holds."""
    said = [message.content for message in returned["messages"]]
    for _ in range(2):
        for message in returned["messages"]:
            message.content = "edited"
        returned = load().values
        expect([message.content for message in returned["messages"]], said)


def _converse(opener: Opener, state: Any, turns: int, threads: int) -> Figures:
    script, times = script_of(turns * threads), []
    with opener() as saver:
        graph = chat_graph(saver, state, (reply for _, reply in script))
        gc.collect()  # now, so that garbage from the imports is not collected in a timed turn
        for thread in range(threads):
            config = {"configurable": {"thread_id": str(thread)}}
            part = script[thread * turns : (thread + 1) * turns]
            for question, _ in part:
                turn = partial(graph.invoke, {"messages": [HumanMessage(question)]}, config)
                seconds, final = timed(turn)
                times.append(seconds)
            _check(final, part)
        if opener is not _floor:
            check_copies(final, partial(graph.get_state, config))
    return {"total": sum(times), "last turns": sum(times[-50:]) / len(times[-50:])}


def _first_load(opener: Opener, state: Any, turns: int) -> float:
    with opener() as saver:
        seconds, snapshot = timed(partial(chat_graph(saver, state, iter(())).get_state, CONFIG))
    _check(snapshot.values, script_of(turns))
    return seconds


def measure(folder: Path, saver: str, turns: int, threads: int = 1) -> Figures:
    def run(opener: Opener, stored: Callable[[], int], state: Any = MessagesState) -> Figures:
        before = stored()
        figures = in_new_process(_converse, opener, state, turns, threads)
        figures["bytes"] = stored() - before
        if threads == 1:
            figures["first load"] = in_new_process(_first_load, opener, state, turns)
        return figures

    if saver == "floor":
        return in_new_process(_converse, _floor, MessagesState, turns, threads)
    if saver in ("postgresql", "PostgresSaver"):
        with postgres_server() as server:
            size = "SELECT coalesce(sum(pg_total_relation_size(relid)), 0) FROM pg_stat_user_tables"
            opener: Opener = partial(
                open_ours if saver == "postgresql" else open_postgres, server.uri
            )
            return run(opener, lambda: int(server.sql(size)[0][0]))
    if saver in ("redis", "ValkeySaver"):
        # The server's own default, for both savers.
        with redis_server("valkey-server", folder, "--appendonly", "no") as server:
            ours = partial(open_ours, f"{server.uri}?sync=false")
            opener = ours if saver == "redis" else partial(ValkeySaver.from_conn_string, server.uri)
            return run(opener, lambda: int(server.client.info("memory")["used_memory"]))
    if saver in ("mongodb", "MongoDBSaver"):
        with clouds.mongodb(folder) as server, pymongo.MongoClient[Any](server.address) as client:
            opener = partial(open_ours if saver == "mongodb" else _mongo, f"{server.address}/db")
            return run(opener, lambda: int(client.db.command("dbStats")["dataSize"]))
    if saver in ("dynamodb", "DynamoDBSaver"):
        with clouds.dynalite() as url:
            opener = partial(open_ours, f"dynamodb://table?endpoint_url={url}")
            if saver == "DynamoDBSaver":
                opener = partial(_dynamo, url)
            return run(opener, partial(_table_bytes, url))
    on_disk = partial(folder_bytes, folder)
    if saver in ("file", "sqlite"):
        return run(partial(open_ours, local_uri(saver, folder)), on_disk)
    if saver == "swarmstate":
        return run(partial(_swarmstate, folder), on_disk)
    state = {"SqliteSaver": MessagesState, "DeltaChannel": DeltaState}[saver]
    return run(partial(_sqlite, folder), on_disk, state)


@contextmanager
def _sqlite(folder: Path) -> Iterator[Any]:
    with SqliteSaver.from_conn_string(str(folder / "peer.db")) as saver:
        saver.conn.execute("PRAGMA synchronous=FULL")  # the default, in most builds of SQLite
        yield saver


@contextmanager
def _swarmstate(folder: Path) -> Iterator[Any]:
    # It keeps a connection for every OS thread that has used it, and each turn starts new ones.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    store: Any = SyncedDiskStore(str(folder / "peer.db"))
    with closing(store):
        yield SwarmStateSaver(store)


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
