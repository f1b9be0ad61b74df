"""`Conversation.replace_messages`."""

import pytest

import statekeep


@pytest.fixture
def chat():
    conversation = statekeep.open("memory://").conversation("chat", message_limit=5)
    conversation.add_messages(list("abcd"), ids=list("abcd"), metadata={"kept": True})
    return conversation


@pytest.mark.parametrize(
    ("ids", "new", "expected"),
    [
        ("bc", "XY", "aXYd"),
        ("da", "X", "bcX"),
        ("zb", "X", "aXcd"),
        ("z", "X", "abcdX"),
        ("abcd", "", ""),
        ("", "", "abcd"),
    ],
)
def test_the_new_messages_take_the_place_of_the_first_id(chat, ids, new, expected):
    before = {entry.id: entry for entry in chat.entries()}
    new_ids = chat.replace_messages(list(ids), list(new))
    assert "".join(chat) == expected
    assert list(map(chat.get_message, new_ids)) == list(new)
    assert all(entry == before[entry.id] for entry in chat.entries() if entry.id not in new_ids)


def test_a_refused_replacement_changes_nothing(chat):
    stale = chat.version()
    chat.pop()
    with pytest.raises(statekeep.ConflictError):
        chat.replace_messages(["a"], ["X"], if_version=stale)
    with pytest.raises(statekeep.EncodingError, match=r"messages\[1\]"):
        chat.replace_messages(["a"], ["X", object()])
    with pytest.raises(statekeep.LimitError):
        chat.replace_messages(["a"], list("WXYZ"))
    assert "".join(chat) == "abc"
