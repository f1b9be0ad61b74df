"""`show` and the inspector give a thread's other branches, and read them only when asked."""

import json

import pytest

import statekeep
from statekeep_cli._inspector.app import create_app
from support.browser import texts
from support.command import run, run_json
from support.counting import log_reads

MARKUP = '<img src=x id="injected">'


def said(*words, role="user"):
    return [{"role": role, "content": each} for each in words]


def in_a_conversation(keep, name):
    chat = keep.conversation(name, message_limit=4, override_old_messages=True)
    chat.add_messages(said("Oldest", "Older", "Where?"), ids=["o1", "o2", "q"])
    chat = keep.conversation(name)
    chat.add_messages(said(MARKUP, "Why?"), ids=[f"{MARKUP}/2", "why"])
    chat.add_messages(said("Oslo"), ids=["oslo"], parent="q")
    chat.add_messages(said("Rome"), ids=["rome"], parent="q")
    chat.switch_to("oslo")
    keep.conversation(name, message_limit=4, override_old_messages=True).add_messages(said("Go"))


def in_a_state(keep, name):
    start = ["Oldest", "Older", "Where?"]
    ends = [], [MARKUP, "Why?"], ["Oslo"], ["Rome"], ["Oslo"], ["Oslo", "Go"]
    for words in [*(start + end for end in ends), ["Older", "Where?", "Oslo", "Go"]]:
        keep.checkpointer.save_state(name, {"messages": said(*words)})


def shown(page):
    page.wait_for_selector("#branches[aria-busy=false]", state="attached")
    return texts(page, ".turn > .text"), texts(page, ".versions")


def test_a_reader_steps_through_the_versions_and_changes_nothing(served, page):
    in_a_state(keep := served[0].namespace("edited"), "t")
    before, live = list(keep.dump()), ["Older", "Where?", "Oslo", "Go"]
    page.goto("/chat?ns=edited&thread=t")
    assert shown(page) == (live, ["2 of 3"])
    page.get_by_label("Previous version").click()
    page.wait_for_selector(".notice")
    assert shown(page) == (["Oldest", "Older", "Where?", MARKUP, "Why?"], ["1 of 3"])
    assert texts(page, ".turn .pill") == ["removed", "abandoned", "abandoned"]
    assert page.locator("#injected, #live, [aria-label='Previous version']").count() == 0
    page.fill("[type=search]", "why")
    page.press("[type=search]", "Enter")
    page.click(".hit > .text")
    assert page.inner_text("#at mark") == "Why"
    page.get_by_label("Next version").click()
    page.wait_for_selector("#live", state="attached")
    assert shown(page) == (live, ["2 of 3"])
    page.get_by_text("3 messages on abandoned branches").click()
    page.get_by_text("See its branch").nth(2).click()
    assert shown(page) == (["Oldest", "Older", "Where?", "Rome"], ["3 of 3"])
    page.get_by_text("Back to the live chat").click()
    page.get_by_text("Include removed messages").click()
    page.wait_for_selector(".notice:has-text('took 1 message')")
    assert shown(page) == (["Oldest", *live], ["2 of 3"])
    assert list(keep.dump()) == before


def test_an_open_page_shows_a_new_version(served, page):
    chat = served[0].namespace("editing").conversation("t")
    chat.add_messages(said("Helo"))
    page.goto("/chat?ns=editing&thread=t")
    assert shown(page) == (["Helo"], [])
    chat.add_messages(said("Hello"), parent=None)
    page.wait_for_selector(".versions")
    assert shown(page) == (["Hello"], ["2 of 2"])


def test_an_imported_chat_has_its_versions(keep, tmp_path):
    def node(parent, role, text):
        content = {"content_type": "text", "parts": [text]}
        return {"parent": parent, "message": {"author": {"role": role}, "content": content}}

    nodes = {"q": node(None, "user", "Rain?")}
    nodes |= {text: node("q", "assistant", text) for text in ("No", "Yes")}
    (path := tmp_path / "chats.json").write_text(
        json.dumps([{"id": "c", "current_node": "Yes", "mapping": nodes}])
    )
    keep.import_file(path)
    client = create_app(keep).test_client()
    assert "2 of 2" in client.get("/chat/branches?thread=chatgpt-c").text
    page = client.get("/chat?thread=chatgpt-c&branch=No").text
    assert (">No</div>" in page, ">Yes</div>" in page) == (True, False)
    assert client.get("/chat?thread=chatgpt-c&branch=none").status_code == 404


