import base64
import socket
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

import statekeep
from statekeep import ThreadInfo
from statekeep_cli._inspector.app import create_app
from statekeep_memory._backend import MemoryLogs
from support.browser import chromium, inspector
from support.command import run
from support.samples import airline_conversations, airline_file
from support.showcase import fill_desk, png
from support.stores import ODD_NAMES, damage

MARKUP = '<img src=x onerror="document.title=1"><b id="bold">&amp;</b>'


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspected")
    with statekeep.open(folder, sync=False) as keep:
        fill_desk(keep)
        with inspector(folder) as address:
            yield keep, address


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def page(browser, served):
    """It fails its test if it logs an error, or asks for anything from elsewhere."""
    address, faults = served[1], []
    with browser.new_context(base_url=address) as context:
        page = context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda sent: sent.url.startswith(address) or faults.append(sent.url))
        yield page
    assert faults == []


def texts(page, selector):
    return page.locator(selector).all_inner_texts()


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
    with pytest.raises(HTTPError) as refusal:
        urlopen(Request(served[1] + path, **options))
    assert refusal.value.code == status
    assert b"ticket" not in refusal.value.read()


def test_a_port_in_use_is_a_sentence(keep):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another" in run("ui", "--port", taken.getsockname()[1], status=1).err


def test_a_damaged_thread_does_not_hide_the_others(keep, folder):
    fill_desk(keep)
    damage(folder, b"parcel?")
    client = create_app(keep).test_client()
    assert "Damaged" in client.get("/").text
    assert "Cracked mug" in client.get("/?q=mug&deep=1").text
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
    for path, shown, hidden in [
        ("/", "t0049", "t0050"),
        ("/?page=200", "t9950", "t9949"),
        ("/?q=777", "t9777", "t0001"),
        ("/chat?thread=z", "said 9900.", "said 9899."),
        ("/chat?thread=z&page=2", "said 199.", "said 200."),
    ]:
        records.clear()
        text = client.get(path).text
        assert (shown in text, hidden in text) == (True, False)
        assert 0 < len(records) < 200
    assert "page=51#m5001" in client.get("/chat?thread=z&q=said+5000.").text
