"""examples/support-service with several workers: its API on PostgreSQL, its page on SQLite."""

# ruff: noqa: E402
import hashlib
import json
import os
import random
import re
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.packages import require

require("fastapi")
require("playwright")

import httpx
from playwright.sync_api import Error, expect

import statekeep
from statekeep_files import Files
from statekeep_runs import Runs
from support.browser import chromium
from support.chat_model import chat_model
from support.programs import ROOT, free_port, running, wait_until
from support.proxy import proxy_to
from support.redis import until

PATIENCE = 60_000
expect.set_options(timeout=PATIENCE)


class Worker:
    def __init__(self, stack, folder, settings):
        self.port = free_port()
        env = os.environ | {"SUPPORT_DELAY": "0", "SUPPORT_TTL": "3"} | settings
        log = stack.enter_context((folder / f"{self.port}.log").open("w"))
        app = ["--app-dir", ROOT / "examples/support-service", "app:app"]
        command = [sys.executable, "-m", "uvicorn", *app, f"--port={self.port}"]
        self.process = stack.enter_context(running(command, cwd=folder, env=env, stderr=log))
        self.http = stack.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{self.port}", timeout=120, trust_env=False)
        )

    def ready(self):
        wait_until(lambda: self.http.get("/health").raise_for_status(), "the service")
        return self

    def ask(self, method, path, thread, user="ada", **body):
        params = {"user": user, "thread": thread}
        return self.http.request(method, path, params=params, json=body or None)

    def send(self, thread, text, user="ada"):
        return self.ask("PUT", f"/messages/{text}", thread, user, text=text).status_code

    def edit(self, thread, old, new, user="ada"):
        return self.ask("PUT", f"/messages/{new}", thread, user, text=new, replaces=old).status_code

    def switch(self, thread, message_id, user="ada"):
        return self.ask("POST", f"/switch/{message_id}", thread, user).status_code

    def upload(self, thread, name, content):
        params = {"user": "ada", "thread": thread}
        return self.http.post("/files", params=params, files={"file": (name, content)})

    def peak_memory(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024

    def approve(self, thread, approval):
        return self.ask("PUT", f"/approvals/{approval['id']}", thread, yes=True).status_code

    def chat(self, thread, user="ada"):
        return self.ask("GET", "/chat", thread, user).json()

    def texts(self, thread):
        return [each["text"] for each in self.chat(thread)["messages"]]

    def events(self, thread, after=None):
        """Each event's id and data, up to the first end."""
        headers = {"Last-Event-ID": after} if after else {}
        params = {"user": "ada", "thread": thread}
        with self.http.stream("GET", "/events", params=params, headers=headers) as reply:
            fields = {}
            for line in reply.iter_lines():
                if line:
                    name, _, value = line.partition(":")
                    fields[name] = value.strip()
                elif "data" in fields:
                    data = json.loads(fields.pop("data"))
                    yield fields["id"], data
                    if data["kind"] == "end":
                        return


def at_once(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call[0](*call[1:]), calls))


@contextmanager
def workers(folder, *settings):
    with ExitStack() as stack:
        started = [Worker(stack, folder, each) for each in settings]
        yield [worker.ready() for worker in started]


