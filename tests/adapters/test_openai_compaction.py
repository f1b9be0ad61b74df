"""The OpenAI Agents SDK's compaction, on a statekeep session and on `SQLiteSession`."""

# ruff: noqa: E402
import asyncio
import inspect
import random
from functools import partial
from types import SimpleNamespace

import pytest

import statekeep
from statekeep._storage.journal import Journal
from support.packages import require
from support.parity import assert_same_answers
from support.runs import elsewhere

require("agents")

from adapters.test_openai_agents import said
from agents import Agent, Runner, SQLiteSession
from agents.extensions.memory import EncryptedSession
from agents.memory import OpenAIResponsesCompactionSession
from agents.run_internal import session_persistence
from agents.testing import ScriptedModel, assistant_message

from statekeep_adapters import openai_agents
from statekeep_adapters.openai_agents import StatekeepSession

BY_HAND = {"force": True, "compaction_mode": "input"}


def summary(items):
    return {"type": "compaction", "id": "cmp", "encrypted_content": f"{len(items)} items"}


def compacting(session, meanwhile=None, **options):
    async def compact(*, model, input):
        if meanwhile:
            await meanwhile()
        return SimpleNamespace(output=[summary(input)], usage=None)

    client = SimpleNamespace(responses=SimpleNamespace(compact=compact))
    return OpenAIResponsesCompactionSession(
        "chat", session, client=client, compaction_mode="input", **options
    )


async def talk(session, text):
    model = ScriptedModel([[assistant_message(f"Re: {text}", item_id=f"msg_{text}")]])
    await Runner.run(Agent("assistant", model=model), text, session=session)


async def compact(session, how):
    await (talk(session, "new") if how == "automatic" else session.run_compaction(BY_HAND))


def turns(count):
    roles = ["user", "assistant"] * count
    return [{"role": role, "content": f"old {number}"} for number, role in enumerate(roles)]


@pytest.mark.parametrize("limit", [None, 6])
@pytest.mark.parametrize("encrypted", [False, True])
def test_runs_compactions_and_rewinds_leave_what_they_leave_in_sqlite(limit, encrypted):
    def is_due(context):
        return len(context["compaction_candidate_items"]) >= 3

    async def script(make):
        rng, stored = random.Random(1), make(session_settings={"limit": limit})
        session = compacting(stored, should_trigger_compaction=is_due)
        if encrypted:
            session = EncryptedSession("chat", session, "key")
        compactions = 0
        for number in range(45):
            await rng.choice(
                [partial(talk, session, str(number))] * 10
                + [partial(session.add_items, turns(2))] * 3
                + [session.pop_item] * 2
                + [partial(session.run_compaction, BY_HAND), session.clear_session]
            )()
            yield (items := await session.get_items(1000))
            compactions += any(item.get("type") == "compaction" for item in items[-1:])
        assert compactions > 3

    assert_same_answers(
        script, partial(SQLiteSession, "chat"), partial(StatekeepSession, "chat", "memory://")
    )


def test_a_history_longer_than_the_limit_is_compacted():
    async def main():
        stored = StatekeepSession("chat", "memory://", session_settings={"limit": 30})
        await stored.add_items(turns(20))
        await talk(compacting(stored), "new")
        return await stored.get_items(100)

    assert asyncio.run(main()) == [*turns(5), summary(range(32))]


@pytest.mark.parametrize("how", ["automatic", "by hand"])
def test_the_history_is_replaced_in_one_write_so_no_crash_can_empty_it(how, monkeypatch):
    keep, writes = statekeep.open("memory://"), []

    async def count_writes():
        for name in ("append", "rewrite"):
            real = getattr(Journal, name)

            def counted(journal, bodies, real=real):
                writes.append(len(bodies))
                return real(journal, bodies)

            monkeypatch.setattr(Journal, name, counted)
        monkeypatch.setattr(statekeep.Conversation, "clear", None)

    keep.conversation("chat").add_messages(turns(10))
    asyncio.run(compact(compacting(StatekeepSession("chat", keep), count_writes), how))
    chat = keep.conversation("chat")
    assert (writes, len(chat)) == ([1 + len(chat.removed())], 1)


@pytest.mark.parametrize("how", ["automatic", "by hand"])
def test_what_another_worker_adds_meanwhile_stays_though_sqlite_loses_it_by_hand(how, tmp_path):
    async def left(make):
        await make().add_items(turns(10))
        await compact(compacting(make(), partial(make().add_items, said("meanwhile"))), how)
        return await make().get_items()

    ours = asyncio.run(left(partial(StatekeepSession, "chat", statekeep.open("memory://"))))
    stock = asyncio.run(left(partial(SQLiteSession, "chat", tmp_path / "stock.db")))
    assert ours[-1:] == said("meanwhile")
    assert ours == stock + (said("meanwhile") if how == "by hand" else [])


