import base64
import html
import re
import socket
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, url2pathname, urlopen

import pytest

import statekeep
from statekeep import ThreadInfo
from statekeep_cli._inspector.app import create_app
from statekeep_cli._wording import relative
from statekeep_memory._backend import MemoryLogs
from support.browser import inspector, new_page, texts
from support.command import run
from support.inspecting import assert_the_inspector_works
from support.samples import airline_conversations, airline_file
from support.showcase import fill_desk, png
from support.stores import ODD_NAMES, damage, under_two_keys

MARKUP = '<img src=x onerror="document.title=1"><b id="bold">&amp;</b>'


def test_from_a_search_to_a_chat_with_its_tools_and_images(page):
    page.goto("/")
    page.keyboard.press("/")
    page.keyboard.type("CRACKED")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert texts(page, "a.row") == ["Cracked mug"]
    page.click("a.row")
    call, result = page.locator(".tool").first.locator(".half").all()
    assert "4821" in call.inner_text()
    assert "Stoneware mug" in result.inner_text()
    assert call.bounding_box()["y"] == result.bounding_box()["y"]
    assert page.locator("img.picture").evaluate("image => image.naturalWidth") == 300
    page.click("text=Show as JSON")
    assert '"tool_call_id": "call_find_order"' in page.inner_text("#m3")


def test_stepping_through_the_timeline(page):
    page.goto("/timeline?thread=ticket-4821")
    assert page.locator(".chart a").count() == 24
    assert texts(page, ".changed pre") == ['"triage"', '"shipping"']
    with page.expect_navigation():
        page.keyboard.press("ArrowLeft")
    assert page.inner_text(".stepper h2") == "Checkpoint 23 of 24"
    assert texts(page, ".where code") == ["notes[44]", "notes[45]"]
    page.click("#state summary:has-text('notes')")
    page.wait_for_selector("#state >> text=Checked rule 45")
    page.locator(".chart a").first.click()
    page.wait_for_selector("text=The first state")


def test_a_large_value_is_fetched_as_it_is_opened(page, served):
    served[0].namespace("large").store["k"] = {"list": list(range(250)), "text": "x" * 900 + "END"}
    page.goto("/keys?ns=large")
    page.click("a.row")
    assert "END" not in page.content()
    page.click("summary:has-text('text')")
    page.wait_for_selector("text=xEND")
    page.click("summary:has-text('list')")
    page.click("text=150 more")
    page.click("button:text-is('50 more')")
    page.wait_for_selector(".number:text-is('249')")
    assert texts(page, ".number") == [str(number) for number in range(250)]


def test_stored_html_is_text_and_nothing_is_loaded(page, served):
    keep, elsewhere = served[0].namespace("html").namespace(MARKUP), "http://127.0.0.1:9/x.png"
    svg = "data:image/svg+xml;base64," + base64.b64encode(MARKUP.encode()).decode()
    images = [{"type": "image_url", "image_url": {"url": url}} for url in (elsewhere, svg)]
    call = {"id": MARKUP, "function": {"name": MARKUP, "arguments": {MARKUP: MARKUP}}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": MARKUP}, *images]},
        {"role": "assistant", "content": f"{MARKUP} ![x]({elsewhere})", "tool_calls": [call]},
        {"role": MARKUP, "content": MARKUP * 400},
    ]
    keep.conversation(MARKUP).add_messages(messages)
    keep.checkpointer.save_state(MARKUP, {MARKUP: messages}, metadata={MARKUP: MARKUP})
    keep.checkpointer.put_thread(ThreadInfo(thread_id=MARKUP, name=MARKUP, metadata={MARKUP: 1}))
    keep.store[MARKUP] = MARKUP
    page.goto("/?ns=html")
    clicks = [".inside .inside a", "a.row", "text=Timeline", "#state details details summary"]
    for target in (*clicks, "a.item:has-text('Keys')", "a.row"):
        page.locator(target).first.click()
        page.wait_for_selector("details[open][data-source]", state="detached")
        assert MARKUP in page.inner_text("main")
        assert page.locator("#bold, main img").count() == 0


