"""Importing what other products export. The chats are made up, in the shape of each product's."""

import html
import json
import tracemalloc
import zipfile
from datetime import UTC, datetime

import pytest
from xxhash import xxh3_128_hexdigest

import statekeep
from statekeep import ConfigError, ThreadInfo
from statekeep.reading import read_message
from statekeep_readers import _json_values
from support.command import run

START = datetime(2025, 1, 2, 3, 4, 5, tzinfo=UTC)
ISO, SECONDS = "2025-01-02T03:04:05Z", START.timestamp()
ARGUMENTS = {"city": "Oslo"}
FIRST_TURN = [
    ("user", "text", "Rain?"),
    ("assistant", "tool_call", ARGUMENTS),
    ("tool", "tool_result", "wet"),
    ("assistant", "text", "Yes."),
]


# Each of these makes a file's values: one turn with a call, an abandoned reply, and `more`.
def chatgpt(more=(), name="c1"):
    def node(parent, role, text, author=None, **fields):
        content = {"content_type": "text", "parts": [text]}
        said = {"author": {"role": role, "name": author}, "content": content}
        said["metadata"] = {"changes between exports": len(more)}
        return {"parent": parent, "message": {**said, "create_time": SECONDS, **fields}}

    code = {"content_type": "code", "language": "json", "text": json.dumps(ARGUMENTS)}
    nodes = {
        "root": {"parent": None, "message": None},
        "q": node("root", "user", "Rain?", create_time=None),
        "call": node("q", "assistant", "", recipient="sky", content=code),
        "result": node("call", "tool", "wet", "sky"),
        "a": node("result", "assistant", "Yes."),
        "old": node("result", "assistant", "No."),
        **{text: node("a", "user", text) for text in more},
    }
    chat = {"id": name, "title": "Weather", "current_node": [*"a", *more][-1], "mapping": nodes}
    return [[chat]]


def claude_ai(more=()):
    def said(name, parent, sender, *blocks):
        fields = {"uuid": name, "parent_message_uuid": parent, "sender": sender}
        return {**fields, "content": list(blocks), "created_at": ISO}

    def text(words):
        return {"type": "text", "text": words, "start_timestamp": ISO, "citations": []}

    call = {"type": "tool_use", "id": None, "name": "sky", "input": ARGUMENTS}
    result = {"type": "tool_result", "name": "sky", "content": [{"type": "text", "text": "wet"}]}
    messages = [
        said("q", "00000000-0000-4000-8000-000000000000", "human", text("Rain?")),
        said("old", "q", "assistant", text("No.")),
        said("a", "q", "assistant", call, result, text("Yes.")),
        *(said(words, "a", "human", text(words)) for words in more),
    ]
    return [[{"uuid": "c1", "name": "Weather", "chat_messages": messages}]]


def record(name, parent, role, content, response=None, **fields):
    about = {"uuid": name, "parentUuid": parent, "sessionId": "c1", "timestamp": ISO}
    message = {"role": role, "content": content, "id": response}
    return {"type": role, **about, "message": message, **fields}


def use(call_id):
    return [{"type": "tool_use", "id": call_id, "name": "sky", "input": ARGUMENTS}]


def result(call_id):
    return [{"type": "tool_result", "tool_use_id": call_id, "content": "wet"}]


def claude_code(more=()):
    return [
        {"type": "summary", "summary": "Weather", "leafUuid": "a"},
        record("q", None, "user", "Rain?"),
        record("call", "q", "assistant", use("t"), "r1"),
        record("result", "call", "user", result("t")),
        record("old", "result", "assistant", "No.", "r2"),
        record("a", "result", "assistant", "Yes.", "r3"),
        *(record(text, "a", "user", text) for text in more),
    ]


def codex(more=()):
    def line(kind, **payload):
        return {"timestamp": ISO, "type": kind, "payload": payload}

    def said(role, text):
        content = [{"type": "input_text", "text": text}]
        return line("response_item", type="message", role=role, content=content)

    call = {"call_id": "t", "name": "sky", "arguments": json.dumps(ARGUMENTS)}
    return [
        line("session_meta", id="c1"),
        said("user", "Rain?"),
        line("response_item", type="function_call", **call),
        line("response_item", type="function_call_output", call_id="t", output="wet"),
        said("assistant", "Yes."),
        said("user", "No."),
        line("event_msg", type="thread_rolled_back", num_turns=1),
        line("event_msg", type="thread_name_updated", thread_name="Weather"),
        *(said("user", text) for text in more),
    ]