def test_no_turn_is_lost_and_no_refund_is_made_twice(postgres_uri, tmp_path):
    settings = {"STATEKEEP_URI": postgres_uri}
    slow = settings | {"SUPPORT_DELAY": "600"}
    with (
        ThreadPoolExecutor(1) as background,
        workers(tmp_path, settings, settings, slow) as (one, two, doomed),
        statekeep.open(postgres_uri) as keep,
    ):
        for n in range(2):
            sent = [(worker.send, "chat", f"{x}{n}") for worker in (one, two) for x in "ab"]
            assert at_once(*sent) == [200] * 4
        said = two.texts("chat")
        assert sorted(said[::2]) == ["a0", "a1", "b0", "b1"]
        assert said[1::2] == [f"Noted: {text}" for text in said[::2]]

        one.send("stream", "a b c")
        whole = list(one.events("stream"))
        assert "".join(data.get("text", "") for _, data in whole) == "Noted: a b c"
        assert list(two.events("stream", after=whole[3][0])) == whole[4:]
        assert list(islice(two.events("stream", after="nonsense"), 1)) == [("", {"kind": "end"})]

        for order in range(3):
            one.send("refunds", f"refund {order}")
            two.send("refunds", "too early")
            chat = one.chat("refunds")
            assert chat["run"]["status"] == "waiting"
            at_once(*((worker.approve, "refunds", chat["approval"]) for worker in (one, two)))
            turn = [f"refund {order}", "That needs an approval.", "It is refunded."]
            assert one.texts("refunds")[3 * order :] == turn
        assert keep.store.count("payments/") == 3

        def refund_slowly(thread):
            paid = keep.store.count("payments/")
            one.send(thread, "refund 77")
            reply = background.submit(doomed.approve, thread, one.chat(thread)["approval"])
            until(lambda: keep.store.count("payments/") == paid + 1)
            return reply

        stopped = refund_slowly("stopped")
        two.ask("POST", f"/stop/{two.chat('stopped')['run']['id']}", "stopped")
        assert stopped.result() == 409
        crashed = refund_slowly("crashed")
        doomed.process.kill()
        assert isinstance(crashed.exception(), httpx.TransportError)
        for thread in ("stopped", "crashed"):
            assert two.send(thread, "thanks") == 200
            assert one.texts(thread)[2:] == ["It is refunded.", "thanks", "Noted: thanks"]
        assert keep.store.count("payments/") == 5

        assert one.send("chat", "hello", user="bob") == 200
        assert [each["name"] for each in two.chat("chat", "bob")["threads"]] == ["hello"]
        stale = one.chat("chat")["run"]["id"]
        assert two.ask("DELETE", "/me", "chat").status_code == 200
        assert one.ask("POST", f"/stop/{stale}", "chat").status_code == 200
        assert (one.chat("chat")["threads"], one.texts("chat")) == ([], [])
        assert keep.namespaces() == ["bob"]
        assert one.send("x" * 401, "hi") == 400
        assert one.ask("PUT", "/messages/empty", "chat", text="").status_code == 422
        assert keep.verify() == []


def test_a_large_file_is_streamed_and_goes_with_its_idle_chat(postgres_uri, tmp_path):
    settings, limit = {"STATEKEEP_URI": postgres_uri}, 100_000_000
    content = random.Random(0).randbytes(1_000_000).replace(b"\n", b" ") * 100
    with workers(tmp_path, settings, settings) as (one, two), statekeep.open(postgres_uri) as keep:
        two.upload("chat", "small", b"hello")
        before = [worker.peak_memory() for worker in (one, two)]
        file = one.upload("chat", "large", content).json()
        path = f"/files/{file['id']}"
        assert (file["size"], file["sha256"]) == (limit, hashlib.sha256(content).hexdigest())
        fetched = two.ask("GET", path, "chat").content
        assert hashlib.sha256(fetched).hexdigest() == file["sha256"]
        for worker, peak in zip((one, two), before, strict=True):
            assert worker.peak_memory() - peak < limit * 0.75

        assert one.upload("chat", "larger", content + b"!").status_code == 400
        with closing(HTTPConnection("127.0.0.1", one.port, timeout=60)) as without_body:
            headers = {"Content-Type": "multipart/form-data; boundary=x", "Content-Length": 10**10}
            without_body.request("POST", "/files?user=ada&thread=chat", headers=headers)
            assert without_body.getresponse().status == 413
        assert [each["name"] for each in two.chat("chat")["files"]] == ["small", "large"]
        assert two.chat("other")["files"] == two.chat("chat", "bob")["files"] == []
        assert two.ask("GET", path, "chat", "bob").status_code == 404

        assert keep.usage().total_bytes > limit * 0.9
        with workers(tmp_path, settings | {"SUPPORT_RETENTION_DAYS": "1e-9"}):
            until(lambda: keep.usage().total_bytes < 100_000)
        assert two.ask("GET", path, "chat").status_code == 404
        assert two.chat("chat")["threads"] == []


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    with ExitStack() as stack:
        model = stack.enter_context(chat_model())
        settings = model.settings | {"SUPPORT_MODEL": "openai:fake"}
        yield SimpleNamespace(
            model=model,
            start=lambda: Worker(stack, folder, settings),
            workers=[Worker(stack, folder, settings) for _ in range(2)],
            browser=stack.enter_context(chromium()),
            keep=stack.enter_context(statekeep.open(f"sqlite:///{folder}/support.db")),
        )