def test_any_name_survives_links_and_forms(page, served):
    name = "".join(ODD_NAMES).replace("é", "") + "\r\n+&#"
    keep = served[0].namespace("odd").namespace(name)
    keep.conversation(name).add_messages([{"role": "user", "content": name}])
    page.goto("/?ns=odd")
    page.click(".inside .inside a")
    page.click("a.row")
    with page.expect_navigation():
        page.press("[type=search]", "Enter")
    assert texts(page, ".turn > header b") == ["User"]


def test_it_has_a_dark_scheme_and_fits_a_phone(page):
    page.goto("/chat?thread=ticket-4821")
    for scheme, is_bright in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        color = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(color[4:].split(",")[0]) > 128) == is_bright
    page.set_viewport_size({"width": 400, "height": 800})
    for path in ("/", "/chat?thread=ticket-4821", "/timeline?thread=ticket-4821"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_real_conversations_show_each_call_with_its_result(page, served):
    served[0].namespace("airline").import_file(airline_file())
    for chat in airline_conversations()[:2]:
        page.goto(f"/chat?ns=airline&thread={chat['thread_id']}")
        results = [message["name"] for message in chat["messages"] if message["role"] == "tool"]
        assert texts(page, ".tool:has(.half + .result .scroll) header b") == results
        assert page.locator(".data, [data-role=tool]").count() == 0


@pytest.mark.parametrize(
    ("path", "options", "status"),
    [
        ("", {"headers": {"Host": "inspector.example"}}, 400),
        ("static/inspector.js", {"headers": {"Host": "127.0.0.1.example"}}, 400),
        ("", {"method": "POST"}, 405),
        ("chat?thread=nobody", {}, 404),
        ("chat?thread=~FF", {}, 400),
        ("chat", {}, 400),
        ("?ns=", {}, 400),
        ("branch?key=policy&path=9.x", {}, 404),
    ],
)
def test_bad_requests_are_refused(served, path, options, status):
    address, _, token = served[1].partition("?")
    with pytest.raises(HTTPError) as refusal:
        urlopen(Request(f"{address}{path}{'&' if '?' in path else '?'}{token}", **options))
    assert refusal.value.code == status
    assert b"ticket" not in refusal.value.read()


@pytest.mark.parametrize(
    "path", ["", "chat?thread=ticket-4821", "?ns=acem", "absent", "?token=", "?token=%C3%A9"]
)
def test_nothing_is_shown_without_the_token(served, path):
    address = served[1].partition("?")[0]
    cookie = f"statekeep-{urlsplit(address).port}={'0' * 48}"
    for headers in ({}, {"Cookie": cookie}):
        with pytest.raises(HTTPError) as refusal:
            urlopen(Request(address + path, headers=headers))
        assert refusal.value.code == 403
        assert re.fullmatch(rb"Open .* link that `statekeep ui` printed.*\n", refusal.value.read())


def test_the_token_moves_to_a_cookie_and_each_inspector_has_its_own(browser, served, keep, folder):
    links = [served[1]]
    with inspector(folder) as second, browser.new_page() as page:
        links.append(second)
        addresses, tokens = zip(*(link.split("?token=") for link in links), strict=True)
        assert page.request.get(f"{addresses[1]}?token={tokens[0]}").status == 403
        for link, address, token in zip(links, addresses, tokens, strict=True):
            page.goto(link)
            assert page.evaluate("[location.href, document.cookie]") == [address, ""]
            assert token not in page.content()
        assert [page.goto(f"{address}keys").status for address in addresses] == [200, 200]


def test_the_browser_is_started_without_the_token_in_its_arguments(keep, monkeypatch):
    launched = []

    def launch(target):
        page = Path(url2pathname(urlsplit(target).path))
        launched.extend([target, page.read_text(), page.parent.stat().st_mode & 0o077])
        raise KeyboardInterrupt

    monkeypatch.setattr("typer.launch", launch)
    [link] = re.findall(r"http\S+", run("ui", "--port", 0, "--open", status=130).out)
    target, content, others_rights = launched
    assert (link.partition("=")[2] in target, link in content, others_rights) == (False, True, 0)


def test_a_port_in_use_is_a_sentence(keep):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another" in run("ui", "--port", taken.getsockname()[1], status=1).err


def test_a_damaged_thread_does_not_hide_the_others(keep, folder):
    fill_desk(keep)
    damage(folder, b"parcel?")
    client = create_app(keep).test_client()
    assert "Damaged" in client.get("/").text
    assert "Cracked <mark>mug</mark>" in client.get("/?q=mug&deep=1").text
    assert "is damaged" in client.get("/chat?thread=ticket-4822").text


def test_pages_of_ten_thousand_read_only_what_they_show(monkeypatch):
    keep, read, records = statekeep.open("memory://", cache_bytes=0), MemoryLogs.read, []
    for number in range(10_000):
        keep.conversation(f"t{number:04}").add_messages(["hi"])
    picture = {"type": "file", "data": png(1, 1, lambda x, y: (0, 0, 0))}
    said = [{"role": "user", "content": [f"said {number}.", picture]} for number in range(10_000)]
    keep.conversation("z").add_messages(said)

    def counting(*arguments):
        found = read(*arguments)
        records.extend(found.records if found else ())
        return found

    monkeypatch.setattr(MemoryLogs, "read", counting)
    client = create_app(keep).test_client()
    last_page = f"/?after={keep.checkpointer.recent_threads(limit=9950, recursive=True).cursor}"
    for path, shown, hidden in [
        ("/", "t9951", "t9950"),
        (last_page, "t0001", "t0000"),
        ("/?q=777", "thread=t9777", "t0001"),
        ("/chat?thread=z", "said 9900.", "said 9899."),
        ("/chat?thread=z&page=2", "said 199.", "said 200."),
    ]:
        records.clear()
        text = client.get(path).text
        assert (shown in text, hidden in text) == (True, False)
        assert 0 < len(records) < 200
    [link] = re.findall(
        r'class="text" href="(.*?)"', client.get("/chat?thread=z&q=said+5000.").text
    )
    assert "Page 51 of 100" in client.get(html.unescape(link)).text


def calling(call_id, text):
    call = {"id": call_id, "function": {"name": "look_up", "arguments": "{}"}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": text},
    ]


def test_text_is_shown_as_it_was_stored(page, served):
    said = "2*3*4 in __init__.py\n\n1. one\n2. two\n5. five"
    keep = served[0].namespace("exact")
    keep.conversation("t").add_messages(
        [{"role": "assistant", "content": said}, *calling("c", "x" * 60_000 + " END")]
    )
    page.goto("/chat?ns=exact&thread=t&q=+end+")
    assert "were not searched" in page.inner_text(".chat > p")
    page.click(".hit a")
    assert page.inner_text("#m1 .text") == said
    page.wait_for_function("document.querySelector('#at .scroll').scrollTop > 1000")
    assert page.inner_text("#at mark") == "END"


def test_links_stay_right_and_a_pages_edge_splits_no_call(page, served):
    keep, filler = served[0].namespace("edge"), [{"role": "user", "content": "filler"}]
    chat = keep.conversation("t", message_limit=140, override_old_messages=True)
    call, result = calling("c", "the result")
    chat.add_messages([*filler * 99, call, *filler * 30, result])
    page.goto("/chat?ns=edge&thread=t&page=1")
    assert (texts(page, ".result pre"), texts(page, ".pill.warn")) == (["the result"], [])
    link = page.get_attribute(".result h4 a", "href")
    page.click("a[rel=next]")
    assert page.locator(".result").count() == 0
    page.click("text=with its call")
    assert "the result" in page.inner_text("#at")
    chat.add_messages(filler * 100)
    page.goto("/")
    page.goto(link)
    assert ("the result" in page.inner_text("#at"), page.inner_text("#at h4 a")) == (True, "#40")


def test_the_list_is_newest_first_and_breadcrumbs_lead_back_to_the_same_page(page, served):
    keep = served[0].namespace("many")
    for number in range(120):
        keep.checkpointer.update_thread(f"t{number}", name=f"Chat {number}", owner=f"u{number % 2}")
        keep.conversation(f"t{number}").add_messages([{"role": "user", "content": "hi"}])
    page.goto("/?ns=many")
    assert texts(page, "a.row")[:2] == ["Chat 119", "Chat 118"]
    page.fill("[name=owner]", "u0")
    page.fill("[name=q]", "chat")
    page.click("button:text('Find')")
    page.click("a[rel=next]")
    listed = texts(page, "a.row")
    assert listed == [f"Chat {number}" for number in range(18, -1, -2)]
    for target in ("a.row", "text=Timeline", ".tabs a", "a.crumb"):
        page.locator(target).first.click()
    page.wait_for_selector("a.row")
    assert (texts(page, "a.row"), page.input_value("[name=q]")) == (listed, "chat")
    page.set_viewport_size({"width": 400, "height": 800})
    for selector in (".tenant", "td[data-label=Messages]", "td[data-label=Updated] .exact"):
        assert page.locator(selector).first.is_visible()
    page.click("a.row")
    assert (
        page.locator(".chat .search").bounding_box()["y"]
        < page.locator(".turn").bounding_box()["y"]
    )


def test_a_folded_field_never_shows_another_fields_data(browser, served):
    store, cart = served[0].namespace("carts").store, dict.fromkeys("abcdefghijklmn", "ada's")
    store["k"] = {"ada": cart}
    with new_page(browser, served[1]) as page:
        page.goto("/key?ns=carts&key=k")
        store["k"] = {"bob": dict.fromkeys(cart, "bob's"), "ada": cart}
        page.click("summary")
        page.wait_for_selector("text=The value has changed")
        assert "bob" not in page.content()


def test_one_fields_history_is_one_page(page):
    page.goto("/timeline?thread=ticket-4821")
    assert page.locator(".steps [aria-current]").inner_text().split()[:3] == [
        "24",
        "plan",
        "ticket,",
    ]
    page.fill("[name=field]", "ticket.stage")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert texts(page, "pre.after") == ['"shipping"', '"triage"']


@pytest.mark.parametrize("kind", ["redis", "minio", "pgvector"])
def test_it_works_on_a_server(browser, request, kind):
    assert_the_inspector_works(browser, request.getfixturevalue(f"{kind}_uri"))


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("/?ns=acem", "There is no namespace &#39;acem&#39;. Did you mean &#39;acme&#39;?"),
        ("/timeline?thread=ticket-4821&track=typo", "no checkpoints on the track &#39;typo&#39;"),
        ("/memories?collection=typo", "There is no collection"),
        ("/memory?collection=default&memory=gone", "There is no memory"),
        ("/timeline?thread=ticket-4821&field=notes&after=gone", "has been removed"),
        ("/chat?thread=ticket-4821&page=2", "The last is page 1."),
        ("/chat?thread=ticket-4821&message=gone", "no longer in the thread"),
    ],
)
def test_what_is_not_there_is_said_to_be_missing(keep, path, problem):
    fill_desk(keep)
    keep.namespace("acme").store["k"] = 1
    answer = create_app(keep).test_client().get(path)
    assert (answer.status_code, problem in answer.text) == (404, True)