def gemini_messages(more):
    response = [{"functionResponse": {"id": "t", "name": "sky", "response": "wet"}}]
    calls = [{"id": "t", "name": "sky", "args": ARGUMENTS, "result": response}]
    messages = [
        {"id": "q", "type": "user", "content": [{"text": "Rain?"}]},
        {"id": "call", "type": "gemini", "content": "", "toolCalls": calls},
        {"id": "a", "type": "gemini", "content": "Yes."},
        *({"id": text, "type": "user", "content": text} for text in more),
    ]
    return [{**each, "timestamp": ISO} for each in messages]


def gemini_json(more=()):
    return [{"sessionId": "c1", "summary": "Weather", "messages": gemini_messages(more)}]


def gemini_log(more=()):
    question, call, *rest = gemini_messages(more)
    return [
        {"sessionId": "c1", "projectHash": "p"},
        *(question, {**call, "toolCalls": []}, call),
        *({"id": "old", "type": "gemini", "content": "No."}, {"$rewindTo": "old"}),
        *({"$set": {"summary": "Weather"}}, *rest),
    ]


def open_webui_bare(more=(), name=""):
    arguments, wet = (html.escape(json.dumps(v)) for v in (json.dumps(ARGUMENTS), "wet"))
    call = (
        f'<details type="tool_calls" done="true" id="t" name="sky" arguments="{arguments}" '
        f'result="{wet}">\n<summary>Tool Executed</summary>\n</details>\n'
    )
    rows = [("q", None, "user", "Rain?"), ("old", "q", "assistant", "No.")]
    rows += [("a", "q", "assistant", f"{call}Yes."), *((text, "a", "user", text) for text in more)]
    nodes = {
        own: {"id": own, "parentId": parent, "role": role, "content": text, "timestamp": SECONDS}
        for own, parent, role, text in rows
    }
    history = {"messages": nodes, "currentId": rows[-1][0]}
    listed = [each for own, each in nodes.items() if own != "old"]
    return [{"id": name, "title": "Weather", "history": history, "messages": listed}]


def open_webui(more=()):
    return [[{"id": "c1", "title": "Weather", "chat": open_webui_bare(more)[0]}]]


def ai_studio(more=(), question="Rain?", time=ISO):
    answer = {"name": "sky", "response": "wet"}
    chunks = [
        {"role": "user", "text": question, "createTime": time},
        {"role": "model", "parts": [{"functionCall": {"name": "sky", "args": ARGUMENTS}}]},
        {"role": "user", "parts": [{"functionResponse": answer}]},
        {"role": "model", "text": "Yes.", "parts": [{"text": "Ye"}, {"text": "s."}]},
        *({"role": "user", "text": text} for text in more),
    ]
    return [{"chunkedPrompt": {"chunks": chunks}, "pendingInputs": [{"role": "user", "text": ""}]}]


def sharegpt(tools="[]"):
    call = json.dumps({"name": "sky", "arguments": ARGUMENTS})
    turns = [("human", "Rain?"), ("function_call", call), ("observation", "wet"), ("gpt", "Yes.")]
    return [[{"conversations": [{"from": r, "value": v} for r, v in turns], "tools": tools}]]


BRANCHED = [chatgpt, claude_ai, claude_code, codex, gemini_log, open_webui, open_webui_bare]
PRODUCTS = [*BRANCHED, gemini_json, ai_studio]


@pytest.fixture
def keep():
    with statekeep.open("memory://") as keep:
        yield keep


@pytest.fixture
def write(tmp_path):
    def write(values):
        (path := tmp_path / "Weather.json").write_text("\n".join(map(json.dumps, values)))
        return path

    return write


def only_thread(keep):
    [thread_id] = keep.checkpointer.list_threads()
    return thread_id


def said(keep, thread_id=None):
    fields = {"tool_call": "arguments", "tool_result": "result", "file": "url"}
    return [
        (
            "tool" if part.type == "tool_result" else message.role,
            part.type,
            getattr(part, fields.get(part.type, "text")),
        )
        for message in keep.transcript(thread_id or only_thread(keep))
        for part in message.parts
    ]


@pytest.mark.parametrize("product", PRODUCTS)
def test_the_live_branch_has_its_title_times_roles_and_calls(keep, write, product):
    report = keep.import_file(write(product()))
    thread_id = only_thread(keep)
    assert said(keep) == FIRST_TURN
    assert report.left_out == {}
    assert len(keep.conversation(thread_id).abandoned()) == (product in BRANCHED)
    assert keep.checkpointer.get_thread(thread_id).name == "Weather"
    assert {message.created_at for message in keep.transcript(thread_id)} == {START}
    [used] = keep.view(thread_id).tool_uses(keep.transcript(thread_id))
    assert (used.call.name, used.result.result) == ("sky", "wet")


