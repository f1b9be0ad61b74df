"""A redaction reaches all that a thread holds, on every backend, whatever happens meanwhile."""

import contextvars
import itertools
import subprocess
from functools import partial

import pytest

import statekeep
from statekeep import ConflictError, ErasedError
from statekeep.adapter import begin_run, get_status
from statekeep.plugin import Logs, Rows
from statekeep_files import Files
from statekeep_runs import Runs
from support.children import in_child
from support.command import run, run_json
from support.embedders import Topics
from support.redaction import CARD, inflated, keys_with
from support.stepping import Stepper
from support.stores import damage

GONE = "[redacted]"


def said(text):
    return {"role": "user", "content": text}


def fill(keep, text, steps=3):
    chat = keep.conversation("t", message_limit=3, override_old_messages=True)
    chat.add_messages([said(f"dropped {text}"), said(f"replaced {text}")], ids=["a", "b"])
    chat.add_messages([said(f"kitten {text} " + "long " * 99)], ids=["b"], metadata=[{"k": text}])
    chat.add_messages([said("tea"), said("train")], ids=["c", "d"])
    states = keep.checkpointer
    for n in range(steps):
        state = {"log": [f"step {at} {text}" for at in range(n + 9)]}
        states.save_state("t", state, checkpoint_id=f"{n:03}", metadata={"why": text})
        states.attach("t", f"{n:03}", {"task": f"replaced {text}"})
        states.attach("t", f"{n:03}", {"task": [text] * 300 * (n % 2)})
    states.save_state("t", text, checkpoint_id="sub", track="inner")
    states.attach("t", "unsaved", {"task": text})
    states.update_thread("t", name=f"About {text}", owner="ann", metadata={text: 1})
    Rows(keep, "ratings", "t").put("stars", {"why": text}, message_id="b", ttl=3600)
    Rows(keep, "ratings", "t").put("plain", 5, message_id="b")
    keep.memories(Topics()).put("fact", {"card": text}, thread_id="t")
    keep.memories(Topics()).search("kitten")  # which saves an index


def contents(keep):
    states, ratings = keep.checkpointer, Rows(keep, "ratings", "t")
    info = states.get_thread("t")
    history = states.history("t") + states.history("t", track="inner")
    saved = (states.load_checkpoint("t", checkpoint_id=c.id, track=c.track) for c in history)
    return [
        [(e.id, e.message, e.metadata) for e in keep.conversation("t").entries()],
        [(s.checkpoint.parent_id, s.checkpoint.metadata, s.state, s.attachments) for s in saved],
        (info.name, info.owner, info.metadata, states.recent_threads("ann").threads[0].name),
        {n: (r.value, r.owner.message_id) for n, r in ratings.get_many(["stars", "plain"]).items()},
        keep.memories().get("fact"),
    ]


def expected(steps=3):
    with statekeep.open("memory://") as keep:
        fill(keep, GONE, steps)
        return contents(keep)


def times(keep):
    listed = keep.checkpointer.recent_threads().threads
    return [
        [(t.thread_id, t.created_at, t.active_at, t.status) for t in listed],
        [entry.created_at for entry in keep.conversation("t").entries()],
        [saved.created_at for saved in keep.checkpointer.history("t")],
        keep.checkpointer.get_thread("t").updated_at,
        Rows(keep, "ratings", "t").get("stars").expires,
    ]


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as keep:
        yield keep


def test_all_of_a_thread_is_redacted_and_nothing_else_changes(uri, monkeypatch):
    with statekeep.open(uri) as root, statekeep.open(uri) as other:
        keep, operator = root.namespace("ann"), other.namespace("ann")
        fill(keep, CARD)
        keep.conversation("later").add_messages(["another card: 4111 0000"])
        before, stored = times(keep), contents(keep)
        later = statekeep.plugin.Host.now() + 5_000_000
        monkeypatch.setattr("statekeep._runtime.clock.now", lambda: later)
        places = operator.redact("t", [CARD, "4111 0000"], dry_run=True)
        assert contents(keep) == stored
        assert operator.redact("t", [CARD, "4111 0000"]) == places > 300
        assert operator.redact("t", CARD) == 0
        assert keys_with(keep) == []
        assert times(keep) == before
        assert contents(keep) == expected()
        assert keep.conversation("later").list_messages() == ["another card: 4111 0000"]
        assert root.verify() == []


