"""What the inspector lists and finds, without a browser."""

import html
import re
import sys
from unittest.mock import patch
from urllib.parse import urlencode

import pytest

import statekeep
from statekeep_cli._inspector.app import create_app
from statekeep_memory._backend import MemoryStore
from support.command import run, run_json
from support.stores import under_two_keys

MARKUP = "<b id=bold>"


@pytest.fixture
def keep(memory_uri, monkeypatch):
    monkeypatch.setenv("STATEKEEP_URI", memory_uri)
    with statekeep.open(cache_bytes=0) as opened:
        yield opened


def get(keep, path, **query):
    answer = create_app(keep).test_client().get(path + ((query and f"?{urlencode(query)}") or ""))
    assert answer.status_code == 200, answer.text
    return answer.text


def rows(page):
    names = re.findall(r'<a class="row" href="[^"]*">(.*?)</a>', page)
    return [html.unescape(re.sub("</?mark>", "", name)) for name in names]


def link(page, marked):
    found = re.search(rf'href="([^"]*)"\s*{marked}', page)
    return found and html.unescape(found[1])


def say(keep, name, text="hi"):
    keep.conversation(name).add_messages([{"role": "user", "content": text}])


LISTS = {
    "/": lambda keep, name: say(keep.namespace(name[-1]), name),
    "/?q=hi&deep=1": lambda keep, name: say(keep.namespace(name[-1]), name),
    "/keys": lambda keep, name: keep.store.set(name, 1),
    "/memories": lambda keep, name: keep.memories().put(name, "x"),
    "/namespaces": lambda keep, name: keep.namespace(name).store.set("k", 1),
}


@pytest.mark.parametrize("path", LISTS)
def test_no_row_repeats_while_agents_write(keep, path):
    names = [f"n,{number:03}" for number in range(110)]
    for name in names:
        LISTS[path](keep, name)
    pages, address = [], path
    while address:
        pages.append(page := get(keep, address))
        LISTS[path](keep, f"a new one {len(pages)}")
        address = link(page, 'rel="next"')
    assert sorted(name for page in pages for name in rows(page)) == names
    assert "Page 3" in page
    assert rows(get(keep, link(page, 'rel="prev"'))) == rows(pages[1])


def test_a_later_page_of_keys_reads_no_earlier_one(keep):
    keep.store.set_many({f"k{number:03}": 1 for number in range(60)})
    second = link(get(keep, "/keys"), 'rel="next"')
    reading = {"autospec": True, "side_effect": MemoryStore.get_many}
    with patch.object(MemoryStore, "get_many", **reading) as read:
        assert len(rows(get(keep, second))) == 10
    assert sum(len(call.args[1]) for call in read.call_args_list) == 10


def test_a_fields_history_repeats_no_step(keep):
    for number in range(53):
        keep.checkpointer.save_state("t", {"n": number})
    second = link(get(keep, "/timeline?thread=t&field=n"), 'rel="next"')
    keep.checkpointer.save_state("t", {"n": -1})
    assert re.findall(r">Checkpoint (\d+)", get(keep, second)) == ["3", "2", "1"]


def test_listings_filters_and_searches_reach_below(keep):
    for path, owner in [((), "root"), (("acme",), "ann"), (("acme", "eu"), "bob"), (("z",), "ann")]:
        here = keep
        for name in path:
            here = here.namespace(name)
        say(here, "chat", f"from {owner}")
        here.checkpointer.update_thread("chat", owner=owner)

    def found(*options):
        return ["/".join(row["namespace"]) for row in run_json("threads", *options)]

    assert found() == found("--recent")[::-1] == ["", "acme", "acme/eu", "z"]
    assert (found("--owner", "ann"), found("-n", "acme")) == (["acme", "z"], ["", "eu"])
    assert found("-s", "from bob") == found("-s", "acme/eu") == ["acme/eu"]
    assert found("--no-recursive") == found("--after", "a") == [""]
    assert re.search(r"\nacme/eu +chat +bob ", run("threads").out)
    for query, count in [("owner=ann", 2), ("q=from+bob&deep=1", 1), ("q=acme", 2), ("ns=z", 1)]:
        assert len(rows(get(keep, f"/?{query}"))) == count, query


def test_a_status_that_only_the_state_shows_can_be_listed(keep):
    keep.checkpointer.save_state("old", {"context": [], "execution_meta": {"status": "error"}})
    assert [row["thread_id"] for row in run_json("threads", "--status", "failed")] == ["old"]
    assert run_json("threads", "--status", "failed", "--recorded") == []
    page = get(keep, "/?status=failed")
    assert rows(get(keep, link(page, ">Read those too"))) == ["old"]


def test_memories_are_listed_searched_and_shown_and_nothing_is_written(keep):
    say(keep, "t", "My cat is called Miso")
    keep.memories(collection="adk").add_thread("t")
    keep.memories().put_many(
        {MARKUP: {"is": list("abcdefghijklmnop"), "x": MARKUP}, "tea": "Green"}
    )
    with patch.object(MemoryStore, "put", side_effect=AssertionError):
        first = get(keep, "/memories")
        assert "My cat is called Miso" in first
        assert 'thread=t">t</a>' in get(keep, link(first, ">thread/t/"))
        assert rows(get(keep, "/memories", collection="default", q="GREEN")) == ["tea"]
        listed = get(keep, "/memories", collection="default")
        shown = get(keep, link(listed, ">&lt;b id"))
        [branch] = re.findall('data-source="(.*?)"', shown)
        assert '"string">p<' in get(keep, html.unescape(branch))
    assert (rows(listed), MARKUP in listed + shown) == ([MARKUP, "tea"], False)


