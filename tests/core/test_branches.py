"""What branches cost, and how they meet the rest of a Keep."""

import asyncio
from itertools import islice

import pytest
from ormsgpack import unpackb

import statekeep
from statekeep import ConfigError, ConflictError, ErasedError, LimitError, NotFoundError
from statekeep.adapter import ErasureGuard
from statekeep.plugin import Host, Row, Rows
from support.counting import log_reads
from support.embedders import Topics
from support.samples import texts
from support.stores import damage, files_with

SAID = list(islice(texts(650), 10))


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as keep:
        yield keep


def say(chat, names, **options):
    return chat.add_messages(names.split(), ids=names.split(), **options)


def edited(keep, **options):
    """The live branch is hello, again, bravo. `first` and `alpha` were edited away."""
    chat = keep.conversation("t", **options)
    say(chat, "hello first alpha")
    say(chat, "again bravo", parent="hello")
    return chat


def others(chat):
    return [(entry.id, entry.parent_id) for entry in chat.abandoned()]


def headers(keep):
    [record] = (each for each in keep.dump() if each.kind == "messages")
    return [unpackb(header) for header, _ in unpackb(record.data)]


def grow(chat, turns):
    """Each turn has ten messages, of which the last but one is regenerated."""
    for turn in turns:
        ids = [f"{turn}/{n}" for n in range(10)]
        chat.add_messages(SAID[:9], ids=ids[:9])
        chat.add_messages(SAID[9:], ids=ids[9:], parent=ids[7])


def cold(uri, action):
    with statekeep.open(uri) as keep, log_reads(keep) as sizes:
        action(keep.conversation("t"))
    return len(sizes), sum(sizes)


def test_the_last_20_and_a_regeneration_cost_the_same_at_any_size(keep, memory_uri):
    chat = keep.conversation("t")
    turn = [*SAID[:8], SAID[9]]

    def last_20(expected):
        def read(chat):
            assert chat.list_messages(last=20) == expected[-20:]

        return cold(memory_uri, read)

    for start, stop in ((0, 100), (100, 1000)):
        grow(chat, range(start, stop))
        costs = [last_20(turn * 3)]
        chat.switch_to(f"{stop // 2}/8")
        costs.append(last_20(turn * 2 + SAID[:9]))
        chat.switch_to(f"{stop - 1}/9")
        parent = f"{stop - 1}/7"
        costs.append(cold(memory_uri, lambda c, p=parent: c.add_messages(SAID[9:], parent=p)))
        costs.append(cold(memory_uri, lambda c, p=parent: c.entries(after=p)))
        assert all(reads <= 4 and size < 70 * 650 for reads, size in costs), costs
    with log_reads(keep) as sizes:
        assert len(chat.siblings_of(entry.id for entry in chat.entries(last=50))) == 50
    assert len(sizes) == 2
    assert len(chat) + len(chat.abandoned()) == 10_002


def test_a_conversation_has_no_trace_of_branches_unless_it_has_some(keep):
    chat = keep.conversation("t")
    say(chat, "a", parent=None)
    say(chat, "b", parent="a")
    chat.switch_to("a")
    size = keep.usage().total_bytes
    keep.sweep()
    assert keep.usage().total_bytes == size
    say(chat, "c", parent=None)
    # Earlier releases know the kinds 0 to 2, and read the last record first.
    assert [header[0] for header in headers(keep)] == [0, 0, 11, 8]
    chat.pop()
    chat.switch_to("b")
    keep.sweep()
    assert keep.usage().total_bytes == size


def test_a_repeated_call_undoes_nothing(keep):
    chat = edited(keep)
    say(chat, "more")
    version = chat.version()
    say(chat, "again bravo", parent="hello")
    say(chat, "hello first", parent=None)
    assert chat.version() == version
    say(chat, "hello first new", parent=None)
    assert list(chat) == ["hello", "first", "new"]


def test_a_refused_call_changes_nothing(keep):
    chat = edited(keep, message_limit=3)
    version = chat.version()
    for error, call in [
        (NotFoundError, lambda: say(chat, "x", parent="unknown")),
        (NotFoundError, lambda: chat.siblings("unknown")),
        (NotFoundError, lambda: chat.entries(after="first")),
        (NotFoundError, lambda: chat.entries(through="unknown")),
        (NotFoundError, lambda: keep.conversation("empty").switch_to("first")),
        (ConflictError, lambda: say(chat, "x alpha", parent="first")),
        (ConflictError, lambda: chat.switch_to("first", if_version=None)),
        (LimitError, lambda: say(chat, "x y", parent="first")),
        (ConfigError, lambda: say(chat, "x", parent=7)),
        (ConfigError, lambda: chat.entries(after="")),
        (ConfigError, lambda: chat.siblings_of("first")),
    ]:
        with pytest.raises(error):
            call()
    assert chat.version() == version


def test_the_async_twins(keep):
    async def main(chat):
        await chat.aswitch_to("first")
        assert await chat.asiblings("again") == ["first", "again"]
        assert await chat.asiblings_of(["alpha"]) == {"alpha": ["alpha"]}
        assert [entry.id for entry in await chat.aabandoned()] == ["again", "bravo"]
        assert await chat.alist_messages(after="hello", search="ALPHA") == ["alpha"]
        assert await chat.aremoved() == []

    asyncio.run(main(edited(keep)))