class Visit:
    """A new customer's page, served by the first worker through a load balancer."""

    def __init__(self, service, front, page):
        self.model, self.front, self.page = service.model, front, page
        self.one, self.two = service.workers
        self.root, self.user = service.keep, uuid.uuid4().hex[:8]
        page.goto(f"http://127.0.0.1:{front.port}/?user={self.user}&thread=chat")

    def send(self, *texts):
        for text in texts:
            self.page.get_by_label("Message").fill(text)
            self.page.keyboard.press("Enter")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def shows(self, *texts, only=""):
        expect(self.page.locator(f"#messages p{only}")).to_have_text(list(texts))

    def edit(self, number, text):
        self.button("Edit").nth(number).click()
        self.send(text)

    def versions(self, *texts):
        expect(self.page.locator("#messages span:visible")).to_have_text(list(texts))

    def attach(self, file):
        with self.page.expect_file_chooser() as chooser:
            self.button("Attach").click()
        chooser.value.set_files(file)

    def is_idle(self):
        expect(self.button("Stop")).to_be_disabled()
        self.shows(only=":is(.pending, .failed)")

    def statuses(self):
        return [run.status for run in Runs(self.root.namespace(self.user)).list("chat")][::-1]


@pytest.fixture
def visit(service):
    service.workers = [w if w.process.poll() is None else service.start() for w in service.workers]
    one, _ = (worker.ready() for worker in service.workers)
    with (
        proxy_to(one.port, b"HTTP/1.1") as front,
        closing(service.browser.new_context()) as context,
    ):
        context.set_default_timeout(PATIENCE)
        errors = []
        context.on("weberror", lambda error: errors.append(error.error))
        yield Visit(service, front, context.new_page())
        service.model.reset()
        assert errors == []


def test_a_reply_streams_on_through_another_worker_and_a_reload(visit):
    visit.send("slowly one two")
    visit.model.say(1)
    visit.shows("slowly one two", "Noted: slowly")
    with visit.page.expect_request(re.compile("/events")) as resumed:
        visit.front.switch_to(visit.two.port)
    assert resumed.value.all_headers()["last-event-id"]
    visit.model.say(1)
    visit.shows("slowly one two", "Noted: slowly one")
    visit.page.reload()
    visit.shows("slowly one two", "Noted: slowly one")
    visit.model.say(1)
    visit.is_idle()
    visit.shows("slowly one two", "Noted: slowly one two")


def test_stop_on_another_worker_keeps_the_partial_reply_once(visit):
    def to_two(route):
        url = route.request.url.replace(f":{visit.front.port}/", f":{visit.two.port}/")
        route.continue_(url=url)

    visit.page.route("**/stop/*", to_two)
    visit.send("slowly one two", "next")
    visit.model.say(2)
    visit.shows("slowly one two", "Noted: slowly one", "next")
    visit.button("Stop").click()
    whole = ["slowly one two", "Noted: slowly one [stopped]", "next", "Noted: next"]
    visit.shows(*whole)
    visit.is_idle()
    assert visit.statuses() == ["cancelled", "finished"]
    visit.page.reload()
    visit.shows(*whole)


def test_messages_wait_in_order_behind_a_run_and_its_approval(visit):
    visit.send("slowly refund 1", "a", "b", "c", "d")
    visit.shows("a", "b", "c", "d", only=".pending")
    visit.model.say(3)
    expect(visit.button("Approve")).to_be_visible()
    visit.page.reload()
    visit.shows("a", "b", "c", "d", only=".pending")
    visit.button("Approve").click()
    answered = [text for each in "abcd" for text in (each, f"Noted: {each}")]
    visit.shows("slowly refund 1", "Noted: slowly refund 1", "Done.", *answered)


def test_messages_sent_while_the_server_is_down_are_kept(visit):
    visit.send("up")
    visit.shows("up", "Noted: up")
    visit.is_idle()
    visit.front.faults += [lambda *_: None] * 1000
    visit.send("a", "b", "c")
    visit.shows("a", only=".failed")
    visit.shows("b", "c", only=".pending")
    expect(visit.page.get_by_role("status")).to_have_text("The server cannot be reached.")
    visit.button("Discard").click()
    visit.shows("b", only=".failed")
    visit.front.faults.clear()
    visit.button("Send again").click()
    visit.shows("up", "Noted: up", "b", "Noted: b", "c", "Noted: c")


