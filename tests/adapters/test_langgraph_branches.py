"""Editing, switching and forking a LangGraph chat by its messages' ids."""

# ruff: noqa: E402
import asyncio
import operator
import random
from functools import reduce
from typing import Annotated, TypedDict

import pytest

from support.packages import require

require("langgraph.checkpoint.sqlite")

from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver
from support.counting import lines_run
from support.forks import id_of, stored_bytes, texts
from support.graphs import STATES, DeltaChannel, chat, contents, each, say, thread


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as opened:
        yield opened


def echo(keep, schema=MessagesState, **options):
    return chat(StatekeepSaver(keep, **options), schema, lambda said: f"re {said[-1].content}")


def turns(*said):
    return [text for each in said for text in (each, f"re {each}")]


def now(graph, config=None):
    return contents(graph.get_state(config or thread()).values)


def by_invoking(graph, before, old):
    say(graph, "new", before)


def by_updating(graph, before, old):
    graph.invoke(None, graph.update_state(before, {"messages": [HumanMessage("new")]}, START))


def under_the_same_id(graph, before, old):
    asked = next(s for s in graph.get_state_history(thread()) if contents(s.values)[-1] == "old")
    update = {"messages": [HumanMessage("new", id=old)]}
    graph.invoke(None, graph.update_state(asked.config, update, START))


def by_removing(graph, before, old):
    removals = [RemoveMessage(m.id) for m in graph.get_state(thread()).values["messages"][2:]]
    graph.invoke({"messages": [*removals, HumanMessage("new")]}, thread())


@each("schema", STATES)
@pytest.mark.parametrize("edit", [by_invoking, by_updating, under_the_same_id, by_removing])
def test_an_edit_makes_a_sibling_to_switch_from(keep, schema, edit):
    graph = echo(keep, schema)
    say(graph, "first")
    before = graph.get_state(thread()).config
    say(graph, "old")
    say(graph, "later")
    edit(graph, before, id_of(keep, "t", "old"))
    view = keep.view("t")
    assert texts(view.messages()) == texts(view.with_removed()) == turns("first", "new")
    assert texts(view.abandoned()) == turns("old", "later")
    old, new = view.abandoned()[0].id, view.messages()[2].id
    branch = view.showing(entry.stored for entry in view.outline().branch(old))
    assert texts(branch.messages()) == turns("first", "old", "later")
    assert view.siblings(old) == view.siblings(new) == [old, new]
    assert [len(view.siblings(m.id)) for m in view.messages()] == [1, 1, 2, 1]

    config = graph.checkpointer.switch_to(thread(), old)
    assert config == graph.get_state(thread()).config
    assert say(graph, "more") == turns("first", "old", "later", "more")
    assert texts(keep.view("t").abandoned()) == turns("new")
    asyncio.run(graph.checkpointer.aswitch_to(thread(), id_of(keep, "t", "new")))
    assert say(graph, "last") == now(graph) == turns("first", "new", "last")
    assert len(asyncio.run(keep.view("t").asiblings(id_of(keep, "t", "new")))) == 2


@each("schema", STATES)
def test_regenerated_answers_are_siblings_and_the_newest_ends_their_question(keep, schema):
    answers = iter(["a", "b", "c", "d"])
    graph = chat(saver := StatekeepSaver(keep), schema, lambda _: next(answers))
    say(graph, "question")
    asked = next(s.config for s in graph.get_state_history(thread()) if s.next == ("reply",))
    graph.invoke(None, asked)
    graph.invoke(None, asked)
    ids = [id_of(keep, "t", text) for text in "abc"]
    assert keep.view("t").siblings(ids[2]) == ids
    saver.switch_to(thread(), ids[1])
    count = len(keep.checkpointer.history("t"))
    saver.switch_to(thread(), ids[1])
    assert (now(graph), len(keep.checkpointer.history("t"))) == (["question", "b"], count)
    saver.switch_to(thread(), id_of(keep, "t", "question"))
    assert say(graph, "on") == ["question", "c", "on", "d"]