def test_keys_show_memories_bytes_and_what_cannot_be_read(keep, folder):
    memory = {
        "namespace": ["users", "ada"],
        "key": "pet",
        "value": {"text": "Has a cat"},
        "ttl": None,
    }
    binary = bytes(range(256))
    keep.store.set_many({"langgraph/users.ada..pet": memory, "bad": "doomed", "b": {"x": binary}})
    keep.conversation("t").add_messages(
        [statekeep.Message(role="user", parts=[statekeep.FilePart(data=binary)])]
    )
    damage(folder, b"doomed")
    client = create_app(keep).test_client()
    listed = client.get("/keys?q=cat").text
    assert all(
        text in listed
        for text in (">users</a> / <a", ">pet</a>", "Has a <mark>cat", "Cannot be read")
    )
    assert ">pet</a>" not in client.get("/keys?q=ttl").text
    for path in ("/key?key=b", "/chat?thread=t"):
        [link] = re.findall(r'href="([^"]*)">Download', client.get(path).text)
        assert client.get(html.unescape(link)).data == binary
    assert run("keys", status=1).out.splitlines() == ["b", "bad", "langgraph/users.ada..pet"]


def test_a_key_under_an_unknown_encryption_key_is_one_marked_row(file_uri, monkeypatch):
    uri = under_two_keys(file_uri, monkeypatch)
    with statekeep.open(uri) as keep:
        listed = create_app(keep).test_client().get("/keys")
    assert (listed.status_code, listed.text.count("Cannot be read")) == (200, 1)


def test_47_hours_is_not_a_day():
    assert relative(datetime.now(UTC) - timedelta(hours=47)) == "1 d 23 h ago"
