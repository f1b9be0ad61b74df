"""Tests that PyAgenity and 10xgraph must both pass. Import the framework before this."""

import asyncio
import sys
from datetime import datetime
from decimal import Decimal

import pytest
from injectq import InjectQ

import statekeep
from statekeep_adapters.pyagenity import StatekeepCheckpointer
from support.layout import assert_is_one_thread, pruned_copy
from support.outputs import TOOL_OUTPUT
from support.parity import assert_same_answers, outcome
from support.runs import elsewhere
from support.turns import two_turns

if "tenxgraph" in sys.modules:
    from tenxgraph.core import state as s
    from tenxgraph.core.graph import StateGraph, ToolNode
    from tenxgraph.storage.checkpointer import InMemoryCheckpointer
    from tenxgraph.utils import END, ThreadInfo
else:
    from pyagenity import state as s
    from pyagenity.checkpointer import InMemoryCheckpointer
    from pyagenity.graph import StateGraph, ToolNode
    from pyagenity.utils import END, ThreadInfo

CHAT = {"thread_id": "chat"}


class Shop(s.AgentState):
    total: Decimal = Decimal(0)
    photo: bytes = b""


def said(text, id=None):
    return s.Message.text_message(text, message_id=id)


def sky(city: str) -> str:
    """The weather."""
    return f"Snow in {city}"


def new_graph():
    # The global container would go on giving graphs the first checkpointer that it saw.
    return StateGraph(Shop(), container=InjectQ())


def graph_on(checkpointer, shown):
    """An agent whose model calls the tool when asked about the weather, and otherwise answers."""

    def model(state: Shop):
        shown[:] = [[m.role, m.text()] for m in state.context] + [repr((state.total, state.photo))]
        state.total += Decimal("1.50")
        state.photo = b"\xff"
        reply = s.Message.text_message("Noted.", role="assistant")
        if state.context[-1].text() == "Weather?":
            function = {"name": "sky", "arguments": '{"city": "Oslo"}'}
            reply.tools_calls = [{"id": "1", "type": "function", "function": function}]
        return reply

    graph = new_graph()
    graph.add_node("model", model)
    graph.add_node("tools", ToolNode([sky]))
    graph.add_conditional_edges(
        "model",
        lambda state: "tools" if state.context[-1].tools_calls else END,
        {"tools": "tools", END: END},
    )
    graph.add_edge("tools", "model")
    graph.set_entry_point("model")
    return graph.compile(checkpointer=checkpointer)


async def converse(checkpointer, text):
    shown = []
    # PyAgenity would otherwise stay at the end of the turn before.
    given = {"messages": [said(text)], "state": {"current_node": "model"}}
    await graph_on(checkpointer, shown).ainvoke(given, dict(CHAT))
    return shown


def one_node_graph(checkpointer, act):
    """Return a function that runs a turn, in which `act(text)` is awaited before the reply."""

    async def model(state: Shop):
        await act(state.context[-1].text())
        return s.Message.text_message("Noted.", role="assistant")

    graph = new_graph()
    graph.add_node("model", model)
    graph.add_edge("model", END)
    graph.set_entry_point("model")
    app = graph.compile(checkpointer=checkpointer)

    def run(text, config):
        return app.ainvoke({"messages": [said(text)], "state": {"current_node": "model"}}, config)

    return run


async def nothing(text):
    pass