def test_a_long_history_stays_whole_and_small(keep):
    fill(keep, CARD, 80)
    size = keep.usage().total_bytes
    keep.redact("t", CARD)
    assert keep.usage().total_bytes < 1.2 * size
    assert contents(keep) == expected(80)


def raw_files(request, _):
    files = [path for path in request.getfixturevalue("tmp_path").rglob("*") if path.is_file()]
    # From another process, since closing the file here would drop SQLite's locks.
    return [subprocess.check_output(["cat", *files])]


def raw_objects(request, uri):
    server, bucket = request.getfixturevalue("minio"), uri.split("/")[2]
    get = partial(server.client.get_object, Bucket=bucket)
    return [get(Key=key)["Body"].read() for key in server.objects(uri)]


def raw_rows(request, uri):
    sql = partial(request.getfixturevalue("postgres").sql, uri=uri)
    return [row[0] for t in ("items", "records") for row in sql(f"SELECT data FROM statekeep_{t}")]


def raw_keys(request, uri):
    server = request.getfixturevalue("redis")
    reads = {b"string": ["GET"], b"list": ["LRANGE", 0, -1], b"hash": ["HVALS"]}
    found = []
    for key in server.keys(uri):
        if read := reads.get(server.client.type(key)):
            values = server.client.execute_command(read[0], key, *read[1:])
            found += values if isinstance(values, list) else [values]
    return found


RAW = {
    "file": raw_files,
    "sqlite": raw_files,
    "minio": raw_objects,
    "postgres": raw_rows,
    "redis": raw_keys,
}


@pytest.mark.parametrize("backend", RAW)
def test_the_old_bytes_leave_the_store(request, backend):
    def count():
        return sum(inflated(data).count(CARD.encode()) for data in RAW[backend](request, uri))

    with statekeep.open(uri := request.getfixturevalue(f"{backend}_uri")) as keep:
        fill(keep, CARD)
        # Enough for S3's segments, and for SQLite to move rows between pages.
        keep.conversation("t").add_messages([f"{n} {CARD}".ljust(200, ".") for n in range(600)])
        assert count() >= 600
        keep.redact("t", CARD)
        assert count() == 0


def test_a_worker_in_another_process_writes_nothing_back_from_its_cache(shared_uri):
    def redact():
        with statekeep.open(shared_uri) as operator:
            return operator.redact("t", CARD)

    with statekeep.open(shared_uri) as keep:
        fill(keep, CARD)
        contents(keep)
        assert in_child(redact) > 0
        keep.checkpointer.attach("t", "002", {"next": "x" * 300})
        keep.checkpointer.save_state("t", {"log": [f"step {at} new" for at in range(12)]})
        keep.conversation("t").add_messages([said("new")], ids=["c"])
        keep.checkpointer.update_thread("t", metadata={"more": 1})
        keep.memories(Topics()).put("other", "coffee")
        assert keys_with(keep) == []
        assert keep.verify() == []


@pytest.mark.parametrize("cache", [{}, {"cache_bytes": 0}])
def test_a_run_that_loaded_the_text_is_refused_and_the_next_is_not(memory_uri, cache):
    with statekeep.open(memory_uri, **cache) as keep, statekeep.open(memory_uri) as operator:
        states, run = keep.checkpointer, begin_run(keep)
        states.save_state("t", [CARD])
        with keep.lock("t"):
            state = run.call(states.load_state, "t")
            contextvars.Context().run(operator.redact, "t", CARD)
            assert get_status(keep, "t") == "running"
            states.prune("t", keep_last=1)
            with pytest.raises(ErasedError, match="redacted"):
                states.save_state("t", state)
        with pytest.raises(ErasedError, match="redacted"):
            run.call(states.attach, "t", "next", {"task": state})
        with keep.lock("t"):
            state = states.load_state("t")
            assert operator.redact("t", CARD) == 0
            states.save_state("t", [*state, "more"], keep_history=False)
            states.save_state("t", [*state, "most"])
        assert states.load_state("t") == [GONE, "most"]


class Killed(BaseException):
    pass


@pytest.fixture(params=["database", "plain store"])
def stepper(request, monkeypatch):
    return Stepper(monkeypatch, request.param == "plain store")


