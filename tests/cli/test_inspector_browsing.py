"""Filters, paths, long names and live runs, in a browser."""

from contextlib import suppress

import pytest

from statekeep_runs import Runs
from support.browser import texts

MARKUP = '<img src=x onerror="document.title=1"><b id="bold">'


def user(text):
    return [{"role": "user", "content": text}]


def follow_link(page, selector):
    with page.expect_navigation():
        page.click(selector)


@pytest.fixture(scope="module")
def users(served):
    top = served[0].namespace("users")
    for name in ("ann", "bob", "eve"):
        keep = top.namespace(name)
        with suppress(ValueError), Runs(keep).start("chat") as run:
            keep.conversation("chat").add_messages(user(f"I am {name}"))
            keep.checkpointer.update_thread("chat", owner=name)
            if name == "ann":
                run.pause("Approve the refund?")
            if name == "bob":
                raise ValueError("The card was declined.")
    return top


def test_the_first_page_has_every_users_runs_and_leads_there_and_back(page, users):
    page.goto("/")
    assert texts(page, ".home")[:3] == [f"in users / {name}" for name in ("eve", "bob", "ann")]
    assert texts(page, ".choices .pill") == ["0", "1", "1", "0", "0", "1"]
    follow_link(page, ".choices a:has-text('Failed')")
    follow_link(page, "a.row")
    assert page.inner_text(".status") == "Failed: ValueError: The card was declined."
    follow_link(page, "text=Timeline")
    follow_link(page, "a.crumb")
    assert texts(page, ".home, .choices [aria-current] .pill") == ["1", "in users / bob"]
    follow_link(page, ".home a:text-is('bob')")
    assert (page.inner_text(".tenant"), texts(page, "a.row")) == ("users / bob", ["chat"])


def test_controls_agree_with_their_list_and_submit_only_when_asked(page, users, served):
    page.goto("/?ns=users&owner=ann")
    page.fill("[name=owner]", "bob")
    page.fill("[name=q]", "am")
    page.check("[name=deep]")
    assert texts(page, ".home") == ["in ann"]
    follow_link(page, "text=Find")
    assert texts(page, ".home") == ["in bob"]
    page.go_back()
    form = "Object.fromEntries(new FormData(document.forms[0]))"
    assert page.evaluate(form) == {"ns": "users", "q": "", "owner": "ann"}
    assert texts(page, ".home") == ["in ann"]

    for track in ("", "a", "b"):
        served[0].namespace("tracks").checkpointer.save_state("t", {"on": track}, track=track)
    page.goto("/timeline?ns=tracks&thread=t")
    visits = []
    page.on("request", lambda sent: sent.is_navigation_request() and visits.append(sent.url))
    for _ in range(2):
        page.press("select", "ArrowDown")
    follow_link(page, "button:text-is('Show')")
    assert ([url[-7:] for url in visits], page.inner_text("#state .string")) == (["track=b"], "b")
    page.go_back()
    assert page.input_value("select") == ""


def test_each_level_of_a_memorys_path_selects_exactly_it(page, served):
    store = served[0].namespace("paths").store
    for name in ("ann", "anna", "joanna"):
        for kind in ("pets", "work"):
            item = {"namespace": ["users", name, kind], "key": f"{name}-{kind}", "value": {"n": 1}}
            store[f"langgraph/users.{name}.{kind}..{item['key']}"] = item
    page.goto("/keys?ns=paths")
    follow_link(page, ".exact a:text-is('ann') >> nth=0")
    assert texts(page, "a.row") == ["ann-pets", "ann-work"]
    page.fill("[name=q]", "work")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    follow_link(page, "a.row")
    follow_link(page, "a.crumb")
    assert texts(page, "a.row") == ["ann-work"]
    page.goto("/keys?ns=paths&q=users / ann / pets")
    assert texts(page, "a.row") == ["ann-pets"]


@pytest.mark.parametrize("width", [1200, 400])
def test_no_name_is_cut(page, served, width):
    name = "customer-0123456789abcdef" * 4 + "-end"
    keep = served[0].namespace("long").namespace(name)
    keep.store[name] = {name: 1}
    keep.memories().put(name, "x", thread_id=name)
    keep.checkpointer.save_state(name, {name: {name: 1}}, metadata={"node": name})
    keep.checkpointer.update_thread(name, name=name, owner=name)
    # The right edge of the name's last letters is inside every box that could hide it.
    hidden = """() => {
      const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), found = [];
      while (walker.nextNode()) {
        const node = walker.currentNode, at = node.data.indexOf("-end"), range = new Range();
        if (at < 0) continue;
        range.setStart(node, at);
        range.setEnd(node, at + 4);
        const { right } = range.getBoundingClientRect();
        let isHidden = right > innerWidth;
        for (let box = node.parentElement; box; box = box.parentElement) {
          const clips = getComputedStyle(box).overflowX !== "visible";
          isHidden ||= clips && right > box.getBoundingClientRect().right;
        }
        if (!node.parentElement.closest("td + td, .hint")) found.push(isHidden);
      }
      return found;
    }"""
    page.set_viewport_size({"width": width, "height": 800})
    inner = f"ns=long&ns={name}"
    lists = "/?ns=long", "/namespaces?ns=long", f"/keys?{inner}", f"/memories?{inner}"
    for path in (*lists, f"/key?{inner}&key={name}", f"/timeline?{inner}&thread={name}"):
        page.goto(path)
        assert set(page.evaluate(hidden)) == {False}, path


def test_a_page_follows_a_run_and_shows_its_output_as_text(page, served):
    keep = served[0].namespace("live")
    chat = keep.conversation("t")
    chat.add_messages([{"role": "system", "content": "rule " * 100}, *user("Hello")])
    with Runs(keep).start("t") as run:
        run.emit("One ")
        page.goto("/chat?ns=live&thread=t")
        page.click(".fold summary")
        page.wait_for_selector("#live >> text=One")
        for value in ("two", {"tool": "find"}, MARKUP):
            run.emit(value)
        page.wait_for_selector("#live >> text=onerror")
        assert page.inner_text(".status") == "Running."
        chat.add_messages([{"role": "assistant", "content": MARKUP}])
    page.wait_for_selector(".status:has-text('Finished')")
    page.wait_for_selector("#live h2:has-text('Finished')")
    assert page.inner_text("#live pre") == 'One two\n{"tool": "find"}\n' + MARKUP
    assert texts(page, ".turn > .text") == ["Hello", MARKUP]
    assert [page.locator(each).count() for each in (".fold[open]", "#bold, main img")] == [1, 0]
    with Runs(keep).start("t") as run:
        run.emit("Again")
        page.wait_for_selector("#live pre:text-is('Again')")
