"""`transcript`, views and search. tests/adapters holds the formats against their SDKs."""

import asyncio
import json
from decimal import Decimal

import pandas as pd
import pytest

import statekeep
from statekeep import ErrorPart, FilePart, Message, ReasoningPart, TextPart, ToolCallPart
from statekeep.reading import find, is_message, read_message
from support.command import run, run_json

ORDER = json.dumps({"order": 88231, "city": "München", "gift_wrap": True})
CHAT = [
    {"role": "user", "content": "Where is my order?", "name": "ada"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {"id": "c", "type": "function", "function": {"name": "track", "arguments": ORDER}}
        ],
    },
    {"role": "tool", "tool_call_id": "c", "content": "x" * 60_000 + " Straße"},
    {"role": "assistant", "content": "", "refusal": "I cannot say."},
]


@pytest.fixture
def keep(memory_uri, monkeypatch):
    monkeypatch.setenv("STATEKEEP_URI", memory_uri)
    with statekeep.open() as opened:
        opened.conversation("t").add_messages(CHAT)
        yield opened


def test_a_transcript_is_messages_with_their_ids_names_and_times(keep):
    asked, called, answered, refused = keep.transcript("t")
    assert asked == Message(role="user", parts=[TextPart(text="Where is my order?")])
    assert (isinstance(asked, Message), asked.name, asked.number) == (True, "ada", 1)
    assert called.parts == [ToolCallPart(id="c", name="track", arguments=json.loads(ORDER))]
    assert (answered.role, answered.parts[0].result) == ("tool", CHAT[2]["content"])
    assert refused.parts == [ErrorPart(kind="refusal", text="I cannot say.")]
    entries = keep.conversation("t").entries()
    assert [(m.id, m.created_at) for m in keep.transcript("t")] == [
        (e.id, e.created_at) for e in entries
    ]
    assert asyncio.run(keep.atranscript("t")) == keep.transcript("t")
    assert keep.transcript("nobody") == []
    with pytest.raises(statekeep.NotFoundError, match="no checkpoints on the track 'typo'"):
        keep.transcript("t", "typo")


def test_messages_in_a_state_keep_their_ids_as_older_ones_are_dropped(keep):
    said = [{"role": "user", "content": text} for text in ("a", "b", "yes", "yes")]
    keep.checkpointer.save_state("s", {"agent": {"messages": said}})
    ids = [message.id for message in keep.transcript("s")]
    keep.checkpointer.save_state("s", {"agent": {"messages": said[1:] + CHAT}})
    assert [message.id for message in keep.transcript("s")][:3] == ids[1:]
    assert len(set(ids)) == 4


def test_what_no_part_holds_is_kept_as_extra():
    cited = {"type": "text", "text": "Yes.", "citations": [{"url": "https://example.com"}]}
    [message] = read_message(
        {
            "role": "assistant",
            "content": [cited],
            "reasoning_content": "Hm.",
            "mood": 3,
            "usage": {"n": 1},
        }
    )
    assert message.parts == [ReasoningPart(text="Hm."), TextPart(text="Yes.")]
    assert message.extra == {"citations": cited["citations"], "mood": 3}


@pytest.mark.parametrize(
    ("stored", "read"),
    [
        ('{"total": 0.1234567890123456789}', {"total": Decimal("0.1234567890123456789")}),
        ('{"a": 1, "a": 2}', '{"a": 1, "a": 2}'),
        ("{broken", "{broken"),
        ([{"text": "a record", "id": 7}], [{"text": "a record", "id": 7}]),
        ([{"type": "text", "text": "a"}, {"json": [1]}], ["a", [1]]),
        ([], []),
        (
            [{"type": "image", "source": {"type": "base64", "data": "R0lGODlh"}}],
            FilePart(mime_type="image/gif", data=b"GIF89a"),
        ),
    ],
)
def test_a_result_is_parsed_only_if_that_changes_nothing(stored, read):
    [message] = read_message({"role": "tool", "tool_call_id": "c", "content": stored})
    assert message.parts[0].result == read