def at_each_write(stepper, act):
    """Yield a Keep after a redaction during which `act(keep)` came before one of its requests."""
    for at in itertools.count():
        stepper.new_store()
        with statekeep.open(stepper.uri) as keep, statekeep.open(stepper.uri) as operator:
            fill(keep, CARD, 1)
            stepper.now += 2_000_000
            requests = itertools.count()

            def step(name, send, at=at, requests=requests, keep=keep):
                if not name.startswith(("get", "read", "scan")) and next(requests) == at:
                    act(keep)
                return send()

            with stepper.stepping(step), pytest.raises(Killed):  # noqa: PT012
                operator.redact("t", CARD)
                raise Killed
            if next(requests) <= at:
                assert at > 10
                return
            yield keep


def test_a_killed_call_loses_nothing_and_can_be_repeated(stepper):
    def kill(_):
        raise Killed

    wanted = expected(1)
    for keep in at_each_write(stepper, kill):
        assert len(Rows(keep, "ratings", "t").get_many(["stars", "plain"])) == 2
        keep.redact("t", CARD)
        assert keys_with(keep) == []
        assert contents(keep) == wanted
        keep.conversation("t").delete_message("b")
        assert Rows(keep, "ratings", "t").get("stars") is None


def test_writes_and_a_sweep_at_any_step_lose_nothing(stepper):
    def write(keep):
        keep.sweep()
        keep.conversation("t").add_messages([said("new")])
        keep.checkpointer.save_state("t", keep.checkpointer.load_state("t") | {"new": 1})
        keep.checkpointer.update_thread("t", metadata={"new": 1})
        Rows(keep, "ratings", "t").put("new", 1, message_id="b")

    for keep in at_each_write(stepper, write):
        assert keys_with(keep) == []
        assert keep.conversation("t").list_messages()[-1] == said("new")
        assert keep.checkpointer.load_state("t")["new"] == 1
        assert keep.checkpointer.recent_threads().threads[0].metadata == {GONE: 1, "new": 1}
        assert len(Rows(keep, "ratings", "t").get_many(["stars", "plain", "new"])) == 3


def test_a_run_that_loads_at_any_step_cannot_write_the_text_back(stepper):
    loaded, outcomes = [], set()

    def load(keep):
        stepper.now += 10
        run = begin_run(keep)
        loaded[:] = run, run.call(keep.checkpointer.load_state, "t")
        run.call(keep.checkpointer.attach, "t", "000", {"began": True})

    for keep in at_each_write(stepper, load):
        run, state = loaded
        try:
            outcomes.add(type(run.call(keep.checkpointer.save_state, "t", state)))
        except ErasedError:
            outcomes.add(ErasedError)
        assert keys_with(keep) == []
    assert outcomes == {statekeep.Checkpoint, ErasedError}


def test_run_events_and_records_are_redacted_and_cursors_stay_valid(keep):
    runs = Runs(keep)
    keep.conversation("t").add_messages(["hello"])
    with pytest.raises(ValueError, match="declined"), runs.start("t", metadata={"q": CARD}):
        raise ValueError(f"declined: {CARD}")
    with runs.start("t") as streaming:
        for piece in ("is 41", "11 1111", " 1111 12", f"34, or {CARD}"):
            streaming.emit(piece)
            streaming.emit({"id": "a", "delta": piece})
            streaming.emit({"id": "b", "delta": "-"})
            streaming.emit(f'data: {{"text": "{piece}"}}\n\n'.encode())
        streaming.pause(CARD)
    cursors = [event.cursor for event in runs.follow("t")]
    keep.redact("t", CARD)
    events = list(runs.follow("t", after=cursors[0]))
    assert [event.cursor for event in events] == cursors[1:]
    pieces = [f"is {GONE}", "", "", f", or {GONE}"]
    assert [event.data for event in events[:-1:4]] == pieces
    assert [event.data["delta"] for event in events[1::4]] == pieces
    assert [e.data for e in events[3::4]] == [
        f'data: {{"text": "{p}"}}\n\n'.encode() for p in pieces
    ]
    assert events[-1].data == {"status": "waiting", "reason": GONE}
    assert [run.error for run in runs.list("t") if run.error] == [f"ValueError: declined: {GONE}"]
    assert get_status(keep, "t") == "waiting"
    assert keys_with(keep) == []