def test_the_chat_goes_on_after_the_model_or_a_tool_fails(visit):
    visit.send("forbidden", "refund unpayable", "hello")
    visit.button("Approve").click()
    visit.shows(
        *("forbidden", "Sorry, I could not answer that."),
        *("refund unpayable", "Noted: refund unpayable", "Not done."),
        *("hello", "Noted: hello"),
    )
    assert visit.statuses()[0] == "failed"
    visit.versions()
    visit.edit(0, "allowed")
    visit.shows("allowed", "Noted: allowed")
    visit.versions("2 of 2")


def test_an_approval_keeps_the_focus_and_a_rejection_is_plain(visit):
    visit.send("refund 1, refund 2")
    expect(visit.page.get_by_text("Refund order 1 and 2?")).to_be_visible()
    visit.button("Reject").focus()
    visit.two.send("other", "elsewhere", visit.user)
    visit.two.send("chat", "too early", visit.user)
    expect(visit.page.get_by_role("link", name="elsewhere")).to_be_visible()
    expect(visit.button("Reject")).to_be_focused()
    visit.page.keyboard.press("Enter")
    visit.shows("refund 1, refund 2", "Noted: refund 1, refund 2", "Not done.")
    expect(visit.button("Reject")).to_be_hidden()
    expect(visit.page.get_by_label("Message")).to_be_focused()


def test_forget_me_asks_and_leaves_nothing_of_queued_messages(visit):
    page, name = visit.page, f"{visit.user} & <b>é</b>"
    visit.send("mine")
    visit.shows("mine", "Noted: mine")
    page.get_by_label("Customer").fill(name)
    visit.button("New chat").click()
    page.wait_for_url(re.compile("%26.*thread="))
    visit.send("hello")
    visit.shows("hello", "Noted: hello")
    visit.is_idle()
    page.reload()
    expect(page.get_by_label("Customer")).to_have_value(name)
    visit.shows("hello", "Noted: hello")
    visit.send("slowly secret", "queued")
    visit.shows("hello", "Noted: hello", "slowly secret", "Noted:", "queued")

    asked = []
    page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
    visit.button("Forget me").click()
    assert name in asked[0]
    assert name in visit.root.namespaces()
    page.once("dialog", lambda dialog: dialog.accept())
    with page.expect_response(re.compile("/messages/")) as cut_short:
        visit.button("Forget me").click()
        visit.shows()
        visit.model.say(2)
    assert cut_short.value.status == 409
    expect(page.get_by_role("link")).to_have_count(0)
    assert name not in visit.root.namespaces()
    assert visit.user in visit.root.namespaces()
    assert page.evaluate("localStorage.length") == 0


def test_text_stays_text_and_the_page_fits_a_phone(visit):
    page, text = visit.page, "<img src=x onerror=alert(1)>" + "w" * 300
    page.set_viewport_size({"width": 360, "height": 640})
    visit.send(text, f"{text} refund 1")
    expect(visit.button("Approve")).to_be_in_viewport(ratio=1)
    visit.shows(text, f"Noted: {text}", f"{text} refund 1", f"Noted: {text} refund 1")
    expect(page.get_by_role("link")).to_have_text(text[:40])
    expect(page.locator("img")).to_have_count(0)
    expect(visit.button("Stop")).to_be_in_viewport(ratio=1)
    expect(page.locator("#messages p").last).to_be_in_viewport(ratio=0.9)
    chat = page.get_by_role("main").bounding_box()
    assert chat["width"] > 320
    assert chat["height"] > 380
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_an_edit_is_answered_and_its_versions_switch_on_any_worker(visit):
    first = ["one", "Noted: one", "two", "Noted: two", "three", "Noted: three"]
    second = [*first[:2], "slowly 2", "Noted: slowly 2"]
    visit.send("one", "two", "three")
    visit.shows(*first)
    visit.versions()
    visit.button("Edit").first.click()
    expect(visit.page.get_by_label("Message")).to_have_value("one")
    visit.button("Cancel").click()
    visit.edit(1, "slowly 2")
    visit.model.say(1)
    visit.shows(*second[:3], "Noted: slowly")
    visit.versions("2 of 2")

    expect(visit.button("Previous version")).to_be_disabled()
    expect(visit.button("Edit").first).to_be_disabled()
    [top], [old, _] = visit.two.chat("chat", visit.user)["versions"].values()
    assert visit.two.switch("chat", old, visit.user) == 409
    assert visit.two.edit("chat", top, "too early", visit.user) == 409
    visit.model.say(1)
    visit.shows(*second)

    visit.button("Previous version").click()
    visit.shows(*first)
    visit.front.switch_to(visit.two.port)
    visit.page.reload()
    visit.shows(*first)
    visit.versions("1 of 2")
    visit.send("four")
    visit.shows(*first, "four", "Noted: four")
    visit.button("Next version").click()
    visit.shows(*second)

    visit.edit(0, "anew")
    visit.shows("anew", "Noted: anew")
    visit.versions("2 of 2")
    visit.is_idle()
    assert visit.one.switch("chat", old, visit.user) == 200
    visit.shows(*first, "four", "Noted: four")
    visit.versions("1 of 2", "1 of 2")


