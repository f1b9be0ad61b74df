"""Small LangGraph graphs."""

import operator
import sqlite3
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import interrupt


def thread(name="t", **more):
    return {"configurable": {"thread_id": name, **more}}


def sqlite_saver(path=":memory:"):
    return SqliteSaver(sqlite3.connect(path, check_same_thread=False))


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