class Rules:
    @pytest.mark.parametrize("earlier", [[], ["Earlier", "Noted."]])
    def test_a_run_that_would_hide_a_turn_is_refused(self, memory_uri, earlier):
        async def pause(text):
            if text == "Slow":
                await asyncio.create_task(run("Fast", dict(CHAT)))

        checkpointer, config = self.checkpointer(memory_uri), dict(CHAT)
        run = one_node_graph(checkpointer, pause)
        if earlier:
            asyncio.run(run("Earlier", config))
        with pytest.raises(statekeep.ConflictError, match="Another run"):
            asyncio.run(run("Slow", config))
        asyncio.run(run("Again", config))
        texts = [message.text() for message in checkpointer.get_state(dict(CHAT)).context]
        assert texts == [*earlier, "Slow", "Fast", "Noted.", "Again", "Noted."]

    def test_a_config_may_be_used_again_after_another_run(self, memory_uri):
        checkpointer, config = self.checkpointer(memory_uri), dict(CHAT)
        for each in (config, dict(CHAT), config):
            asyncio.run(one_node_graph(checkpointer, nothing)("Hi", each))
        assert len(checkpointer.get_state(dict(CHAT)).context) == 6

    def test_a_request_to_stop_neither_conflicts_with_the_run_nor_undoes_a_step(self, memory_uri):
        checkpointer = self.checkpointer(memory_uri)
        run, stopper = CHAT | {"run_id": "run"}, CHAT | {"run_id": "stop"}
        checkpointer.get_state_cache(run)
        checkpointer.put_state_cache(run, Shop(total=1))
        asking = checkpointer.get_state_cache(stopper)
        checkpointer.put_state_cache(run, Shop(total=2))
        meta = asking.execution_meta
        meta.stop_current_execution = type(meta.stop_current_execution).STOP_REQUESTED
        checkpointer.put_state_cache(stopper, asking)
        seen = checkpointer.get_state_cache(run)
        assert (seen.total, seen.is_stopped_requested()) == (2, True)
        checkpointer.put_state(run, seen)

    @pytest.mark.parametrize("is_first_turn", [True, False])
    def test_a_node_stores_nothing_for_a_user_erased_during_its_run(
        self, memory_uri, is_first_turn
    ):
        async def remember(text):
            if text == "Erase":
                elsewhere(ann.erase)
                with pytest.raises(statekeep.ErasedError):
                    await ann.namespace("notes").store.aset("likes", "tea")

        root, config = statekeep.open(memory_uri), dict(CHAT)
        ann = root.namespace("ann")
        run = one_node_graph(self.checkpointer(ann), remember)
        if not is_first_turn:
            asyncio.run(run("Hello", config))
        with pytest.raises(statekeep.ErasedError):
            asyncio.run(run("Erase", config))
        assert root.namespaces() == []
        asyncio.run(run("Hello", config))
        assert ann.conversation("chat").count() == 2

    def test_two_turns_in_two_processes(self, file_uri, s3_uri):
        expected = [
            ["user", "Weather?"],
            ["assistant", "Noted."],
            ["tool", "Snow in Oslo"],
            ["assistant", "Noted."],
            ["user", "Thanks"],
        ]
        for first, second in two_turns(self.turn, [file_uri, s3_uri], "Weather?", "Thanks"):
            assert first == [*expected[:3], repr((Decimal("1.50"), b"\xff"))], first
            assert second == [*expected, repr((Decimal("3.00"), b"\xff"))], second
        stored = StatekeepCheckpointer(s3_uri).list_messages(CHAT)
        assert [[m.role, m.text()] for m in stored] == [*expected, ["assistant", "Noted."]], stored

    def test_a_thread_is_like_any_other(self, file_uri, memory_uri):
        asyncio.run(self.turn(file_uri, "Weather?"))
        assert len(asyncio.run(self.turn(pruned_copy(file_uri, memory_uri), "Thanks"))) == 6
        assert_is_one_thread(statekeep.open(memory_uri), "chat")

    def test_it_answers_as_the_in_memory_checkpointer_does(self, memory_uri):
        state = Shop(total=Decimal("1.50"), photo=b"\xff", context=[said("Hi")])
        state.context[0].raw = TOOL_OUTPUT
        image = s.ImageBlock(
            media=s.MediaRef(kind="data", data_base64="/w==", mime_type="image/png")
        )
        messages = [said(text, text) for text in ("Tea", "Coffee", "Green tea")]
        messages.append(s.Message(message_id=7, role="user", content=[image], raw=TOOL_OUTPUT))
        info = ThreadInfo(thread_id=1, thread_name="Trip", updated_at=datetime(2026, 1, 2))

        async def script(c):
            one = {"thread_id": 1}
            await c.asetup()
            yield await c.aget_state(one), await c.aget_state_cache(one), await c.aget_thread(one)
            yield await c.aput_state(one, state), await c.aput_state_cache(one, Shop(total=2))
            yield await c.aget_state({"thread_id": "1"}), (await c.aget_state_cache(one)).total
            yield await c.aclear_state(one), await c.aget_state(one)
            yield await c.aput_messages(one, messages, {"run": 1}), await c.aget_message(one, 7)
            for search in (None, "TEA", "user"):
                for page in ((None, None), (1, None), (None, 0), (1, 1)):
                    yield await c.alist_messages(one, search, *page)
            yield await c.adelete_message(one, "Tea"), await c.alist_messages(one)
            yield await outcome(lambda: c.adelete_message(one, "Tea"))
            yield await outcome(lambda: c.aget_message(one, "Tea"))
            yield (
                await c.alist_threads({}),
                await c.aput_thread(one, info),
                await c.aget_thread(one),
            )
            yield [await c.alist_threads({}, *how) for how in (["TRIP"], ["no"], [None, 1])]
            yield await c.aclean_thread(one), await c.aget_thread(one), await c.arelease()

        assert_same_answers(script, InMemoryCheckpointer(), StatekeepCheckpointer(memory_uri))

    def test_sync_methods_work_inside_a_running_loop(self, memory_uri):
        async def main():
            checkpointer = StatekeepCheckpointer(memory_uri)
            checkpointer.put_state(CHAT, Shop(total=1))
            checkpointer.request_stop(CHAT)
            return checkpointer.get_state(CHAT).total, checkpointer.is_stop_requested(CHAT)

        assert asyncio.run(main()) == (1, True)

    def test_the_cache_is_never_older_than_the_state(self, memory_uri):
        checkpointer = StatekeepCheckpointer(memory_uri)
        checkpointer.put_state_cache(CHAT, Shop(total=1))
        checkpointer.put_state(CHAT, Shop(total=2))
        assert checkpointer.get_state_cache(CHAT).total == 2

    def test_release_closes_only_a_keep_that_it_opened(self, file_uri):
        own = StatekeepCheckpointer(file_uri)
        opened = own.keep
        own.put_state(CHAT, Shop(total=1))
        own.release()
        with pytest.raises(statekeep.BackendError, match="closed"):
            opened.store.get("key")
        StatekeepCheckpointer(own.keep).release()
        assert own.get_state(CHAT).total == 1

    def test_a_config_needs_the_right_thread_id(self, memory_uri):
        checkpointer = StatekeepCheckpointer(memory_uri)
        with pytest.raises(statekeep.ConfigError, match="no thread_id"):
            checkpointer.put_state({}, Shop())
        with pytest.raises(ValueError, match="not for 'chat'"):
            checkpointer.put_thread(CHAT, ThreadInfo(thread_id="other"))
