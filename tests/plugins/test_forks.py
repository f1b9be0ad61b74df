"""Branches and forks of threads that no framework wrote: plain states and conversations."""

import asyncio
import random
from collections import OrderedDict, deque
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from itertools import count, islice
from typing import NamedTuple
from unittest.mock import patch

import pytest
from pydantic import BaseModel, ConfigDict

import statekeep
from statekeep.adapter import incremental, verbatim
from statekeep_files import Files
from support.counting import lines_run, log_reads
from support.forks import id_of, stored_bytes, texts
from support.runs import clock_ahead
from support.samples import texts as long_texts
from support.scale import scaled


class Said(BaseModel):
    model_config = ConfigDict(extra="allow")
    role: str
    content: str


class Point(NamedTuple):
    x: int


@dataclass
class Desk:
    messages: list
    total: Decimal
    thread_id: str = "t"


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri, types=[Said, Desk, Point]) as opened:
        yield opened


def chat(*words, make=dict):
    return [make(role=("user", "assistant")[at % 2], content=w) for at, w in enumerate(words)]


def save(keep, *words, **options):
    state = {"messages": chat(*words), "last": words[-1]}
    return keep.checkpointer.save_state("t", state, **options).id


def test_a_state_shows_edits_on_its_line_and_on_other_branches(keep):
    first = save(keep, "hi", "ok")
    save(keep, "hi", "ok", "one", "ok")
    save(keep, "hi", "ok", "two", "ok")
    save(keep, "hi", "ok", "three", "ok", parent_id=first)
    view = keep.view("t")
    assert texts(view.abandoned()) == ["one", "ok", "two", "ok"]
    assert texts(view.with_removed()) == ["hi", "ok", "three", "ok"]
    said = {m.id: m.text for m in view.messages() + view.abandoned()}
    assert len(said) == 8
    assert [said[id] for id in view.siblings(view.messages()[2].id)] == ["one", "two", "three"]
    keep.fork_thread("t", "old", through=view.abandoned()[1].id)
    assert texts(keep.transcript("old")) == ["hi", "ok", "one", "ok"]
    with pytest.raises(statekeep.NotFoundError, match="has no message 'nothing'"):
        view.siblings("nothing")


def test_a_window_and_a_summary_remove_messages_and_abandon_none(keep):
    save(keep, "a", "ok")
    save(keep, "a", "ok", "b", "ok")
    save(keep, "b", "ok", "c", "ok")
    summary = {"role": "system", "content": "summary"}
    keep.checkpointer.save_state("t", {"messages": [summary]})
    keep.checkpointer.save_state("t", {"messages": [summary, *chat("d", "fine")]})
    whole = asyncio.run(keep.atranscript("t", include_removed=True))
    assert texts(whole) == ["a", "ok", "b", "ok", "c", "ok", "summary", "d", "fine"]
    assert [m.id for m in whole[-3:]] == [m.id for m in keep.transcript("t")]
    assert (len({m.id for m in whole}), keep.view("t").abandoned()) == (9, [])


@pytest.mark.parametrize("make", [dict, Said])
def test_reading_a_states_branches_grows_with_its_length(keep, make):
    def work(name, turns):
        messages = chat(*map(str, range(2 * turns)), make=make)
        for turn in range(1, turns + 1):
            keep.checkpointer.save_state(name, Desk(messages[: 2 * turn], Decimal(turn)))
        return lines_run(lambda: keep.transcript(name, include_removed=True))

    work("warm", 1)
    assert work("long", 160) < 4.5 * work("short", 40)