@pytest.mark.parametrize("product", PRODUCTS)
def test_a_later_import_adds_only_what_is_new(keep, write, product):
    reports = [keep.import_file(write(product(more))) for more in ([], [], ["Sun?"], ["Sun?"], [])]
    assert [report.written for report in reports[:4]] == [1, 0, 1, 0]
    assert all(report.is_complete for report in reports)
    assert said(keep) == [*FIRST_TURN, ("user", "text", "Sun?")]


@pytest.mark.parametrize("product", PRODUCTS)
def test_an_export_of_an_import_reads_the_same(keep, write, tmp_path, product):
    keep.namespace("ann").import_file(write(product()))
    keep.export_file(tmp_path / "out", format="chat", recursive=True)
    assert keep.import_file(tmp_path / "out").written == 0
    with statekeep.open("memory://") as other:
        other.import_file(tmp_path / "out")
        old, new = (each.namespace("ann") for each in (keep, other))
        assert said(new) == FIRST_TURN
        infos = [each.checkpointer.get_thread(only_thread(old)) for each in (old, new)]
        assert (infos[0].name, infos[0].metadata) == (infos[1].name, infos[1].metadata)


@pytest.mark.parametrize("product", [claude_code, codex, gemini_log])
def test_a_log_may_be_saved_as_one_array(keep, write, product):
    keep.import_file(write([product()]))
    assert keep.import_file(write(product())).present == 1
    assert said(keep) == FIRST_TURN


def test_a_title_from_a_file_name_has_no_extension(keep, write):
    path = write(ai_studio())
    keep.import_file(path.rename(path.with_suffix(".JSON")))
    assert keep.checkpointer.get_thread(only_thread(keep)).name == "Weather"


def test_messages_keep_the_products_ids(keep, write):
    keep.import_file(write(chatgpt()))
    assert [each.id for each in keep.conversation("chatgpt-c1").entries()] == [
        *("q", "call", "result", "a")
    ]


def test_different_chats_never_share_an_id(keep, write):
    files = [product() for product in PRODUCTS if product is not gemini_log]
    files += [ai_studio(question="Snow?"), ai_studio(["Sun?"], time="2025-06-01T00:00:00Z")]
    files += [sharegpt(), sharegpt('[{"name": "sky"}]')]
    assert [keep.import_file(write(each)).written for each in files] == [1] * len(files)
    assert len(keep.checkpointer.list_threads()) == len(files)


def tree_of(keep):
    chat = keep.conversation(only_thread(keep))
    return [e.id for e in chat.entries()], [(e.id, e.parent_id) for e in chat.abandoned()]


def test_a_newer_export_may_change_the_live_branch_and_an_older_one_does_not(keep, write):
    keep.import_file(write(chatgpt()))
    switched, start = chatgpt(), ["q", "call", "result"]
    switched[0][0]["current_node"] = "old"
    # With no new message it may be the same file again, after a switch that was made here.
    written = [keep.import_file(write(switched), overwrite=o).written for o in (False, True, True)]
    assert written == [0, 1, 0]
    assert tree_of(keep) == ([*start, "old"], [("a", "result")])
    assert keep.import_file(write(chatgpt(["Sun?", "Snow?"]))).written == 1
    assert keep.import_file(write(switched)).present == 1
    assert tree_of(keep) == ([*start, "a", "Snow?"], [("old", "result"), ("Sun?", "a")])
    keep.import_file(write(switched), overwrite=True)
    assert tree_of(keep) == ([*start, "old"], [("a", "result")])


def test_a_message_with_other_words_replaces_nothing_unasked(keep, write):
    keep.import_file(write(chatgpt()))
    values = chatgpt(["Sun?"])
    values[0][0]["mapping"]["a"]["message"]["content"]["parts"] = ["Maybe."]
    assert [place.name for place in keep.import_file(write(values)).conflicts] == ["chatgpt-c1"]
    assert said(keep) == FIRST_TURN
    keep.import_file(write(values), overwrite=True)
    assert said(keep)[-2] == ("assistant", "text", "Maybe.")