@pytest.mark.parametrize(
    "value",
    [
        {"from": "JFK", "to": "SEA", "value": 420},
        {"from": "JFK", "to": "SEA", "value": "cheap"},
        {"role": "admin", "name": "Ada"},
        {"role": "user", "email": "ada@example.com"},
        {"type": "article", "content": "News"},
        ("user", 7),
    ],
)
def test_a_record_is_not_taken_for_a_message(value):
    assert not is_message(value)
    assert read_message(value)[0].parts[0].value == value


@pytest.mark.parametrize(
    ("query", "numbers"),
    [
        ("88231", [2]),
        ("MÜNCHEN", [2]),
        ("mu\u0308nchen", [2]),
        ("gift_wrap", [2]),
        ("  my order ", [1]),
        ("ada", [1]),
        ("strasse", [3]),
        ("cannot", [4]),
        ("user", []),
        ("function", []),
        ("tool_call", []),
        ("u00fc", []),
    ],
)
def test_search_matches_what_a_reader_sees_and_nothing_else(keep, query, numbers):
    assert [match.place.message.number for match in keep.view("t").search(query)] == numbers
    assert keep.conversation("t").list_messages(search=query) == [CHAT[n - 1] for n in numbers]
    assert run_json("show", "t", "-s", query)["messages"] == [CHAT[n - 1] for n in numbers]
    keep.checkpointer.save_state("u", {"messages": CHAT})
    assert [match.thread_id for match in keep.search_threads(query)] == ["t", "u"] * len(numbers)
    assert len(run_json("threads", "-s", query)) == 2 * len(numbers)


def test_a_match_has_its_context_and_says_where_it_is(keep):
    [match] = keep.search_threads("STRASSE")
    assert match[1:5] == ("message", "…" + "x" * 59 + " ", "Straße", "")
    keep.checkpointer.update_thread("t", metadata={"plan": "gold"})
    keep.checkpointer.save_state("t", {"tier": b"gold"})
    assert [match.where for match in keep.search_threads("gold")] == ["info", "state"]
    assert find("ßß aß", "SS") == [(0, 1), (1, 2), (4, 5)]


def test_a_call_finds_its_result_however_far_off(keep):
    chat = keep.conversation("far")
    chat.add_messages([CHAT[1], *[CHAT[0]] * 500, CHAT[2], CHAT[1]])
    view = keep.view("far")
    for offset in (0, 501):
        [use] = view.tool_uses(view.messages(offset, 1))
        assert (use.called_at.message.number, use.answered_at.message.number) == (1, 502)
    assert view.tool_uses(view.messages(502))[0].result is None


def test_steps_name_their_fields_forks_and_abandoned_branches(keep):
    save = keep.checkpointer.save_state
    first = save("t", {"cart": {"total": 1}, "note": "a"})
    save("t", {"cart": {"total": 2}, "note": "a"}, metadata={"node": "add"})
    save("t", {"cart": {"total": 1}, "note": "b"}, parent_id=first.id)
    steps = [
        (s.number, s.nodes, s.fields, s.is_fork, s.is_abandoned) for s in keep.view("t").steps()
    ]
    assert steps == [
        (3, [], ["note"], True, False),
        (2, ["add"], ["cart"], False, True),
        (1, [], ["cart", "note"], False, False),
    ]
    totals = run_json("history", "t", "--field", "cart.total")
    assert [(each["number"], each["changes"][0]["after"]) for each in totals] == [(2, 2), (1, 1)]
    assert "abandoned" in run("history", "t").out
    assert keep.view("t").status() is None
    with keep.lock("t"):
        assert [row["thread_id"] for row in run_json("threads", "--status", "running")] == ["t"]