@each("schema", STATES)
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_random_edits_and_switches_follow_a_plain_tree(keep, schema, durability):
    rng, graph = random.Random(7), echo(keep, schema)
    say(graph, "0", durability=durability)
    paths, ends = {"0": ["0"]}, {"0": graph.get_state(thread()).config}
    live = ["0"]
    for name in map(str, range(1, 25)):
        target = rng.choice(sorted(paths))
        if rng.random() < 0.3:
            graph.checkpointer.switch_to(thread(), id_of(keep, "t", target))
            live = [path for path in paths.values() if target in path][-1]
        else:
            start = rng.choice([None, ends[target]])
            live = paths[name] = [*(paths[target] if start else live), name]
            say(graph, name, start, durability=durability)
            ends[name] = graph.get_state(thread()).config
        assert now(graph) == texts(keep.transcript("t")) == turns(*live)
    view = keep.view("t")
    assert texts(view.abandoned()) == turns(*(name for name in paths if name not in live))
    said = {m.id: m.text for m in view.messages() + view.abandoned()}
    for id, name in said.items():
        if name in paths:
            expected = [other for other in paths if paths[other][:-1] == paths[name][:-1]]
            assert [said[each] for each in view.siblings(id)] == expected


def test_a_branch_that_waited_for_an_answer_takes_it_after_a_switch(keep):
    def reply(state):
        asks = state["messages"][-1].content == "refund"
        return {"messages": [AIMessage(interrupt("Sure?") if asks else "ok")]}

    graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
    graph = graph.compile(StatekeepSaver(keep))
    say(graph, "hi")
    before = graph.get_state(thread()).config
    say(graph, "refund")
    say(graph, "other", before)
    graph.checkpointer.switch_to(thread(), id_of(keep, "t", "refund"))
    assert keep.view("t").status().state == "waiting"
    assert contents(graph.invoke(Command(resume="yes"), thread())) == ["hi", "ok", "refund", "yes"]


def test_only_the_owner_switches_and_only_to_a_message(keep):
    graph, ann = echo(keep, owner="user"), thread(user="ann")
    say(graph, "hi", ann)
    with pytest.raises(statekeep.NotOwnerError):
        graph.checkpointer.switch_to(thread(user="bob"), id_of(keep, "t", "hi"))
    for config in (ann, thread("other", user="ann")):
        with pytest.raises(statekeep.NotFoundError, match="has no message 'nothing'"):
            graph.checkpointer.switch_to(config, "nothing")
    assert keep.checkpointer.list_threads() == ["t"]


def trimming(keep, schema, summarizes):
    def reply(state):
        old, new = state["messages"], [AIMessage(f"re {state['messages'][-1].content}")]
        if len(old) > 4 and summarizes:
            summary = HumanMessage(f"summary {old[-1].content}")
            new[:0] = [RemoveMessage("__remove_all__"), summary, old[-1]]
        elif len(old) > 4:
            new[:0] = [RemoveMessage(message.id) for message in old[:2]]
        return {"messages": new}

    graph = StateGraph(schema).add_node(reply).add_edge(START, "reply")
    return graph.compile(StatekeepSaver(keep))


@each("schema", STATES)
@pytest.mark.parametrize("summarizes", [False, True])
def test_what_trimming_took_comes_back_in_its_place(keep, schema, summarizes):
    graph, expected = trimming(keep, schema, summarizes), turns(*"abcdef")
    for text in "abcdef":
        say(graph, text)
    if summarizes:
        expected[8:8], expected[4:4] = ["summary e"], ["summary c"]
    assert texts(keep.transcript("t")) == now(graph) != expected
    assert texts(keep.transcript("t", include_removed=True)) == expected
    view = keep.view("t")
    assert view.abandoned() == []
    assert all(view.siblings(m.id) == [m.id] for m in view.with_removed())
    keep.fork_thread("t", "early", through=id_of(keep, "t", "re a"))
    assert say(graph, "z", thread("early")) == turns("a", "z")


@pytest.mark.parametrize(
    "kind", ["plain", "trimmed", pytest.param("delta", marks=pytest.mark.newest)]
)
def test_the_work_grows_with_the_thread_and_not_with_its_square(keep, kind):
    graph = trimming(keep, MessagesState, True) if kind == "trimmed" else echo(keep, STATES[kind])

    def work(name, count):
        for number in range(count):
            say(graph, str(number), thread(name))
            if number % 5 == 0:
                before = graph.get_state(thread(name)).config
                say(graph, "regretted", thread(name))
                say(graph, f"instead {number}", before)

        def page():
            view = keep.view(name)
            for message in view.with_removed():
                view.siblings(message.id)
            graph.checkpointer.switch_to(thread(name), view.abandoned()[0].id)

        return lines_run(page)

    work("warm", 1)
    assert work("long", 60) < 4.8 * work("short", 15)