def test_a_claude_session_has_its_versions(keep):
    def entry(name, parent, text=None):
        return {"uuid": name, "parentUuid": parent} | ({"message": said(text)[0]} if text else {})

    entries = (
        entry("q", None, "Hi"),
        entry("x", "q"),
        entry("a", "x", "Old"),
        entry("b", "q", "New"),
    )
    keep.conversation("t").add_messages(entries)
    keep.checkpointer.save_state("t", {"framework": "claude-agent-sdk"})
    assert "2 of 2" in create_app(keep).test_client().get("/chat/branches?thread=t").text
    assert run_json("show", "t", "--branch", "a")["messages"] == said("Hi", "Old")


def test_a_long_branch_is_paged_and_its_files_download(keep):
    chat = keep.conversation("t")
    file = statekeep.FilePart(mime_type="text/plain", data=b"old bytes")
    old = [*said(*map(str, range(150))), statekeep.Message(role="user", parts=[file])]
    first, *_, last = chat.add_messages(old)
    chat.add_messages(said("new"), parent=None)
    client = create_app(keep).test_client()
    page = client.get(f"/chat?thread=t&branch={first}&message={first}").text
    assert (page.count("<article"), f"page=2&amp;thread=t&amp;branch={first}" in page) == (
        100,
        True,
    )
    assert client.get(f"/file?thread=t&branch={first}&message={last}&part=1").data == b"old bytes"


@pytest.mark.parametrize("fill", [in_a_conversation, in_a_state])
def test_show_gives_other_messages_on_request(keep, fill):
    def contents(*options):
        found = run_json("show", "t", *options)
        pairs = zip(found["messages"], found["outline"], strict=True)
        return {message["content"]: place for message, place in pairs}

    fill(keep, "t")
    plain = run("show", "t")
    assert ("Rome" in plain.out, "Oldest" in plain.out) == (False, False)
    assert "--abandoned" in plain.err
    whole, others = contents("--include-removed"), contents("--abandoned")
    assert [place["standing"] for place in whole.values()] == ["removed", *["live"] * 4]
    assert list(others) == [MARKUP, "Why?", "Rome"]
    assert others["Rome"]["parent_id"] == whole["Where?"]["id"]
    assert list(contents("--branch", others[MARKUP]["id"], "--last", 3)) == [
        "Where?",
        MARKUP,
        "Why?",
    ]
    assert f"abandoned  id {others['Rome']['id']}\n  Rome" in run("show", "t", "--abandoned").out
    assert "removed\n  Oldest" in run("show", "t", "--include-removed").out
    assert "No branch has" in run("show", "t", "--branch", "none", status=1).err
    run("show", "t", "--abandoned", "--state", status=2)


def test_another_first_message_follows_what_a_limit_dropped(keep):
    chat = keep.conversation("t", message_limit=2, override_old_messages=True)
    chat.add_messages(["a", "b"], ids=["a", "b"])
    chat.add_messages(["c", "d"], parent="a")
    assert run_json("show", "t", "--branch", "b")["messages"] == ["a", "b"]


def test_an_adapters_own_metadata_is_shown_only_on_request(keep):
    keep.conversation("t").add_messages(said("Hi"))
    keep.checkpointer.update_thread("t", metadata={"statekeep/a2a": "INNER", "plan": "GOLD"})
    client = create_app(keep).test_client()
    plain = run("show", "t").out, client.get("/chat?thread=t").text
    whole = run("show", "t", "--full").out, client.get("/chat?thread=t&raw=1").text
    assert [("GOLD" in text, "INNER" in text) for text in plain] == [(True, False)] * 2
    assert all("INNER" in text for text in whole)


def test_a_plain_look_loads_no_older_checkpoint(keep, monkeypatch):
    def counted(self, *arguments, **options):
        for saved in load(self, *arguments, **options):
            loaded.append(saved)
            yield saved

    in_a_state(keep, "t")
    loaded, load = [], statekeep.Checkpointer.load_checkpoints
    monkeypatch.setattr(statekeep.Checkpointer, "load_checkpoints", counted)
    client = create_app(keep).test_client()
    assert "Oslo" in run("show", "t").out
    assert "Oslo" in client.get("/chat?thread=t").text
    assert loaded == []
    assert "2 of 3" in client.get("/chat/branches?thread=t").text
    assert len(loaded) == 7


def test_a_first_page_reads_only_the_end_of_a_conversation_with_branches(sqlite_uri):
    def bytes_read(name, length):
        with statekeep.open(sqlite_uri) as keep:
            chat = keep.conversation(name)
            chat.add_messages(said("old"))
            chat.add_messages(said(*map(str, range(length))), parent=None)
        with statekeep.open(sqlite_uri) as keep, log_reads(keep) as sizes:
            assert create_app(keep).test_client().get(f"/chat?thread={name}").status_code == 200
        return sum(sizes)

    assert bytes_read("long", 3000) < 1.5 * bytes_read("short", 600)