def test_states_read_by_difference_or_verbatim_are_what_was_saved(keep):
    rng, words = random.Random(1), list(islice(long_texts(300), 40))
    makers = [dict, Said, lambda **fields: Said(**fields, more=datetime.now(UTC))]
    messages, states = [], []
    for step in range(80):
        at = rng.choice([len(messages)] * 3 + [rng.randint(0, len(messages))])
        new = chat(*rng.sample(words, rng.randint(0, 3)), make=makers[step // 27])
        messages[at : at + rng.randint(0, 4)] = new
        messages = [m for m in messages if isinstance(m, dict) == (step < 27)]
        holder = rng.choice([list, list, tuple, deque])(messages)
        odd = {"n": rng.choice([1, True, 1.0, -(2**40), 2**70]), "keys": {1: Point(step)}}
        shapes = [Desk(holder, Decimal(step)), {"m": holder, **odd}, OrderedDict(m=holder), holder]
        states.append(shapes[step // 5 % 4])
    threads, as_stored = keep.checkpointer, verbatim(keep).checkpointer
    reading = incremental(threads)
    for state in states:
        threads.save_state("t", state)
        assert repr(reading.load_state("t")) == repr(threads.load_state("t", raw=True))
        as_stored.save_state("copy", as_stored.load_state("t"))
        assert repr(threads.load_state("copy")) == repr(state)


def test_a_state_is_cut_without_its_classes_and_loads_with_them(keep, memory_uri):
    messages = chat(*(f"TEXT{n:02}" for n in range(20)), make=Said)
    for turn in range(1, 11):
        keep.checkpointer.save_state(
            "t", Desk(messages[: 2 * turn], Decimal(turn)), metadata={"by": "ANN"}
        )
    keep.checkpointer.attach("t", keep.checkpointer.history("t")[5].id, {"note": "ANN"})
    keep.checkpointer.update_thread("t", name="ANN's", owner="ANN")
    with statekeep.open(memory_uri) as bare, patch("statekeep._codec.classes.Classes.find") as find:
        for length in (9, 10):
            through = id_of(bare, "t", f"TEXT{length - 1:02}")
            bare.fork_thread("t", str(length), through, to=bare.namespace("bob"))
    bob = keep.namespace("bob")
    assert bob.checkpointer.load_state("9") == Desk(messages[:9], Decimal(4), "9")
    assert bob.checkpointer.load_state("10") == Desk(messages[:10], Decimal(5), "10")
    assert not find.called
    assert [text for text in (b"TEXT0", b"TEXT1", b"ANN") if text in stored_bytes(bob)] == [
        b"TEXT0"
    ]


def test_with_no_earlier_state_what_quotes_a_later_message_is_emptied(keep):
    state = {"messages": chat("hi", "ok", "LATER", "fine"), "notes": ["said LATER"], "topic": "tea"}
    keep.checkpointer.save_state("t", state)
    keep.fork_thread("t", "new", through=id_of(keep, "t", "ok"))
    expected = {"messages": chat("hi", "ok"), "notes": [""], "topic": "tea"}
    assert keep.checkpointer.load_state("new") == expected


def edited_chat(keep):
    """Return its files by the text of the message that names each."""
    messages, files = keep.conversation("t"), {}
    keep.checkpointer.update_thread("t", owner="ANN")
    parents = {"FIRST": None, "REGRET": "FIRST", "INSTEAD": "FIRST", "LATER": "INSTEAD"}
    for text, parent in parents.items():
        files[text] = Files(keep).put(f"{text} file".encode(), name="a.txt", thread_id="t")
        message = {"role": "user", "content": text, "file": files[text].id}
        messages.add_messages([message], ids=[text], parent=parent, metadata={"n": len(files)})
        keep.checkpointer.save_state("t", {"last": text})
    return files


@pytest.mark.parametrize(
    ("through", "kept"),
    [(None, "FIRST INSTEAD LATER"), ("INSTEAD", "FIRST INSTEAD")],
)
def test_a_fork_has_one_branch_with_its_state_and_files(memory_uri, through, kept):
    assert_only_the_branch_is_forked(memory_uri, through, kept)


def test_an_abandoned_branch_is_forked_on_every_backend(uri):
    assert_only_the_branch_is_forked(uri, "REGRET", "FIRST REGRET")


def assert_only_the_branch_is_forked(uri, through, kept):
    with statekeep.open(uri) as keep:
        ann, bob, kept = keep.namespace("ann"), keep.namespace("bob"), kept.split()
        files = edited_chat(ann)
        Files(ann).put(b"UNNAMED", name="b.txt", thread_id="t")
        asyncio.run(ann.afork_thread("t", "t", through, to=bob, owner="bob"))
        ann.fork_thread("t", "own", through)
        assert Files(ann).list("own") == [files[text] for text in kept]
        assert ann.conversation("own").entries() == ann.conversation("t").entries(through=through)
        assert ann.checkpointer.get_thread("own") is None
        ann.erase()
        stored = stored_bytes(bob)
        assert [t for t in [*files, "ANN", "UNNAMED"] if t.encode() in stored] == kept
        assert [Files(bob).open(m["file"]).read() for m in bob.conversation("t")] == [
            f"{text} file".encode() for text in kept
        ]
        assert len(Files(bob).list()) == len(kept)
        assert bob.checkpointer.load_state("t") == {"last": kept[-1]}
        assert [t.thread_id for t in bob.checkpointer.recent_threads("bob").threads] == ["t"]


def test_a_fork_after_a_switch_has_the_state_of_the_live_branch(keep):
    edited_chat(keep)
    keep.conversation("t").switch_to("REGRET")
    keep.fork_thread("t", "new")
    assert keep.checkpointer.load_state("new") == {"last": "REGRET"}


def test_a_file_that_nothing_names_goes_only_with_the_whole_thread(keep):
    [first, _] = keep.conversation("t").add_messages(chat("hi", "ok"))
    file = Files(keep).put(b"notes", name="a.txt", thread_id="t")
    keep.fork_thread("t", "whole")
    keep.fork_thread("t", "part", through=first)
    assert (Files(keep).list("whole"), Files(keep).list("part")) == ([file], [])


def test_a_conversations_page_gets_its_siblings_in_one_go(keep):
    edited_chat(keep)
    keep.conversation("t").add_messages(chat(*map(str, range(30))))
    view = keep.view("t")
    page = view.messages()
    with log_reads(keep) as reads:
        found = [view.siblings(message.id) for message in page]
    assert (found[1], sum(map(len, found))) == (["REGRET", "INSTEAD"], len(page) + 1)
    assert len(reads) <= 3
    assert texts(view.abandoned()) == ["REGRET"]


def test_what_a_message_limit_dropped_is_read_and_forked_while_it_is_stored(keep):
    limited = keep.conversation("t", message_limit=2, override_old_messages=True)
    ids = [limited.add_messages([message])[0] for message in chat("a", "b", "c")]
    assert texts(keep.transcript("t", include_removed=True)) == ["a", "b", "c"]
    keep.fork_thread("t", "new", through=ids[0])
    assert texts(keep.transcript("new")) == ["a"]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (("t", "t"), statekeep.ConflictError, "'t' already exists"),
        (("t", "named"), statekeep.ConflictError, "'named' already exists"),
        (("none", "new"), statekeep.NotFoundError, "'none' has no messages or state"),
        (("t", "new", "none"), statekeep.NotFoundError, "has no message 'none'"),
        (("t", "new", 7), statekeep.ConfigError, "must be a string"),
        (("t", "new", None, "memory://"), statekeep.ConfigError, "must be a Keep"),
        (("t", "new", None, None, 7), statekeep.ConfigError, "owner must be a string"),
        (("t", "new", None, None, ""), statekeep.StatekeepError, "owner"),
    ],
)
def test_a_fork_that_is_refused_stores_nothing(keep, arguments, error, words):
    edited_chat(keep)
    keep.checkpointer.update_thread("named", name="Taken")
    before = stored_bytes(keep)
    with pytest.raises(error, match=words):
        keep.fork_thread(*arguments)
    assert stored_bytes(keep) == before


class Killed(BaseException):
    pass


def killed_at(keep, step, work):
    """Run `work`, and fail its write with that number and all later ones. Return if it ended."""
    writes = count()

    def request(send):
        def sending(*arguments, **options):
            if next(writes) >= step:
                raise Killed
            return send(*arguments, **options)

        return sending

    names = ("put", "put_many", "commit", "discard", "delete", "append", "rewrite")
    with ExitStack() as patches, suppress(Killed):
        for backend in (keep._engine.store, keep._engine.logs):
            for name in filter(partial(getattr, backend), filter(partial(hasattr, backend), names)):
                patches.enter_context(patch.object(backend, name, request(getattr(backend, name))))
        work()
        return True
    return False


def test_a_fork_that_is_killed_at_any_write_can_be_repeated(keep, tmp_path):
    edited_chat(keep)
    for step in count(0, scaled(3, 1)):
        uri = f"memory://{tmp_path.name}{step}"
        with statekeep.open(uri) as other, statekeep.open(uri) as dying:
            fork = partial(keep.fork_thread, "t", "new", "REGRET", owner="bob")
            if killed_at(dying, step, partial(fork, to=dying)):
                break
            with clock_ahead(60):
                with suppress(statekeep.ConflictError):  # it had stored everything
                    fork(to=other)
                assert texts(other.transcript("new")) == ["FIRST", "REGRET"]
                assert other.checkpointer.load_state("new") == {"last": "REGRET"}
                named = [message["file"] for message in other.conversation("new")]
                assert [file.id for file in Files(other).list("new")] == named
    assert step > 10


def test_a_repeat_never_replaces_a_thread_that_has_gone_on(keep):
    edited_chat(keep)
    with patch.object(statekeep.Checkpointer, "save_state", side_effect=Killed), suppress(Killed):
        keep.fork_thread("t", "new")
    keep.conversation("new").add_messages(["mine"])
    with pytest.raises(statekeep.ConflictError, match="already exists"):
        keep.fork_thread("t", "new")
    assert keep.conversation("new").list_messages(last=1) == ["mine"]


def test_an_encrypted_thread_is_forked_to_a_plain_store_only_on_request(memory_uri, encryption_key):
    with statekeep.open(f"encrypted+{memory_uri}") as keep, statekeep.open("memory://") as plain:
        keep.conversation("t").add_messages(["secret"])
        with pytest.raises(statekeep.ConfigError, match="decrypt=True"):
            keep.fork_thread("t", "new", to=plain)
        assert plain.checkpointer.list_threads() == []
        keep.fork_thread("t", "new", to=plain, decrypt=True)
        assert plain.conversation("new").list_messages() == ["secret"]