def test_it_works_without_the_extras(keep, monkeypatch):
    say(keep, "t")
    monkeypatch.setitem(sys.modules, "statekeep_runs", None)
    missing = statekeep.PluginError("Install search.")
    with keep.lock("t"), patch.object(statekeep.Keep, "memories", side_effect=missing):
        assert "Running." in get(keep, "/chat?thread=t")
        assert '"events":[]' in get(keep, "/live?thread=t")
        assert "Install search." in get(keep, "/memories")
    for command in ("follow", "cancel"):
        assert 'pip install ".[runs]"' in run(command, "t", status=1).err


def test_a_missing_encryption_key_is_named_and_hides_no_other_thread(file_uri, monkeypatch):
    monkeypatch.setenv("STATEKEEP_URI", under_two_keys(file_uri, monkeypatch))
    named = re.compile(r"the key with id \w+, which was not given")
    with statekeep.open() as keep:
        client = create_app(keep).test_client()
        for path in ("/", "/?status=failed", "/?q=words&deep=1", "/chat?thread=old"):
            page = client.get(path).text
            assert (bool(named.search(page)), "upgrade" in page) == (True, False), path
        assert rows(client.get("/").text) == ["new", "old"]
    for options in ([], ["--recent"]):
        result = run("threads", *options)
        assert (bool(named.search(result.err)), "new words" in result.out) == (True, True)
        assert re.search("old +NO KEY", result.out)


FLIGHT = {"origin": "JFK", "seats": [1, None], "by": {"role": "admin", "content": "ok"}}


@pytest.mark.parametrize(
    "query",
    [
        '"origin": "JFK"',
        "origin JFK",
        '"seats": [\n  1,\n  null\n]',
        '{"origin"',
        "admin",
        '"role"',
    ],
)
def test_data_is_found_as_it_is_shown(keep, query):
    call = {"id": "c", "function": {"name": "book", "arguments": FLIGHT}}
    keep.conversation("call").add_messages([{"role": "assistant", "tool_calls": [call]}])
    keep.checkpointer.save_state("state", {"messages": [{"role": "user"}], "flight": FLIGHT})
    keep.checkpointer.update_thread("info", metadata=FLIGHT)
    say(keep, "other")
    keep.store.set_many({"flight": FLIGHT, "other": 1})
    assert sorted(rows(get(keep, "/", q=query, deep=1))) == ["call", "info", "state"]
    assert rows(get(keep, "/keys", q=query)) == ["flight"]


def test_words_across_a_line_break_and_a_record_with_a_role_are_found(keep):
    say(keep, "t", "Your parcel\n  has left.")
    keep.store["staff"] = {"role": "admin", "content": "x", "status": "away"}
    assert "<mark>parcel\n  has</mark>" in get(keep, "/", q="parcel has", deep=1)
    assert rows(get(keep, "/", q="parcelhas", deep=1)) == []
    assert [rows(get(keep, "/keys", q=word)) for word in ("admin", "away")] == [["staff"]] * 2


def test_names_that_differ_late_differ_in_the_terminal(keep):
    for end in "AB":
        keep.checkpointer.update_thread(end.lower(), name="x" * 60 + end)
    assert re.findall("x{60}(.)", run("threads").out) == ["A", "B"]


@pytest.mark.parametrize("words", [300, 60_000])
def test_every_change_to_a_long_text_is_highlighted(keep, words):
    text = " ".join(f"w{number % 997}{'.' * (number % 13 == 1)}" for number in range(words))
    for first, middle, last in (("Dear", "one", "Ann"), ("Hello", MARKUP, "Bob")):
        keep.checkpointer.save_state("t", {"letter": f"{first} {text} {middle} {text} {last}"})
    page = get(keep, "/timeline?thread=t")
    marked = [
        [html.unescape(t).strip() for t in re.findall(f"<{e}>(.*?)</", page)]
        for e in ("del", "ins")
    ]
    assert marked == [["Dear", "one", "Ann"], ["Hello", MARKUP, "Bob"]]
    printed = run("diff", "t").out
    assert re.search("Dear.*one.*Ann.* → .*Hello.*bold.*Bob", printed)
    assert len(printed) < 700


ADK = {"last_update_time": 1, "incarnation": 1, "event_count": 0}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda own, n: own,
        lambda own, n: [own],
        lambda own, n: {"state": own, **ADK},
        lambda own, n: {"channel_values": own, "channel_versions": dict.fromkeys(own, n)},
    ],
)
def test_each_path_of_a_diff_selects_its_change(keep, wrap):
    for n in (1, 2):
        own = {"cart": {"items": [0, n], "a b": n}, 'say "x"': n, 7: n}
        keep.checkpointer.save_state("t", wrap(own, n))
    changes = run_json("diff", "t")["changes"]
    assert len(changes) >= 4
    for change in changes:
        assert run_json("history", "t", "--field", change["path"])[0]["changes"] == [change]
