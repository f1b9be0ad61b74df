"""A deep agent on the saver and the store."""

# ruff: noqa: E402
import pytest

from support.packages import require

require("deepagents")

from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, StateBackend, StoreBackend
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from statekeep_adapters.langgraph import StatekeepSaver, StatekeepStore
from support.embedders import Topics
from support.scripted import Scripted, call


def run(saver, uri, thread_id, given, *replies, index=None):
    """Each run has a new agent and a new connection, as after a restart."""
    memories = StoreBackend(namespace=lambda runtime: ("memories",))
    agent = create_deep_agent(
        Scripted(messages=iter(replies)),
        backend=CompositeBackend(StateBackend(), routes={"/memories/": memories}),
        interrupt_on={"edit_file": True},
        checkpointer=saver or StatekeepSaver(uri),
        store=StatekeepStore(uri, index=index),
    )
    given = {"messages": [("user", given)]} if isinstance(given, str) else given
    return agent.invoke(given, {"configurable": {"thread_id": thread_id}})


@pytest.mark.parametrize("upkeep", ["nothing", "prune", "leave"])
def test_files_memories_and_a_subagents_question_outlive_a_restart(file_uri, upkeep):
    note = call("write_file", file_path="/plan.md", content="draft plan")
    memory = call("write_file", file_path="/memories/ann.md", content="likes tea")
    run(None, file_uri, "t", "Take notes", note, memory, "Noted.")
    delegate = call("task", description="Finish the plan", subagent_type="general-purpose")
    read = call("read_file", file_path="/plan.md")
    edit = call("edit_file", file_path="/plan.md", old_string="draft", new_string="final")
    [question] = run(None, file_uri, "t", "Finish", delegate, read, edit)["__interrupt__"]
    assert question.value["action_requests"][0]["name"] == "edit_file"

    saver = None
    if upkeep == "prune":
        StatekeepSaver(file_uri).prune(["t"])
    elif upkeep == "leave":
        StatekeepSaver(file_uri).copy_to(saver := InMemorySaver())
    approve = Command(resume={"decisions": [{"type": "approve"}]})
    run(saver, file_uri, "t", approve, "Edited.", "Finished.")
    messages = run(saver, file_uri, "t", "Show it", read, "There.")["messages"]
    assert [m.content for m in messages if m.type == "human"] == ["Take notes", "Finish", "Show it"]
    assert "final plan" in messages[-2].content

    recall = call("read_file", file_path="/memories/ann.md")
    assert "likes tea" in run(None, file_uri, "new", "Ann?", recall, "Tea.")["messages"][-2].content


def test_the_files_of_a_store_backend_can_be_listed_and_searched_by_meaning(file_uri):
    index, notes = {"dims": 3, "embed": Topics()}, {"a": "likes tea", "b": "has a kitten"}
    writes = (call("write_file", file_path=f"/memories/{n}.md", content=notes[n]) for n in notes)
    listing = call("ls", path="/memories/")
    state = run(None, file_uri, "t", "Take notes", *writes, listing, "Noted.", index=index)
    assert all(f"/memories/{name}.md" in state["messages"][-2].content for name in notes)
    with StatekeepStore(file_uri, index=index) as store:
        assert [item.key for item in store.search(("memories",), query="cat")] == ["/b.md", "/a.md"]
