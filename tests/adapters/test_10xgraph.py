# ruff: noqa: E402
import asyncio
import random
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

import statekeep
from support.outputs import TOOL_OUTPUT
from support.packages import require
from support.parity import assert_same_answers, outcome
from support.runs import assert_runs_are_guarded

require("tenxgraph")

from tenxgraph.core.exceptions import StaleStateError, StorageError
from tenxgraph.qa import testing
from tenxgraph.storage.checkpointer import SqliteCheckpointer
from tenxgraph.utils import END, ThreadInfo

from statekeep_adapters.pyagenity import StatekeepCheckpointer
from support import agenity
from support.agenity import CHAT, Shop, new_graph, said


async def turn(uri, text):
    return await agenity.converse(StatekeepCheckpointer(uri), text)


class TestRules(agenity.Rules):
    turn = staticmethod(turn)
    checkpointer = staticmethod(StatekeepCheckpointer)


def test_the_frameworks_test_agent_is_shown_the_turn_before(memory_uri):
    for text in ("First", "Second"):
        agent, graph = testing.TestAgent(responses=["Noted."]), new_graph()
        graph.add_node("agent", agent)
        graph.add_edge("agent", END)
        graph.set_entry_point("agent")
        app = graph.compile(checkpointer=StatekeepCheckpointer(memory_uri))
        app.invoke({"messages": [said(text)]}, dict(CHAT))
    assert [m["content"] for m in agent.get_last_messages()] == ["First", "Noted.", "Second"]


def as_user(user, thread_id="chat"):
    return {"thread_id": thread_id, "user_id": user, "authz": {"scope": "owner"}}


@pytest.mark.newest
def test_owners_and_cache_values_answer_as_on_sqlite(memory_uri, tmp_path):
    ada, bob, state, message = as_user("ada"), as_user("bob"), Shop(total=1), said("Hi", "m")
    infos = [ThreadInfo(thread_id=name, user_id="ada") for name in ("chat", "later")]

    async def script(c):
        c.bind_state_type(Shop)
        yield await c.aget_thread_owner("chat")
        await c.aput_checkpoint(ada, state, [message, message])
        for info in infos:
            await c.aput_thread(as_user("ada", info.thread_id), info)
        yield await c.aget_thread_owner("chat")
        for who in (bob, {"thread_id": "chat", "user_id": "bob"}, ada):
            yield await c.aget_state(who), await c.aget_state_cache(who), await c.aget_thread(who)
            yield await c.alist_messages(who), await c.alist_threads(who)
            yield await outcome(lambda: c.aget_message(who, "m"))  # noqa: B023
        yield await outcome(lambda: c.aput_state(bob, state))
        yield await outcome(lambda: c.aput_messages(bob, [message]))
        yield await outcome(lambda: c.aput_thread(bob, infos[0]))
        yield await outcome(lambda: c.adelete_message(bob, "m"))
        yield await c.aclear_state(bob), await c.aclean_thread(bob), await c.aget_state(ada)
        yield await c.aclean_thread(ada), await c.aput_state(bob, state), await c.aget_state(ada)
        yield await c.aclear_state(bob), await c.aget_state_cache(bob)
        for namespace, key in (("a", "b/c"), ("a/b", "c"), ("a", "d")):
            yield await c.aput_cache_value(namespace, key, [namespace, key], 60)
        yield await c.alist_cache_keys("a"), await c.alist_cache_keys("a", "b")
        yield await c.aclear_cache_value("a", "b/c"), await c.aclear_cache_value("a", "b/c")
        yield await c.aget_cache_value("a", "b/c"), await c.aget_cache_value("a/b", "c")
        yield await c.arequest_stop(ada), await c.ais_stop_requested(ada)
        yield await c.aget_cache_value("stop_request", "chat:ada"), await c.ais_stop_requested(bob)
        yield await c.aclear_stop_request(ada), await c.ais_stop_requested(ada)
        await c.arelease()

    theirs = SqliteCheckpointer(tmp_path / "own.db")
    theirs.enforce_user_isolation = True
    assert_same_answers(script, theirs, StatekeepCheckpointer(memory_uri))


def test_an_owner_also_has_the_cache_and_the_tool_results_to_themself(memory_uri):
    checkpointer = StatekeepCheckpointer(memory_uri)
    checkpointer.put_tool_result(as_user("ada"), "1", {"value": "private"})
    assert checkpointer.get_thread_owner("chat") == "ada"
    assert checkpointer.get_tool_result(as_user("bob"), "1") is None
    with pytest.raises(StorageError, match="different user"):
        checkpointer.put_state_cache(as_user("bob"), Shop())


def test_users_are_kept_apart_unless_the_config_or_the_program_says_otherwise(memory_uri):
    checkpointer = StatekeepCheckpointer(memory_uri)
    checkpointer.put_state(CHAT | {"user_id": "ada"}, Shop(total=1))
    bob = CHAT | {"user_id": "bob"}
    assert checkpointer.get_state(bob) is None
    with pytest.raises(StorageError, match="enforce_user_isolation=False"):
        agenity.graph_on(checkpointer, []).invoke({"messages": [said("Hi")]}, bob)
    for nobody in (None, ""):
        with pytest.raises(statekeep.ConfigError, match="user_id is empty"):
            checkpointer.get_state(CHAT | {"user_id": nobody})
    assert checkpointer.get_state(bob | {"authz": {"scope": "none"}}).total == 1
    assert StatekeepCheckpointer(memory_uri, enforce_user_isolation=False).get_state(bob).total == 1