def test_siblings_are_in_the_order_of_their_times(keep, write):
    values = chatgpt()
    nodes = values[0][0]["mapping"]
    nodes["old"]["message"]["create_time"] -= 1
    nodes["a"]["message"]["create_time"] += 1
    values[0][0]["mapping"] = dict(reversed(nodes.items()))
    keep.import_file(write(values))
    assert keep.conversation("chatgpt-c1").siblings("a") == ["old", "a"]


@pytest.mark.parametrize("keeps_ids", [True, False])
def test_a_thread_with_only_the_live_branch_gains_the_rest(keep, write, keeps_ids):
    keep.import_file(write(chatgpt()))
    chat = keep.conversation("chatgpt-c1")
    entries = chat.entries()
    chat.clear()
    ids = chat.add_messages(
        [*(entry.message for entry in entries), "mine"],
        ids=[*(entry.id if keeps_ids else None for entry in entries), None],
    )
    assert [keep.import_file(write(chatgpt())).written for _ in range(2)] == [1, 0]
    assert tree_of(keep) == (ids, [("old", ids[2])])


def test_a_second_copy_in_one_file_may_have_more_branches(keep, write):
    [[first]], [[second]] = chatgpt(), chatgpt()
    del first["mapping"]["old"]
    assert keep.import_file(write([[first, second]])).is_complete
    assert tree_of(keep)[1] == [("old", "result")]


def test_a_chat_with_no_id_keeps_its_thread_when_its_live_branch_changes(keep, write):
    keep.import_file(write(open_webui_bare()))
    values = open_webui_bare()
    values[0]["history"]["currentId"] = "old"
    assert keep.import_file(write(values), overwrite=True).written == 1
    assert tree_of(keep)[0][-1] == "old"


def bare_claude_code(more=()):
    return claude_code(more)[1:]


@pytest.mark.parametrize(
    ("product", "messages_of", "thread_id"),
    [
        (gemini_json, lambda values: values[0]["messages"], None),
        (bare_claude_code, list, None),
        (open_webui_bare, lambda values: values[0]["messages"], None),
        (lambda more=(): open_webui_bare(more, "w"), lambda values: values[0]["messages"], "w"),
    ],
)
def test_a_chat_from_an_earlier_release_is_continued(keep, write, product, messages_of, thread_id):
    messages = messages_of(product())
    digest = xxh3_128_hexdigest(json.dumps(messages, sort_keys=True).encode())
    chat = keep.conversation(thread_id or f"chat-{digest[:16]}")
    chat.add_messages(messages)
    assert keep.import_file(write(product())).present == 1
    assert keep.import_file(write(product(["Sun?"]))).written == 1
    assert list(keep.conversation(only_thread(keep))) == messages_of(product(["Sun?"]))


def test_sharegpt_from_an_earlier_release_is_there_and_shows_its_calls(keep, write):
    messages = sharegpt()[0][0]["conversations"]
    name = f"chat-{xxh3_128_hexdigest(json.dumps(messages, sort_keys=True).encode())[:16]}"
    keep.conversation(name).add_messages(messages)
    keep.checkpointer.put_thread(ThreadInfo(thread_id=name, metadata={"tools": "[]"}))
    assert keep.import_file(write(sharegpt())).present == 1
    assert said(keep) == FIRST_TURN


def test_claude_code_parallel_calls_compaction_and_gaps_are_one_branch(keep, write):
    boundary = {"type": "system", "uuid": "cut", "parentUuid": None, "sessionId": "c1"}
    records = [
        record("q", None, "user", "Rain?"),
        record("c1", "q", "assistant", use("t1"), "r1"),
        record("c2", "c1", "assistant", use("t2"), "r1"),
        record("a2", "c2", "user", result("t2")),
        record("a1", "c1", "user", result("t1")),
        record("side", None, "user", "Look outside.", isSidechain=True, agentId="scout"),
        {**boundary, "logicalParentUuid": "a1"},
        record("summary", "cut", "user", "It rains."),
        record("last", "never written", "assistant", "Yes.", "r2"),
    ]
    assert keep.import_file(write(records)).left_out == {"other_records": 1}
    ids = [each.id for each in keep.conversation("claude-code-c1").entries()]
    assert ids == ["q", "c1", "c2", "a2", "a1", "summary", "last"]
    assert said(keep, "claude-code-c1-scout") == [("user", "text", "Look outside.")]


