"""examples/support-service, with two workers on one store."""

# ruff: noqa: E402
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from support.packages import require

require("fastapi")

import httpx

import statekeep
from support.programs import ROOT, free_port, running, wait_until
from support.redis import until

APP = ROOT / "examples/support-service/app.py"


class Worker:
    def __init__(self, stack, folder, **settings):
        port = free_port()
        self.log = folder / f"{port}.log"
        env = {name: value for name, value in os.environ.items() if name != "STATEKEEP_URI"}
        env |= {"PORT": str(port), "SUPPORT_DELAY": "0.05", "SUPPORT_LOCK_SECONDS": "3"} | settings
        output = stack.enter_context(self.log.open("w"))
        command = [sys.executable, APP]
        self.process = stack.enter_context(running(command, cwd=folder, env=env, stderr=output))
        self.http = stack.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)
        )

    def ask(self, method, path, user="ada", **body):
        return self.http.request(method, path, headers={"X-User": user}, json=body or None)

    def send(self, thread, text, user="ada"):
        return self.ask("PUT", f"/threads/{thread}/messages/{text}", user, text=text)

    def approve(self, thread, asked):
        [approval] = asked.json()["approvals"]
        return self.ask("PUT", f"/threads/{thread}/approvals/{approval['id']}", approve=True)

    def texts(self, thread):
        return [each["text"] for each in self.ask("GET", f"/threads/{thread}").json()["messages"]]

    def sidebar(self, user="ada"):
        threads = self.ask("GET", "/threads", user).json()["threads"]
        return {each["thread_id"]: (each["name"], each["running"]) for each in threads}

    def refunds(self, order):
        return self.log.read_text().count(f"Refunding order {order}\n")


@contextmanager
def workers(folder, *settings):
    with ExitStack() as stack:
        started = [Worker(stack, folder, **each) for each in settings]
        for worker in started:
            wait_until(lambda w=worker: w.http.get("/health").raise_for_status(), "the service")
        yield started


def at_once(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call[0](*call[1:]), calls))


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """The settings that choose it, and its URI. SQLite needs none."""
    if request.param == "sqlite":
        return {}, tmp_path / "support.db"
    uri = request.getfixturevalue("postgres_uri")
    return {"STATEKEEP_URI": uri}, uri


def test_no_turn_is_lost_and_no_approval_runs_twice(store, tmp_path):
    settings, uri = store
    slow = settings | {"SUPPORT_DELAY": "600"}
    with (
        workers(tmp_path, settings, settings, slow) as (one, two, doomed),
        statekeep.open(uri if settings else f"sqlite:///{uri}") as keep,
        ThreadPoolExecutor(1) as background,
    ):
        assert "Forget me" in one.http.get("/").text
        for n in range(5):
            replies = at_once(*((w.send, "chat", f"{x}{n}") for w in (one, two) for x in "ab"))
            assert {reply.status_code for reply in replies} == {200}
        said = two.texts("chat")
        assert sorted(said[::2]) == [f"{x}{n}" for x in "ab" for n in range(5)]
        assert said[1::2] == [f"Noted: {text}" for text in said[::2]]

        for order in range(10):
            asked = one.send("refunds", f"refund {order}")
            assert two.send("refunds", "too early").status_code == 409
            replies = at_once(*((worker.approve, "refunds", asked) for worker in (one, two)))
            assert sorted(reply.status_code for reply in replies) == [200, 409]
            assert one.refunds(order) + two.refunds(order) == 1

        asked = one.send("crash", "refund 77")
        cut_short = background.submit(doomed.approve, "crash", asked)
        until(lambda: keep.store.count("payments/") == 11)
        until(lambda: two.sidebar()["crash"] == ("refund 77", True))
        doomed.process.kill()
        assert isinstance(cut_short.exception(), httpx.TransportError)
        assert one.approve("crash", asked).status_code == 409
        assert two.send("crash", "thanks").status_code == 200
        done = "Order 77 is refunded."
        assert one.texts("crash")[2:] == [done, done, "thanks", "Noted: thanks"]
        assert keep.store.count("payments/") == 11

        assert one.send("chat", "hello", user="bob").status_code == 200
        assert two.sidebar("bob") == {"chat": ("hello", False)}
        assert two.ask("DELETE", "/me").status_code == 204
        assert (one.sidebar(), one.texts("chat"), keep.namespaces()) == ({}, [], ["bob"])
        assert one.send("x" * 401, "hi").status_code == 400
        assert keep.verify() == []


def test_forget_me_during_a_run_and_retention(tmp_path):
    with statekeep.open(f"sqlite:///{tmp_path}/support.db") as keep:
        keep.namespace("bob").conversation("idle").add_messages(["long ago"])
        settings = {"SUPPORT_RETENTION_DAYS": "0", "SUPPORT_DELAY": "5"}
        with workers(tmp_path, settings) as (worker,), ThreadPoolExecutor(1) as background:
            until(lambda: worker.sidebar("bob") == {})
            run = background.submit(worker.send, "chat", "secret")
            until(lambda: worker.texts("chat") == ["secret"])
            assert worker.ask("DELETE", "/me").status_code == 204
            assert run.result().status_code == 409
        assert keep.namespaces() == ["bob"]