def test_an_edit_of_a_state_that_has_moved_raises_what_pg_checkpointer_does(memory_uri):
    checkpointer, config = StatekeepCheckpointer(memory_uri), dict(CHAT)
    checkpointer.put_state(CHAT, Shop(total=1))
    checkpointer.get_state(config)
    checkpointer.put_state(CHAT, Shop(total=2))
    with pytest.raises(StaleStateError):
        checkpointer.put_state(config, Shop(total=3))
    assert checkpointer.get_state_cache(CHAT).total == checkpointer.get_state(config).total == 2
    checkpointer.put_state(config, Shop(total=3))
    assert checkpointer.get_state_cache(CHAT).total == 3


def random_calls(rng):
    """Each as a method's name and its arguments."""
    for number in range(150):
        thread_id, user = rng.choice(["chat", 7, ""]), rng.choice(["ada", "ada", "bob"])
        config, id = {"thread_id": thread_id, "user_id": user}, rng.choice(["a", "b", 3, ""])
        message = said(rng.choice(["Tea", "Coffee"])).model_copy(update={"message_id": id})
        info = ThreadInfo(thread_id=thread_id, user_id=user, thread_name=rng.choice(["Tea", None]))
        page = [rng.choice(each) for each in ([None, "", "tea"], [None, 0, 1], [None, 0, 1, 9])]
        key = rng.choice(["n", ""]), rng.choice(["k", "kk", ""])
        yield rng.choice(
            [
                ("aput_state", config, Shop(total=number)),
                ("aput_checkpoint", config, Shop(total=number), [message, message]),
                ("aput_messages", config, [message]),
                ("aput_thread", config, info),
                *((name, config, id) for name in ("aget_message", "adelete_message")),
                *((name, config, *page) for name in ("alist_messages", "alist_threads")),
                *((name, config) for name in ("aget_state", "aget_state_cache", "aget_thread")),
                (rng.choice(["aclear_state", "aclean_thread"]), config),
                (rng.choice(["arequest_stop", "ais_stop_requested"]), config),
                ("aput_cache_value", *key, [number]),
                (rng.choice(["aget_cache_value", "aclear_cache_value"]), *key),
            ]
        )


@pytest.mark.newest
@pytest.mark.parametrize("seed", range(3))
def test_random_calls_answer_as_on_sqlite(memory_uri, tmp_path, seed):
    calls = list(random_calls(random.Random(seed)))

    async def script(c):
        c.bind_state_type(Shop)
        for name, *arguments in calls:
            yield name, await outcome(partial(getattr(c, name), *arguments))
        await c.arelease()

    theirs = SqliteCheckpointer(tmp_path / "own.db")
    theirs.enforce_user_isolation = True
    assert_same_answers(script, theirs, StatekeepCheckpointer(memory_uri))


@pytest.mark.newest
def test_where_sqlite_gives_one_user_anothers_cached_state_we_differ(memory_uri, tmp_path):
    async def planted(c):
        c.bind_state_type(Shop)
        await c.aput_state(as_user("ada"), Shop(total=1))
        await outcome(lambda: c.aput_state_cache(as_user("bob"), Shop(total=2)))
        state = await c.aget_state_cache(as_user("ada"))
        await c.arelease()
        return state.total

    stores = SqliteCheckpointer(tmp_path / "own.db"), StatekeepCheckpointer(memory_uri)
    assert [asyncio.run(planted(store)) for store in stores] == [2, 1]


def test_a_cache_value_may_be_whatever_a_message_may_hold(memory_uri):
    checkpointer = StatekeepCheckpointer(memory_uri)
    checkpointer.put_cache_value("tools", "sky", TOOL_OUTPUT)
    assert checkpointer.get_cache_value("tools", "sky") == TOOL_OUTPUT


def test_tool_results_outlive_a_prune(memory_uri):
    checkpointer = StatekeepCheckpointer(memory_uri)
    for call in "123":
        asyncio.run(checkpointer.aput_tool_result(CHAT, call, {"value": call}))
    checkpointer.keep.checkpointer.prune("chat", keep_last=1)
    found = [asyncio.run(checkpointer.aget_tool_result(CHAT, call)) for call in "14"]
    assert found == [{"value": "1"}, None]


def test_a_stop_request_expires(memory_uri):
    checkpointer = StatekeepCheckpointer(memory_uri)
    checkpointer.request_stop(CHAT)
    (key,) = checkpointer.keep.store
    assert checkpointer.keep.store.entry(key).expires_at <= datetime.now(UTC) + timedelta(hours=1)


def test_another_worker_stops_a_running_graph(file_uri):
    steps = []

    def compiled():
        graph = new_graph()
        graph.add_node("step", step)
        graph.add_edge("step", "step")
        graph.set_entry_point("step")
        return graph.compile(checkpointer=StatekeepCheckpointer(file_uri))

    async def step(state, config):
        steps.append(state.execution_meta.step)
        if len(steps) == 3:
            await other.astop(config)
        return said("Again")

    other = compiled()
    compiled().invoke({"messages": [said("Go")]}, dict(CHAT))
    assert len(steps) == 3


def test_state_comes_back_as_the_class_that_the_graph_has_now(memory_uri):
    class Renamed(agenity.s.AgentState):
        total: int

    StatekeepCheckpointer(memory_uri).put_state(CHAT, Shop(total=2))
    checkpointer = StatekeepCheckpointer(memory_uri)
    checkpointer.bind_state_type(Renamed)
    state = checkpointer.get_state(CHAT)
    assert (type(state), state.total) == (Renamed, 2)


def test_a_run_that_is_erased_or_loses_its_lock_stores_nothing(sqlite_uri):
    assert_runs_are_guarded(turn, sqlite_uri)
