"""A clear that is conditional, and errors that say which conversation they are about."""

from dataclasses import dataclass

import pytest

import statekeep


def test_clear_with_a_stale_version_removes_nothing(uri):
    with statekeep.open(uri) as keep:
        chat = keep.conversation("chat")
        chat.clear(if_version=None)
        chat.add_messages(["one"])
        old = chat.version()
        chat.add_messages(["two"])
        for stale in (old, None):
            with pytest.raises(statekeep.ConflictError):
                chat.clear(if_version=stale)
        assert list(chat) == ["one", "two"]
        chat.clear(if_version=chat.version())
        assert keep.checkpointer.list_threads() == []


@pytest.mark.parametrize(
    "read",
    [
        lambda chat: chat.list_messages(),
        lambda chat: chat.entries(),
        lambda chat: chat.window(1),
        lambda chat: chat.get_message("id"),
        lambda chat: chat.pop(),
    ],
)
def test_a_missing_class_names_the_thread(memory_uri, read):
    @dataclass
    class Local:
        pass

    statekeep.open(memory_uri).conversation("chat").add_messages([Local()], ids=["id"])
    with pytest.raises(statekeep.EncodingError, match=r"thread 'chat'.*Local"):
        read(statekeep.open(memory_uri).conversation("chat"))


def test_the_remembered_tail_follows_every_kind_of_change(memory_uri):
    reader, writer = (statekeep.open(memory_uri).conversation("t") for _ in range(2))
    rolling = statekeep.open(memory_uri).conversation(
        "t", message_limit=3, override_old_messages=True
    )
    for change in (
        lambda: writer.add_messages(range(6), ids=list("abcdef")),
        lambda: writer.add_messages([6]),
        lambda: writer.add_messages(["replaced", 7], ids=["f", None]),
        lambda: writer.delete_message("e"),
        writer.pop,
        lambda: rolling.add_messages([8]),
        writer.clear,
        lambda: writer.add_messages([9]),
    ):
        change()
        for last in (4, 0, 2, 4, 4):
            assert reader.list_messages(last=last) == (list(writer)[-last:] if last else [])


def test_a_conversation_cannot_be_pointed_at_another_thread():
    chat = statekeep.open("memory://").conversation("a")
    with pytest.raises(AttributeError):
        chat.thread_id = "b"
    assert chat.thread_id == "a"
