"""What each store of `format-2-langgraph.tar.xz` holds."""

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver, StatekeepStore
from support.embedders import Topics
from support.graphs import STATES, Log, chat, say, thread

QUESTIONS = [f"question {number}" for number in range(3)]


def config(name):
    return thread(name, user="ann")


def index():
    return {"dims": 3, "embed": Topics()}


def approval(saver):
    inner = StateGraph(Log).add_node("ask", lambda _: {"log": [interrupt("go on?")]})
    outer = StateGraph(Log).add_node("inner", inner.add_edge(START, "ask").compile())
    return outer.add_edge(START, "inner").compile(checkpointer=saver)


def write(uri, **options):
    with statekeep.open(uri, **options) as keep:
        saver = StatekeepSaver(keep, owner="user")
        for name, schema in STATES.items():
            for question in QUESTIONS:
                say(chat(saver, schema), question, config(name))
        approval(saver).invoke({"log": []}, config("interrupted"))
        store = StatekeepStore(keep, index=index())
        store.put(("users", "ann"), "pet", {"text": "a kitten"})
        store.put(("users", "bob"), "drink", {"text": "tea"})
        store.search(("users",))
        store.search(("users",), query="cat")