@pytest.mark.parametrize("how", ["automatic", "by hand"])
def test_another_workers_compaction_does_not_stop_a_run(how, memory_uri):
    async def main():
        session = StatekeepSession("chat", memory_uri)
        await session.add_items(turns(10))
        await session.get_items()
        await asyncio.create_task(compact(compacting(StatekeepSession("chat", memory_uri)), how))
        await session.add_items(said("later"))
        return await session.get_items()

    assert [item.get("type") for item in asyncio.run(main())] == ["compaction", None]


@pytest.mark.parametrize("erased", ["thread", "user"])
def test_the_summary_of_an_erased_history_is_not_stored(erased, memory_uri):
    ann, other = (statekeep.open(memory_uri).namespace("ann") for _ in range(2))

    async def erase():
        elsewhere(other.erase if erased == "user" else partial(other.erase_thread, "chat"))

    ann.conversation("chat").add_messages(turns(2))
    with pytest.raises(statekeep.ErasedError):
        asyncio.run(compact(compacting(StatekeepSession("chat", ann), erase), "by hand"))
    assert ann.checkpointer.list_threads() == []


def test_a_wrapper_that_remembers_erased_items_does_not_store_their_summary(memory_uri):
    keep = statekeep.open(memory_uri)
    session = compacting(StatekeepSession("chat", keep))

    async def main():
        await talk(session, "private")
        keep.erase_thread("chat")
        await talk(session, "afresh")
        with pytest.raises(statekeep.ConflictError, match="compaction again"):
            await session.run_compaction(BY_HAND)
        await session.run_compaction(BY_HAND)
        return await session.get_items()

    assert asyncio.run(main()) == [summary(range(2))]


def test_expired_items_before_the_replaced_ones_go_as_in_sqlite():
    async def script(session):
        await session.add_items(said("expired", "kept", "expired", "a", "b"))
        snapshot = await session._get_compaction_snapshot(
            3, prune_prefix=lambda item: item["content"] == "expired"
        )
        yield snapshot.items, snapshot.complete
        for start in (3, 1, 1):
            yield await snapshot.replace_suffix(start, said("summary")), await session.get_items()

    assert_same_answers(script, SQLiteSession("chat"), StatekeepSession("chat", "memory://"))


@pytest.mark.parametrize("how", ["automatic", "by hand"])
def test_a_subclass_that_changes_items_is_given_the_summary(how):
    class Audited(StatekeepSession):
        async def add_items(self, items):
            self.last = items
            await super().add_items(items)

    stored = Audited("chat", "memory://")
    asyncio.run(stored.add_items(turns(10)))
    asyncio.run(compact(compacting(stored), how))
    assert [item["type"] for item in stored.last] == ["compaction"]


def test_the_sdk_still_has_the_private_names_that_the_adapter_uses():
    wrapper = OpenAIResponsesCompactionSession
    assert wrapper.__module__ == openai_agents._COMPACTION
    assert hasattr(wrapper, openai_agents._READS_TO_COMPACT)
    assert hasattr(wrapper, openai_agents._READS_TO_ROLL_BACK)
    assert openai_agents._BEGINS_A_RUN & vars(session_persistence).keys()
    assert inspect.isclass(openai_agents._Snapshot)
    for hook in ("_get_compaction_snapshot", "_atomic_replace_items", "_windowed_get_items"):
        assert hook in inspect.getsource(wrapper)


@pytest.mark.parametrize("how", ["automatic", "by hand"])
def test_a_transcript_gives_back_what_each_compaction_replaced(how):
    async def main(stored):
        session = compacting(stored, should_trigger_compaction=lambda _: True)
        for _ in range(2):
            await stored.add_items(turns(1))
            await compact(session, how)
        return await stored.get_items()

    with statekeep.open("memory://") as keep:
        assert [item["type"] for item in asyncio.run(main(StatekeepSession("t", keep)))] == [
            "compaction"
        ]
        said = ["old 0", "old 1", *(["new", "Re: new"] if how == "automatic" else []), ""]
        assert [m.text for m in keep.transcript("t", include_removed=True)] == said * 2
        assert (len(keep.transcript("t")), keep.view("t").abandoned()) == (1, [])
