# ruff: noqa: E402
"""CrewAI's flows on statekeep. `nox -s crewai` runs these, with a temporary home folder."""

import asyncio
import copy
import json
import random
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr

import statekeep
from statekeep_cli._inspector.app import create_app
from support.backends import KEY
from support.docs import run_page
from support.forks import id_of, stored_bytes
from support.packages import require
from support.parity import assert_same_answers, outcome
from support.postgres import PASSWORD
from support.redaction import CARD, keys_with
from support.runs import assert_runs_are_guarded, causes, elsewhere
from support.turns import in_new_process

require("crewai")

from crewai.flow import Flow, human_feedback, listen, persist, start
from crewai.flow.async_feedback import HumanFeedbackPending, PendingFeedbackContext
from crewai.flow.persistence import SQLiteFlowPersistence

from statekeep_adapters.crewai import StatekeepFlowPersistence


class Order(BaseModel):
    id: str = ""
    total: Decimal = Decimal(0)
    due: date | None = None
    messages: list[dict] = []


class Later:
    def request_feedback(self, context, flow):
        raise HumanFeedbackPending(context=context)


@persist(StatekeepFlowPersistence("memory://"))
class Counting(Flow[Order]):
    @start()
    def add(self):
        self.state.total += Decimal("1.10")
        self.state.due = self.state.due or date(2030, 1, 2)
        return str(self.state.total)


@persist(StatekeepFlowPersistence("memory://"))
class Review(Flow[Order]):
    @start()
    @human_feedback(message="Refund the teapot?", provider=Later(), metadata={"desk": 7})
    def draft(self):
        self.state.messages.append({"role": "user", "content": "My teapot leaks."})
        return "Refund 20"

    @listen(draft)
    def answer(self, result):
        self.state.messages.append({"role": "assistant", "content": result.feedback})
        return f"{result.output}: {result.feedback}"


def count(uri, _="", id="chat"):
    with StatekeepFlowPersistence(uri) as store:
        return Counting(persistence=store).kickoff(inputs={"id": id})


def count_and_pause(uri):
    with StatekeepFlowPersistence(uri) as store:
        paused = Review(persistence=store).kickoff(inputs={"id": "review"})
    return count(uri), isinstance(paused, HumanFeedbackPending)


def context(id, method="review", output="Draft"):
    at = datetime(2030, 1, 2, tzinfo=UTC)
    return PendingFeedbackContext(id, "F", method, output, "Good?", ["yes"], requested_at=at)


def statuses(keep):
    return {each.thread_id: each.status for each in keep.checkpointer.recent_threads().threads}


@pytest.fixture
def store(memory_uri):
    with StatekeepFlowPersistence(memory_uri) as store:
        yield store


@pytest.fixture
def stock(tmp_path):
    return SQLiteFlowPersistence(str(tmp_path / "stock.db"))


def test_flows_resume_in_a_new_process(file_uri, postgres_uri):
    uris = file_uri, postgres_uri
    assert in_new_process(count_and_pause, *([uri] for uri in uris)) == [["1.10", True]] * 2
    for uri in uris:
        assert count(uri) == "2.20"
        with StatekeepFlowPersistence(uri) as store:
            assert statuses(store.keep) == {"chat": None, "review": "waiting"}
            flow = Review.from_pending("review", store)
            asked = flow.pending_feedback
            assert (asked.message, asked.metadata) == ("Refund the teapot?", {"desk": 7})
            assert flow.resume("Yes") == "Refund 20: Yes"
            assert statuses(store.keep)["review"] is store.keep.view("review").status() is None
            assert [m.text for m in store.keep.transcript("review")] == ["My teapot leaks.", "Yes"]
            with pytest.raises(ValueError, match="No pending feedback"):
                Review.from_pending("review", store)


def random_calls(seed, count):
    async def script(store):
        pick = random.Random(seed).choice
        values = [None, 1, True, 1.5, "é\0", [], [1, {"a": None}], 2**70]
        for _ in range(count):
            id, method = pick(["a", "b", "", "../ü"]), pick(["one", "two"])
            model = Order(id=id, total=pick([1, "2.50"]), due=pick([None, date(2030, 1, 2)]))
            state = pick([{"id": id, "x": pick(values)}, {}, model, model, "neither"])
            asked = context(id, method, pick([*values, model]))
            name, *arguments = pick(
                [
                    ("save_state", method, state),
                    ("save_pending_feedback", asked, state),
                    ("load_state",),
                    ("load_pending_feedback",),
                    ("clear_pending_feedback",),
                ]
            )
            found = await outcome(lambda: getattr(store, name)(id, *arguments))  # noqa: B023
            yield found, isinstance(found, dict) and json.dumps(found)

    return script


