"""Small LangGraph graphs."""

import operator
import sqlite3
import uuid
from importlib.util import find_spec
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import interrupt

# The oldest supported LangGraph has neither. Tests that use them are marked `newest`.
if find_spec("langgraph.channels.transcript"):
    from langgraph.channels.delta import DeltaChannel
    from langgraph.channels.transcript import TranscriptChannel
else:
    TranscriptChannel = None

    def DeltaChannel(*_, **__):  # noqa: N802
        return None


def thread(name="t", **more):
    return {"configurable": {"thread_id": name, **more}}


def sqlite_saver(path=":memory:"):
    return SqliteSaver(sqlite3.connect(path, check_same_thread=False))


def stock_postgres_uri(server):
    """How LangGraph's PostgreSQL classes connect to a new, empty schema."""
    schema = f"stock_{uuid.uuid4().hex}"
    server.sql(f"CREATE SCHEMA {schema}")
    return f"{server.uri}?options=-csearch_path%3D{schema}"


def _add_batches(messages, writes):
    for write in writes:
        messages = add_messages(messages, write)
    return messages


def _extend(log, writes):
    return [*log, *(item for write in writes for item in write)]


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(_add_batches, snapshot_frequency=5)]


class TranscriptState(TypedDict):
    messages: Annotated[list, TranscriptChannel]


class Log(TypedDict):
    log: Annotated[list, operator.add]


class DeltaLog(TypedDict):
    log: Annotated[list, DeltaChannel(_extend)]


STATES = {"plain": MessagesState, "delta": DeltaState, "transcript": TranscriptState}
LOGS = {"plain": Log, "delta": DeltaLog}


def each(argument, kinds):
    """Parametrize by the names in `STATES` or `LOGS`: "schema" gets the class, "kind" the name."""
    cases = [
        pytest.param(
            schema if argument == "schema" else name,
            id=name,
            marks=() if name == "plain" else pytest.mark.newest,
        )
        for name, schema in kinds.items()
    ]
    return pytest.mark.parametrize(argument, cases)


def chat(saver, schema=MessagesState, answer=lambda messages: f"seen {len(messages)}"):
    def reply(state):
        return {"messages": [AIMessage(answer(state["messages"]))]}

    graph = StateGraph(schema).add_node("reply", reply).add_edge(START, "reply")
    return graph.compile(checkpointer=saver)


def say(graph, text, config=None, **options):
    state = graph.invoke({"messages": [HumanMessage(text)]}, config or thread(), **options)
    return contents(state)


def contents(state):
    return [message.content for message in state.get("messages", [])]


def approval(saver, ran, schema=Log):
    """Three parallel branches, of which the middle one is a subgraph that asks a person."""

    def step(name):
        def run(state):
            ran.append(name)
            return {"log": [name]}

        return run

    class Inner(TypedDict, total=False):
        draft: str
        log: list

    def write(state):
        ran.append("draft")
        return {"draft": "refund"}

    inner = StateGraph(Inner).add_node("write", write).add_edge(START, "write")
    inner.add_node("ask", lambda state: {"log": [interrupt(state["draft"])]})
    inner.add_edge("write", "ask")
    graph = StateGraph(schema).add_node("a", step("a")).add_node("b", inner.compile())
    graph.add_node("c", step("c")).add_node("end", step("end")).add_edge(list("abc"), "end")
    for name in "abc":
        graph.add_edge(START, name)
    return graph.compile(checkpointer=saver)


class Cart(TypedDict, total=False):
    items: list
    add: str


def careless_cart(saver):
    """Its node edits a list in place, so the channel changes and its version does not."""

    def add(state):
        state["items"].append(state["add"])

    return StateGraph(Cart).add_node(add).add_edge(START, "add").compile(checkpointer=saver)


def write_threads(saver):
    """A thread of each kind that is hard to move. The first release runs this too."""
    for kind, schema in STATES.items() if TranscriptChannel else [("plain", MessagesState)]:
        graph, config = chat(saver, schema), thread(f"edited-{kind}")
        for text in "abc":
            say(graph, text, config)
        past = [s.config for s in graph.get_state_history(config) if not s.next][-2]
        say(graph, "instead", past)
    for kind, schema in LOGS.items() if TranscriptChannel else [("plain", Log)]:
        approval(saver, [], schema).invoke({"log": ["go"]}, thread(f"asking-{kind}"))
    for given in ({"items": [], "add": "tea"}, {"add": "milk"}):
        careless_cart(saver).invoke(given, thread("cart"), durability="sync")
