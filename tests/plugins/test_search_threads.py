"""`add_thread`: each message once, under a name that tells nothing, at the cost of what is new."""

import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import statekeep
from statekeep.backend import ANY
from statekeep.plugin import Host, Row, Rows
from support.counting import lines_run
from support.embedders import Topics
from support.visible import visible_names


def user(text):
    return {"role": "user", "content": text}


def say(keep, *texts):
    return keep.conversation("t").add_messages(map(user, texts))


def texts(keep):
    memories = keep.memories()
    return sorted(value["text"] for value in memories.get_many(memories.keys()).values())


def unsalted(text):
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def add_unsalted(keep, *said):
    """As the second release's `add_thread` stored them."""
    ids = [unsalted(f"{said[: n + 1].count(text)} user {text}") for n, text in enumerate(said)]
    for id, text in zip(ids, said, strict=True):
        value = {"thread_id": "t", "role": "user", "text": text}
        keep.memories(Topics()).put(f"thread/t/{id}", value, text, 3600, thread_id="t")
    name = f"default:seen:{unsalted('t')}"
    Rows(keep, "memories").put_row(name, Row({"ids": ids}, Host(keep).owner("t")))
    return ids


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as keep:
        yield keep


def test_no_visible_name_comes_from_a_message(encrypted_uri):
    def names_after(pin):
        with statekeep.open(encrypted_uri) as keep:
            keep.erase(everything=True)
            for id in "ab":
                keep.conversation("t").add_messages([user(pin + id)], ids=[id])
                assert keep.memories().add_thread("t") == 1
            return visible_names(keep)

    first, again, other = map(names_after, ("4821", "4821", "9034"))
    # Whatever a guess could reproduce is there for any text.
    assert first & again <= other
    assert sum("thread/t/" in name for name in first) == 2


@pytest.mark.parametrize("by", ["copy", "backup"])
def test_a_moved_thread_is_not_added_twice(keep, encrypted_uri, tmp_path, by):
    for text in ("one", "two", "three"):
        say(keep, text)
        keep.memories().add_thread("t")
    keep.memories().delete(keep.memories().search("two")[0].key)
    with statekeep.open(encrypted_uri) as other:
        if by == "copy":
            keep.copy_to(other)
        else:
            keep.export_file(tmp_path / "backup")
            other.import_file(tmp_path / "backup")
        say(other, "four")
        assert other.memories().add_thread("t") == 1
        assert texts(other) == ["four", "one", "three"]


def test_a_thread_that_was_added_in_both_stores_of_a_copy_ends_up_once(keep):
    say(keep, "one", "two")
    with statekeep.open("memory://") as other:
        keep.copy_to(other)
        assert [each.memories().add_thread("t") for each in (keep, other)] == [2, 2]
        keep.copy_to(other, overwrite=True)
        assert other.memories().add_thread("t") == 0
        assert texts(other) == ["one", "two"]


def test_unsalted_memories_are_renamed_and_not_added_again(keep, tmp_path):
    said = "trimmed", "my cat", "yes", "yes", "deleted"
    say(keep, *said[1:])
    ids = add_unsalted(keep, *said)
    keep.memories().delete(f"thread/t/{ids[-1]}")
    keep.export_file(tmp_path / "old")
    links = {name for name in visible_names(keep) if name.startswith("memoryindex/d")}
    say(keep, "new")
    memories = keep.memories(embed := Topics())
    for added in (1, 0):
        assert memories.add_thread("t") == added
        assert texts(keep) == ["my cat", "new", "trimmed", "yes", "yes"]
        assert not any(id in name for id in ids for name in visible_names(keep))
        assert len(links & visible_names(keep)) == 1  # that of the row of seen messages
        keep.import_file(tmp_path / "old")
    assert embed.seen == ["new"]
    assert memories.add_thread("t") == 0
    assert memories.search("kitten")[0].value["text"] == "my cat"
    rows = (space := Rows(keep, "memories")).get_many(space.names("default/"))
    assert sum(bool(row.expires) for row in rows.values()) == 4
    keep.erase_thread("t")
    assert not any("seen" in name or "thread/" in name for name in visible_names(keep))


def test_damaged_bookkeeping_adds_nothing_twice(keep):
    for text in ("one", "two"):
        say(keep, text)
        keep.memories().add_thread("t")
    for name in visible_names(keep):
        if ":seen:" in name:
            keep._engine.store.put(name.split()[0], b"damaged", ANY)
    assert keep.memories().add_thread("t") == 0
    assert texts(keep) == ["one", "two"]


def test_racing_calls_add_each_message_once(keep, memory_uri):
    def work(worker):
        with statekeep.open(memory_uri) as own:
            for n in range(10):
                say(own, f"{worker} {n}")
                own.memories().add_thread("t")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert keep.memories().add_thread("t") == 0
    assert texts(keep) == [f"{worker} {n}" for worker in range(4) for n in range(10)]


@pytest.mark.parametrize("kept_in", ["conversation", "state"])
def test_any_edit_of_a_thread_is_noticed(keep, kept_in):
    choose, chat, live, ever = random.Random(0), keep.conversation("t"), {}, set()
    for step in range(120):
        edit = choose.choice(["add", "add", "replace", "delete", "rewrite"]) if live else "add"
        id = str(step) if edit == "add" else choose.choice(list(live))
        if edit == "delete" and len(live) > 1:
            del live[id]
            chat.delete_message(id)
        elif edit == "rewrite":
            live = {f"{old}'": text for old, text in live.items()}
            chat.update_from_state(statekeep.open("memory://").conversation("t").serialize())
        else:
            live[id] = f"text {step}"
        if kept_in == "state":
            keep.checkpointer.save_state("t", {"messages": list(map(user, live.values()))})
        else:
            chat.add_messages(map(user, live.values()), ids=list(live))
        if choose.random() < 0.6:
            added = keep.memories().add_thread("t")
            if kept_in == "state":
                assert added == len(set(live.values()) - ever)
            ever |= set(live.values())
            assert texts(keep) == sorted(ever if kept_in == "state" else live.values())


def test_other_roles_are_added_when_they_are_asked_for(keep):
    keep.conversation("t").add_messages([user("hello"), {"role": "assistant", "content": "hi"}])
    counts = [keep.memories().add_thread("t", roles=r) for r in (["user"], ["user", "assistant"])]
    assert (counts, texts(keep)) == ([1, 1], ["hello", "hi"])


def test_a_turn_costs_what_is_new_in_any_process(memory_uri):
    def cost(length):
        events = []
        with statekeep.open(memory_uri) as keep:
            say(keep.namespace(str(length)), *(f"message {n}" for n in range(length)))
            keep.namespace(str(length)).memories().add_thread("t")
            say(keep.namespace(str(length)), "a question", "an answer")
        with statekeep.open(memory_uri, on_event=events.append) as keep:
            lines = lines_run(lambda: keep.namespace(str(length)).memories().add_thread("t"))
            [event] = events
            assert len(keep.namespace(str(length)).memories().keys()) == length + 2
        return lines, event.bytes_read, event.bytes_written

    for short, long in zip(cost(100), cost(1000), strict=True):
        assert long < 1.5 * short