def test_random_calls_give_what_the_stock_store_gives(uri, stock):
    calls = random_calls(uri.partition(":")[0], 200 if uri.startswith("memory") else 30)
    with StatekeepFlowPersistence(uri) as store:
        assert_same_answers(calls, stock, store)


def test_a_dict_keeps_its_types_and_other_values_become_what_the_stock_store_keeps(store, stock):
    typed = {"at": date(2030, 1, 2), "pair": (1, b"\xff"), "order": Order(total=3)}
    for each in (store, stock):
        each.save_state("f", "m", typed | {"call": len, "key": SecretStr("hidden")})
    stood_in = {name: stock.load_state("f")[name] for name in ("call", "key")}
    assert store.load_state("f") == typed | stood_in


def test_a_waiting_flow_is_read_without_crewai(sqlite_uri):
    count_and_pause(sqlite_uri)
    code = (
        "import sys; sys.modules['crewai'] = None; import statekeep\n"
        "status = statekeep.open(sys.argv[1]).view('review').status()\n"
        "print(status.state, status.node, status.detail['method_output'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, sqlite_uri], text=True)
    assert printed == "waiting draft Refund 20\n"
    with statekeep.open(sqlite_uri) as keep:
        assert [match.where for match in keep.view("review").search("leaks")] == ["message"]
        client = create_app(keep).test_client()
        page = client.get("/chat?thread=review").text
        assert "My teapot leaks." in page
        assert "Refund the teapot?" in page
        assert "add" in client.get("/timeline?thread=chat").text


def test_serializing_gives_no_secret_and_restoring_reconnects(postgres_uri, monkeypatch):
    assert PASSWORD in postgres_uri
    with statekeep.open(f"encrypted+{postgres_uri}", keys=KEY) as keep:
        store = StatekeepFlowPersistence(keep.namespace("ann"))
        (flow := Counting(persistence=store)).kickoff(inputs={"id": "chat"})

        @persist(store)
        class Declared(Flow):
            @start()
            def begin(self): ...

        shown = [store, store.model_dump(), dict(store), vars(store), flow]
        shown += [flow.model_dump_json(), Declared.flow_definition().model_dump_json()]
        text = "".join(f"{each!r} {each}" for each in shown)
        assert [secret for secret in (PASSWORD, KEY) if secret in text] == []
        dumped = json.loads(flow.model_dump_json())["persistence"]
    monkeypatch.setenv("STATEKEEP_KEYS", KEY)
    with (restored := Counting(persistence=dumped)).persistence:
        assert restored.kickoff(inputs={"id": "chat"}) == "2.20"
    with pytest.raises(statekeep.StatekeepError, match="closed"):
        restored.persistence.load_state("chat")


def test_a_store_in_memory_is_not_restored_as_another(store):
    with pytest.raises(ValueError, match="one process's memory"):
        Counting(persistence=store.model_dump())
    with pytest.raises(TypeError, match="db_path"):
        StatekeepFlowPersistence(db_path="flows.db")


def test_a_copy_shares_the_store_and_does_not_close_it(store):
    async def use():
        async with copy.deepcopy(store) as other:
            other.save_state("f", "m", {"n": 1})

    asyncio.run(use())
    assert store.load_state("f") == {"n": 1}


def test_runs_are_guarded(file_uri):
    assert_runs_are_guarded(count, file_uri)


@pytest.mark.parametrize("begins", ["new", "loaded", "forked"])
def test_a_flow_that_is_erased_half_way_stays_erased(memory_uri, begins):
    root = statekeep.open(memory_uri)
    store = StatekeepFlowPersistence(ann := root.namespace("ann"))
    elsewhere(store.save_state, "old", "m", {"id": "old", "name": "Ann"})

    def erase(id):
        ann.erase()
        assert begins == "forked" or store.load_state(id) is None  # as a new run would

    @persist(store)
    class Erased(Flow):
        @start()
        def one(self):
            if begins != "new":
                elsewhere(erase, self.state["id"])

        @listen(one)
        def two(self):
            elsewhere(erase, self.state["id"])

    how = {"loaded": {"inputs": {"id": "old"}}, "forked": {"restore_from_state_id": "old"}}
    with pytest.raises(RuntimeError) as caught:
        Erased().kickoff(**how.get(begins, {}))
    assert statekeep.ErasedError in causes(caught.value)
    assert root.namespaces() == []
    assert Counting(persistence=store).kickoff() == "1.10"


def test_feedback_for_a_deleted_flow_does_not_bring_it_back(store):
    Review(persistence=store).kickoff(inputs={"id": "review"})
    flow = Review.from_pending("review", store)
    elsewhere(store.keep.erase_thread, "review")
    with pytest.raises(RuntimeError, match="erased"):
        flow.resume("Yes")
    assert list(store.keep.dump()) == []


def test_a_pruned_flow_still_waits(store):
    Review(persistence=store).kickoff(inputs={"id": "review"})
    store.keep.checkpointer.prune("review", keep_last=1)
    assert Review.from_pending("review", store).resume("No") == "Refund 20: No"


def test_copying_brings_history_and_pauses_and_then_only_what_is_new(store, stock):
    for _ in range(2):
        Counting(persistence=stock).kickoff(inputs={"id": "chat"})
    for id in ("here", "there"):
        Review(persistence=stock).kickoff(inputs={"id": id})
    began = datetime.now(UTC)
    assert (store.copy_from(stock), store.copy_from(stock.db_path)) == (3, 0)
    history = store.keep.checkpointer.history("chat")
    assert [(c.metadata["node"], c.created_at < began) for c in history] == [("add", True)] * 2
    assert store.load_pending_feedback("here") == stock.load_pending_feedback("here")
    assert Review.from_pending("here", store).resume("Yes") == "Refund 20: Yes"
    Review.from_pending("there", stock).resume("No")
    assert store.copy_from(stock) == 1
    assert set(statuses(store.keep).values()) == {None}
    assert store.load_state("there") == stock.load_state("there")


def test_copying_leaves_a_flow_that_differs(store, stock, tmp_path):
    for each, id in [(stock, "a"), (stock, "b"), (store, "a")]:
        each.save_state(id, "m", {"in": type(each).__name__})
    with pytest.raises(statekeep.ConflictError, match=r"1 in all\): 'a'"):
        store.copy_from(stock)
    assert [store.load_state(id)["in"][:3] for id in "ab"] == ["Sta", "SQL"]
    with pytest.raises(statekeep.ConfigError, match=r"missing\.db"):
        store.copy_from(tmp_path / "missing.db")


def test_the_page_runs(tmp_path):
    run_page("docs/crewai.md", tmp_path)
    assert (tmp_path / "flow-data").is_dir()


@persist(StatekeepFlowPersistence("memory://"))
class Chat(Flow):
    @start()
    @human_feedback(message="Send this?", provider=Later())
    def draft(self):
        said = self.state.setdefault("messages", [])
        said.append({"role": "user", "content": self.state["asked"]})
        return f"Re: {self.state['asked']}"

    @listen(draft)
    def send(self, result):
        self.state["messages"].append({"role": "assistant", "content": result.output})
        return [message["content"] for message in self.state["messages"]]


def ask(store, id, text):
    Chat(persistence=store).kickoff(inputs={"id": id, "asked": text})


def test_a_fork_goes_on_from_its_message_or_from_the_pause(store):
    ask(store, "t", "FIRST")
    Chat.from_pending("t", store).resume("Yes")
    ask(store, "t", "LATER")
    with StatekeepFlowPersistence("memory://") as other:
        store.keep.fork_thread("t", "cut", id_of(store.keep, "t", "Re: FIRST"), other.keep)
        assert b"LATER" not in stored_bytes(other.keep)
        assert other.load_pending_feedback("cut") is None
        ask(other, "cut", "on")
        said = ["FIRST", "Re: FIRST", "on", "Re: on"]
        assert Chat.from_pending("cut", other).resume("Yes") == said

        store.keep.fork_thread("t", "whole", to=other.keep)
        assert other.keep.view("whole").status().state == "waiting"
        assert Chat.from_pending("whole", other).resume("Yes")[2:] == ["LATER", "Re: LATER"]
        assert other.load_pending_feedback("whole") is None
        assert other.keep.checkpointer.list_threads() == ["cut", "whole"]


def test_a_pause_is_redacted_and_resumes(store):
    ask(store, "t", CARD)
    store.keep.redact("t", CARD)
    assert keys_with(store.keep) == []
    assert statuses(store.keep) == {"t": "waiting"}
    assert Chat.from_pending("t", store).resume("Yes") == ["[redacted]", "Re: [redacted]"]
    assert keys_with(store.keep) == []
