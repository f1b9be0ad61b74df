"""LangChain's summarization middleware on the saver."""

# ruff: noqa: E402
from itertools import count

import statekeep
from support.forks import stored_bytes, texts
from support.packages import require

require("langchain")

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware

from statekeep_adapters.langgraph import StatekeepSaver
from support.scripted import Scripted


def test_a_transcript_gives_back_what_the_summaries_replaced(memory_uri):
    summaries = Scripted(messages=(f"Summary {n}" for n in count()))
    middleware = SummarizationMiddleware(summaries, trigger=("messages", 5), keep=("messages", 2))
    model = Scripted(messages=(f"Answer {n}" for n in count()))
    with statekeep.open(memory_uri) as keep:
        agent = create_agent(model, middleware=[middleware], checkpointer=StatekeepSaver(keep))
        for n in range(6):
            asked = {"messages": [("user", f"Question {n}")]}
            state = agent.invoke(asked, {"configurable": {"thread_id": "t"}})

        assert texts(keep.transcript("t")) == [message.text for message in state["messages"]]
        whole = texts(keep.transcript("t", include_removed=True))
        said = [f"{kind} {n}" for n in range(6) for kind in ("Question", "Answer")]
        assert [text for text in whole if "Summary" not in text] == said
        assert len(whole) - len(said) > 1
        assert keep.view("t").abandoned() == []
        keep.fork_thread("t", "t", to=(bob := keep.namespace("bob")))
        assert b"Question 0" not in stored_bytes(bob)