def test_diffs_show_what_changed(keep):
    flight, todo = {"from": "JFK", "to": "SEA", "value": 420}, ["done", "todo", "todo", "todo"]
    keep.checkpointer.save_state(
        "t", {"text": "a" * 2200 + " yes", "todo": todo, "trips": [], "n": [1, 2, 3]}
    )
    todo[1] = "done"
    keep.checkpointer.save_state(
        "t", {"text": "a" * 2200 + " no", "todo": todo, "trips": [flight], "n": [2, 3, 4]}
    )
    assert run("diff", "t").out.splitlines()[1:] == [
        f'~ text: …{"a" * 39} yes" → …{"a" * 39} no"',
        '~ todo[1]: "todo" → "done"',
        f"+ trips[0]: {json.dumps(flight)}",
        "- n[0]: 1",
        "+ n[2]: 4",
    ]


def test_bytes_show_as_text_if_they_are_and_can_be_had_whole(keep):
    keep.store.set_many({"text": "Grüße".encode(), "binary": bytes(range(256))})
    assert run("get", "text").out == "Grüße\n"
    assert run("get", "binary", "--bytes").data == bytes(range(256))


def test_rows_have_every_tenants_messages_and_pandas_reads_them(keep, tmp_path):
    odd = {"role": "user", "content": "half \ud83d"}
    keep.namespace("ada").namespace("eu").checkpointer.save_state("s", {"messages": [odd]})
    run("export", tmp_path / "rows.jsonl", "--format", "rows")
    rows = pd.read_json(tmp_path / "rows.jsonl", lines=True)
    assert list(rows) == ["namespace", "thread", "id", "time", "role", "text", "tool"]
    assert list(rows.namespace) == [""] * 4 + ["ada/eu"]
    assert list(rows.role) == ["user", "assistant", "tool", "assistant", "user"]
    assert list(rows.tool.fillna("")) == ["", "track", "track", "", ""]
    assert (json.loads(rows.text[1]), rows.text[4]) == (json.loads(ORDER), "half \\ud83d")
    assert pd.to_datetime(rows.time).notna().sum() == 4
    assert "Import a chat file or a backup" in run("import", tmp_path / "rows.jsonl", status=1).err


def test_chats_of_the_namespaces_below_go_out_and_come_back(keep, tmp_path):
    keep.checkpointer.delete_thread("t")
    for name in ("ada", "bob"):
        keep.namespace(name).checkpointer.save_state("t", {"messages": [CHAT[0] | {"name": name}]})
    file = tmp_path / "chats.jsonl"
    assert "--recursive" in run("export", file, "-f", "chat", status=1).err
    assert not file.exists()
    assert run("export", file, "-f", "chat", "-r").out == "Exported 2 conversations.\n"
    assert keep.namespace("ada").export_file(tmp_path / "one", format="chat").written == 1
    with statekeep.open("memory://") as copy:
        copy.import_file(file)
        assert [copy.namespace(n).transcript("t")[0].name for n in copy.namespaces()] == [
            "ada",
            "bob",
        ]


@pytest.mark.parametrize("is_array", [False, True])
def test_messages_are_imported_from_whichever_field_holds_them(keep, tmp_path, is_array):
    def write(**more):
        runs = [
            {"id": n, "reward": 1.0, "traj": CHAT, "tools": [{"name": "f"}], **more} for n in (1, 2)
        ]
        text = json.dumps(runs, indent=1) if is_array else "\n".join(map(json.dumps, runs))
        (tmp_path / "runs").write_text(text)
        return tmp_path / "runs"

    run("import", write(), "-n", "one")
    assert list(keep.namespace("one").conversation("2")) == CHAT
    both = write(rejected=CHAT[:1])
    assert (
        "messages in 'traj', 'rejected'. Choose" in run("import", both, "-n", "two", status=1).err
    )
    assert "no field 'typo'" in run("import", both, "--field", "typo", status=1).err
    run("import", both, "-n", "two", "--field", "rejected")
    assert list(keep.namespace("two").conversation("1")) == CHAT[:1]