def test_chatgpt_images_and_thoughts(keep, write):
    values = chatgpt()
    nodes = values[0][0]["mapping"]
    nodes["q"]["message"]["content"]["parts"] = [{"asset_pointer": "sediment://f1"}, "Rain?"]
    nodes["a"]["message"]["content"] = {"content_type": "thoughts", "thoughts": [{"content": "Hm"}]}
    keep.import_file(write(values))
    assert said(keep)[0] == ("user", "file", "sediment://f1")
    assert said(keep)[-1] == ("assistant", "reasoning", "Hm")


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, values in members.items():
            archive.writestr(name, json.dumps(values[0]))
    return path


def test_the_command_imports_a_zip_and_says_what_it_left_out(tmp_path):
    members = {f"export/conversations-00{n}.json": chatgpt(name=f"c{n}") for n in (0, 1)}
    path = zipped(tmp_path / "export.zip", {**members, "user.json": [{}]})
    output = run("import", str(path), "--uri", f"sqlite:///{tmp_path}/chats.db")
    assert "Imported 2 items" in output.out
    assert "1 other file in the zip" in output.err


def test_a_zip_that_is_cut_short_or_has_no_chats_is_refused(keep, tmp_path):
    with pytest.raises(ConfigError, match=r"has no conversations\.json"):
        keep.import_file(zipped(tmp_path / "a.zip", {"user.json": [{}]}))
    path = zipped(tmp_path / "b.zip", {"conversations.json": claude_ai()})
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ConfigError, match="zip cannot be read"):
        keep.import_file(path)


@pytest.mark.parametrize("text", ['{"rows": 3}', "role,text\nuser,Hi", "<html>", "[1, 2]"])
def test_an_unknown_file_is_refused_with_the_known_formats(tmp_path, text):
    (tmp_path / "file").write_text(text)
    with pytest.raises(ConfigError, match=r"known formats are .*ChatGPT.*Codex CLI.*ShareGPT"):
        statekeep.check_file(tmp_path / "file")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda nodes: nodes["q"]["message"].pop("author"), "the field 'author' is missing"),
        (lambda nodes: nodes["q"].update(parent="a"), "its own ancestor"),
        (lambda nodes: nodes["a"]["message"].update(create_time="noon"), "'noon' is not a time"),
    ],
)
def test_a_damaged_chat_is_named_and_nothing_is_stored(keep, write, change, problem):
    [[good]], [[bad]] = chatgpt(), chatgpt(name="c2")
    change(bad["mapping"])
    with pytest.raises(ConfigError, match=f"item 2 is not as ChatGPT writes it: .*{problem}"):
        keep.import_file(write([[good, bad]]))
    assert keep.checkpointer.list_threads() == []


@pytest.mark.parametrize("role", ["User", " user ", "HUMAN"])
def test_a_role_is_read_however_it_was_typed(role):
    forms = {"role": role, "content": "Hi"}, {"from": role, "value": "Hi"}
    assert [read_message(form)[0].role for form in forms] == ["user"] * 2


def test_a_chat_export_keeps_tools_and_fields_with_reserved_names(keep, tmp_path):
    metadata = {"tools": [{"name": "sky"}], "messages": 3, "namespace": ["x"], "id": 7}
    keep.conversation("t").add_messages([{"role": "user", "content": "Rain?"}])
    keep.checkpointer.update_thread("t", name="Weather", metadata=metadata)
    keep.export_file(tmp_path / "out", format="chat")
    assert json.loads((tmp_path / "out").read_text())["tools"] == [{"name": "sky"}]
    keep.namespace("copy").import_file(tmp_path / "out")
    info = keep.namespace("copy").checkpointer.get_thread("t")
    assert (info.name, info.metadata) == ("Weather", metadata)


@pytest.mark.parametrize("size", [1, 2, 7, 50])
def test_a_value_may_be_cut_anywhere_between_reads(keep, write, monkeypatch, size):
    monkeypatch.setattr(_json_values, "_CHUNK", size)
    messages = [{"role": "user", "content": "é😀" * 20, "n": [-1.5e-30, None, float("-inf")]}]
    keep.import_file(write([[{"id": name, "messages": messages} for name in "abc"]]))
    assert [list(keep.conversation(name)) for name in "abc"] == [messages] * 3


def test_a_large_array_is_never_in_memory(write, monkeypatch):
    monkeypatch.setattr(_json_values, "_CHUNK", 50_000)
    chats = [chatgpt(name=f"c{n}")[0][0] | {"notes": "x" * 50_000} for n in range(100)]
    statekeep.check_file(write(chatgpt()))
    path = write([chats])
    tracemalloc.start()
    try:
        assert statekeep.check_file(path) == 100
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()