def test_a_limit_takes_a_messages_alternatives_with_it(keep):
    chat = edited(keep, message_limit=3, override_old_messages=True)
    say(chat, "one")
    assert others(chat) == [("first", None), ("alpha", "first")]
    say(chat, "two")
    assert (others(chat), [entry.id for entry in chat.removed()]) == ([], ["hello", "again"])


def test_what_was_deleted_or_summarized_is_never_among_the_removed(keep):
    chat = keep.conversation("t", message_limit=3, override_old_messages=True)
    for name in "abcdefg":
        say(chat, name)
    chat.pop()
    assert (chat.delete_message("e"), chat.delete_message("b")) == (True, False)
    assert [entry.message for entry in chat.removed()] == ["a", "c", "d"]
    chat.replace_messages(["f"], ["summary"])
    assert (chat.removed(), list(chat)) == ([], ["summary"])


def test_a_deleted_message_leaves_the_disk_with_a_sweep(tmp_path):
    with statekeep.open(tmp_path) as keep:
        chat = edited(keep)
        chat.delete_message("first")
        keep.sweep()
        assert (files_with(tmp_path, b"first"), others(chat)) == ([], [("alpha", "hello")])
        chat.clear()
        assert not files_with(tmp_path, b"alpha")


def test_copies_and_backups_keep_every_branch_and_the_live_one(keep, tmp_path):
    chat = edited(keep)
    chat.switch_to("first")
    keep.export_file(tmp_path / "backup")
    for fill in (keep.copy_to, lambda other: other.import_file(tmp_path / "backup")):
        with statekeep.open("memory://") as other:
            assert [fill(other).written for _ in range(2)] == [1, 0]
            copy = other.conversation("t")
            assert (copy.entries(), copy.abandoned()) == (chat.entries(), chat.abandoned())
    assert keep.export_file(tmp_path / "chat", format="chat").left_out == {"branch_messages": 2}


def test_a_merged_state_brings_its_branches(keep):
    state, chat = edited(keep).serialize(), keep.conversation("other")
    chat.update_from_state(state, merge=True)
    assert (list(chat), others(chat)) == (state["messages"], others(keep.conversation("t")))
    state["abandoned"]["entries"][0]["parent_id"] = "unknown"
    with pytest.raises(ConfigError, match="parent of the serialized message 'first'"):
        chat.update_from_state(state)


@pytest.mark.parametrize(
    ("lost", "live", "rest"),
    [
        (b"first", "hello again bravo", [("alpha", "hello")]),
        (b"again", "hello bravo", [("first", "hello"), ("alpha", "first")]),
        (b"\xa2to", "hello again bravo", [("first", "hello"), ("alpha", "first")]),
    ],
    ids=["an abandoned message", "a live message", "the switch"],
)
def test_a_repair_keeps_the_branches(tmp_path, lost, live, rest):
    with statekeep.open(tmp_path) as keep:
        edited(keep)
    damage(tmp_path, lost)
    with statekeep.open(tmp_path) as keep:
        assert [found.repaired for found in keep.verify(repair=True)] == [True]
        chat = keep.conversation("t")
        assert (list(chat), others(chat), keep.verify()) == (live.split(), rest, [])


def test_a_run_outlives_a_switch_and_not_an_erasure(keep, memory_uri):
    chat, guard = edited(keep), ErasureGuard()
    guard.call(chat.list_messages)
    with statekeep.open(memory_uri) as other:
        other.conversation("t").pop()
        say(other.conversation("t"), "anew", parent=None)
        other.sweep()
        guard.call(say, chat, "reply", parent="again")
        other.checkpointer.delete_thread("t")
    with pytest.raises(ErasedError):
        guard.call(say, chat, "late", parent=None)


def test_a_messages_rows_stay_while_it_is_on_any_branch(keep):
    chat, rows = edited(keep), Rows(keep, "ratings")
    rows.put_row("stars", Row(5, Host(keep).owner("t", "bravo")))
    chat.switch_to("first")
    keep.sweep()
    assert list(rows.get_many(["stars"])) == ["stars"]
    chat.delete_message("bravo")
    assert rows.get_many(["stars"]) == {}


def test_memories_follow_a_switch_and_go_with_their_message(keep):
    chat, memories = keep.conversation("t"), keep.memories(Topics())

    def remembered():
        memories.add_thread("t")
        return sorted(value["text"] for value in memories.get_many(memories.keys()).values())

    for name in ("cats", "dogs", "fish"):
        chat.add_messages([{"role": "user", "content": name}], ids=[name], parent=None)
        if name == "cats":
            assert remembered() == ["cats"]
    assert remembered() == ["cats", "fish"]
    for name in ("dogs", "cats"):
        chat.switch_to(name)
        assert remembered() == ["cats", "dogs", "fish"]
    chat.delete_message("dogs")
    assert remembered() == ["cats", "fish"]


def test_messages_that_an_expiry_puts_back_keep_their_branches(keep):
    chat = edited(keep)
    log = chat._log()
    bodies = log.read(log.bodies)
    chat.clear()
    say(chat, "late")
    log.write(log.put_back, bodies)
    assert list(chat) == ["hello", "again", "bravo", "late"]
    assert others(chat) == [("first", "hello"), ("alpha", "first")]