def test_a_plugins_log_keeps_its_length(keep):
    keep.conversation("t").add_messages(["hello"])
    audit = Logs(keep, "audit", "t")
    audit.append("log", [CARD, 1])
    assert keep.redact("t", CARD) == 1
    audit.append("log", [2], if_length=2)
    assert audit.read("log") == [GONE, 1, 2]


@pytest.mark.parametrize("backend", ["memory", "pgvector"])
@pytest.mark.parametrize("is_state", [False, True])
def test_memories_lose_the_words_and_vectors_and_are_not_added_twice(request, backend, is_state):
    uri = request.getfixturevalue(f"{backend}_uri")
    messages = [said("my kitten is zanzibar"), said("tea")]
    with statekeep.open(uri) as keep, statekeep.open(uri) as operator:
        if is_state:
            keep.checkpointer.save_state("t", {"messages": messages})
        else:
            keep.conversation("t").add_messages(messages)
        memories = keep.memories(Topics())
        assert memories.add_thread("t") == 2
        assert keep.memories().search("zanzibar")
        operator.redact("t", "zanzibar")
        assert keys_with(keep, "zanzibar") == []
        if backend == "pgvector":
            sql = partial(request.getfixturevalue("pgvector").sql, uri=uri)
            assert "zanzibar" not in str(sql("SELECT * FROM statekeep_documents"))
            assert len(sql("SELECT key FROM statekeep_vectors")) == 1
        assert keep.memories().search("zanzibar") == []
        hit = next(hit for hit in memories.search("kitten") if hit.text != "tea")
        assert (hit.text, hit.similarity) == (f"my kitten is {GONE}", None)
        assert memories.reembed() == 1
        assert memories.add_thread("t") == memories.add_thread("t") == 0
        assert len(memories.keys()) == 2


@pytest.mark.parametrize("is_state", [False, True])
def test_memories_that_were_being_embedded_do_not_bring_the_text_back(keep, is_state):
    def embed(texts):
        keep.redact("t", CARD)
        return Topics()(texts)

    if is_state:
        keep.checkpointer.save_state("t", {"messages": [said(CARD)]})
    else:
        keep.conversation("t").add_messages([said(CARD)])
    assert keep.memories(embed, model="topics").add_thread("t") == 1
    assert [memory.text for memory in keep.memories().entries()] == [GONE]


def test_a_files_name_is_redacted_and_its_content_reported(keep):
    files, content = Files(keep), bytes(256 * 1024 - 5) + CARD.encode()
    keep.conversation("t").add_messages(["hello"])
    file = files.put(content, name=f"{CARD}.bin", thread_id="t")
    with pytest.raises(ConflictError, match="a file's content"):
        keep.redact("t", CARD)
    assert files.list("t") == [file.model_copy(update={"name": f"{GONE}.bin"})]
    assert files.open(file.id).read() == content
    files.delete(file.id)
    assert keep.redact("t", CARD) == 0


def test_damage_is_reported_and_what_a_repair_set_aside_is_removed(file_uri, tmp_path):
    with statekeep.open(file_uri, cache_bytes=0) as keep:
        keep.conversation("t").add_messages([f"broken {CARD}", CARD])
        keep.checkpointer.save_state("t", CARD)
        damage(tmp_path, b"broken")
        with pytest.raises(ConflictError, match="damaged data"):
            keep.redact("t", CARD)
        assert keep.checkpointer.load_state("t") == GONE
        keep.verify(repair=True)
        assert keep.redact("t", CARD, dry_run=True) == keep.redact("t", CARD) == 2
        assert keys_with(keep) == []


def test_the_command(sqlite_uri):
    with statekeep.open(sqlite_uri) as keep:
        chat = keep.namespace("ann").conversation("t")
        chat.add_messages([f"{CARD}, one, two, three"])
        command = ["redact", "t", "-u", sqlite_uri, "-n", "ann"]
        assert run(*command, CARD, "--dry-run").out == "Would redact 1 place.\n"
        piped = f"{CARD}\r\n\none\n".encode()
        assert run_json(*command, stdin=piped) == {"places": 2, "dry_run": False}
        assert run(*command, "two", "--replacement", "*").out == "Redacted 1 place.\n"
        assert "does not hold" in run(*command, "-", stdin=piped).out
        assert "must not be empty" in run(*command, status=1).err
        assert "no thread" in run("redact", "other", CARD, "-u", sqlite_uri, status=1).err
        assert chat.list_messages() == [f"{GONE}, {GONE}, *, three"]