def test_an_edit_counts_once_and_leaves_approvals_and_replies_alone(visit):
    one, two, user = visit.one, visit.two, visit.user
    one.send("chat", "hello", user)
    reply = one.chat("chat", user)["messages"][1]["id"]
    assert [one.edit("chat", old, "x", user) for old in (reply, "unknown")] == [404, 404]
    assert one.switch("chat", "unknown", user) == one.switch("chat", "hello", "bob") == 404
    assert [each.edit("chat", "hello", "refund 5", user) for each in (one, two)] == [200, 200]
    two.switch("chat", "hello", user)
    two.edit("chat", "refund 5", "too early", user)
    assert one.chat("chat", user)["versions"] == {"refund 5": ["hello", "refund 5"]}
    expect(visit.button("Approve")).to_be_visible()
    expect(visit.button("Edit")).to_be_disabled()

    paid = visit.root.store.count("payments/")
    visit.button("Approve").click()
    visit.button("Previous version").click()
    visit.shows("hello", "Noted: hello")
    visit.button("Next version").click()
    visit.shows("refund 5", "Noted: refund 5", "Done.")
    expect(visit.button("Approve")).to_be_hidden()
    assert visit.root.store.count("payments/") == paid + 1


def test_a_file_is_saved_and_never_run_and_goes_with_its_customer(visit, tmp_path):
    page, name, content = visit.page, "reçu & 100%.html", b"<script>localStorage.ran = 1</script>"
    links = page.get_by_label("Files").get_by_role("link")
    visit.attach({"name": name, "mimeType": "text/html", "buffer": content})
    expect(links).to_have_text([name])
    visit.front.switch_to(visit.two.port)
    page.reload()
    address = links.get_attribute("href")
    for fetch in (links.click, lambda: page.evaluate("(to) => { location = to }", address)):
        with page.expect_download() as saved:
            fetch()
        assert (saved.value.suggested_filename, saved.value.path().read_bytes()) == (name, content)
    with pytest.raises(Error, match="Failed to load script"):
        page.add_script_tag(url=address)
    assert page.evaluate("localStorage.ran") is None

    page.reload()
    expect(links).to_have_text([name])
    with (tmp_path / "large").open("wb") as large:
        large.truncate(100_000_001)
    visit.attach(tmp_path / "large")
    expect(page.get_by_role("status")).to_have_text("A file may have at most 100 MB.")
    files = Files(visit.root.namespace(visit.user))
    assert [file.name for file in files.list()] == [name]

    page.once("dialog", lambda dialog: dialog.accept())
    visit.button("Forget me").click()
    expect(links).to_have_count(0)
    assert visit.one.http.get(address).status_code == 404
    assert files.list() == []


def test_another_worker_finishes_the_run_of_one_that_was_killed(visit):
    with ThreadPoolExecutor(1) as background:
        background.submit(visit.two.send, "chat", "slowly one", visit.user)
        visit.model.say(1)
        visit.shows("slowly one", "Noted: slowly")
        visit.two.process.kill()
        visit.two.process.wait()
    visit.model.reset()
    visit.model.say(2)
    visit.shows("slowly one", "Noted: slowly one")
    visit.is_idle()
    assert visit.statuses()[:2] == ["crashed", "finished"]