@pytest.mark.parametrize("durability", ["sync", "exit"])
@each("schema", STATES)
def test_a_fork_goes_on_from_any_message_and_has_nothing_else(keep, schema, durability):
    def reply(state):
        asked = state["messages"][-1].content
        return {"messages": [AIMessage(f"re {asked}")], "last": f"re {asked}"}

    fields = TypedDict("State", {**schema.__annotations__, "last": str})
    graph = StateGraph(fields).add_node(reply).add_edge(START, "reply")
    anns = graph.compile(StatekeepSaver(keep, owner="user"))
    config = thread(user="ANN", trace="RUN")
    say(anns, "FIRST", config, durability=durability)
    before = anns.get_state(config).config["configurable"]
    for text in ("REGRET", "LATER"):
        say(anns, text, config, durability=durability)
    say(anns, "INSTEAD", thread(**before, user="ANN"), durability=durability)
    everything = turns("FIRST", "REGRET", "LATER", "INSTEAD")
    cases = [everything[:count] for count in range(1, 7)] + [turns("FIRST", "INSTEAD")]
    for kept in cases:
        through = None if kept is cases[-1] else id_of(keep, "t", kept[-1])
        with statekeep.open("memory://") as other:
            keep.fork_thread("t", "shared", through, to=other, owner="bob")
            data = stored_bytes(other)
            found = [text for text in [*everything, "ANN", "RUN"] if text.encode() in data]
            assert found == kept
            [saved] = other.checkpointer.history("shared")
            assert (saved.parent_id, other.checkpointer.load_checkpoint("shared").attachments) == (
                None,
                {},
            )
            bobs, config = (
                graph.compile(StatekeepSaver(other, owner="user")),
                thread("shared", user="bob"),
            )
            assert bobs.get_state(config).values.get("last", "") == ["", *kept[1::2]][-1]
            assert say(bobs, "on", config) == now(bobs, config) == [*kept, *turns("on")]


def test_a_fork_through_a_question_can_answer_it(keep):
    graph = echo(keep)
    for text in ("a", "b", "c"):
        say(graph, text)
    keep.fork_thread("t", "again", through=id_of(keep, "t", "b"))
    assert contents(graph.invoke(None, thread("again"))) == turns("a", "b")


@pytest.mark.newest
def test_a_fork_keeps_a_delta_channel_whose_reducer_only_the_graph_knows(keep):
    merge = DeltaChannel(lambda old, new: reduce(operator.or_, new, old), snapshot_frequency=2)
    fields = {**STATES["delta"].__annotations__, "files": Annotated[dict, merge]}

    def reply(state):
        return {"messages": [AIMessage("ok")], "files": {state["messages"][-1].content: 1}}

    graph = StateGraph(TypedDict("State", fields)).add_node(reply).add_edge(START, "reply")
    graph = graph.compile(StatekeepSaver(keep))
    for text in "abcd":
        say(graph, text)
    for count in range(1, 5):
        name = f"fork {count}"
        keep.fork_thread("t", name, through=keep.transcript("t")[2 * count - 1].id)
        say(graph, "z", thread(name))
        assert [*graph.get_state(thread(name)).values["files"]] == [*"abcd"[:count], "z"]


def test_a_fork_keeps_what_a_subgraph_remembers_of_its_branch(keep):
    class Inner(MessagesState):
        heard: Annotated[list, operator.add]

    def note(state):
        heard = [state["messages"][-1].content]
        return {"heard": heard, "messages": [AIMessage("+".join(state["heard"] + heard))]}

    inner = StateGraph(Inner).add_node(note).add_edge(START, "note").compile(checkpointer=True)
    graph = StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner")
    graph = graph.compile(StatekeepSaver(keep))
    for text in ("a", "b", "LATER"):
        say(graph, text)
    keep.fork_thread("t", "t", id_of(keep, "t", "a+b"), to=keep.namespace("bob"))
    assert b"LATER" not in stored_bytes(keep.namespace("bob"))
    graph.checkpointer = StatekeepSaver(keep.namespace("bob"))
    assert say(graph, "z")[-1] == "a+b+z"
