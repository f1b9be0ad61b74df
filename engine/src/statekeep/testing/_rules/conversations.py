"""`Conversation`."""

import json

import pytest

import statekeep
from statekeep import Keep
from statekeep.testing._rules.base import Rules
from statekeep.testing._rules.samples import noise, values


class ConversationRules(Rules):
    def test_messages_keep_their_order(self, keep: Keep, other: Keep) -> None:
        """Messages come back oldest first, with `last`, search and paging applied in turn."""
        chat = other.conversation("t")
        assert chat
        assert (chat.list_messages(), len(chat), chat.pop()) == ([], 0, None)
        said = [{"role": "user", "content": [word]} for word in ("One", "two", "NONE", "4", "one")]
        ids = keep.conversation("t").add_messages(said, metadata={"turn": 1})
        assert (chat.list_messages(), chat.list_messages(last=9), len(chat)) == (said, said, 5)
        assert (chat.list_messages(last=2), chat.list_messages(last=0)) == (said[3:], [])
        assert chat.list_messages(offset=1, limit=2) == said[1:3]
        assert chat.list_messages(search="oNe") == said[::2]
        assert chat.list_messages(search="one", last=2, limit=1) == [said[2]]
        assert chat.list_messages(search="content") == []
        assert [(e.id, e.metadata) for e in chat.entries()] == [(i, {"turn": 1}) for i in ids]

    def test_ids_decide_what_is_new(self, keep: Keep, other: Keep) -> None:
        """The same ids added twice count once, and the same words said twice count twice."""
        for handle in (keep, other):
            handle.conversation("t").add_messages(["a", "b"], ids=["1", "2"])
            handle.conversation("t").add_messages(["yes"])
        keep.conversation("t").add_messages(["edited", "c"], ids=["1", "3"])
        assert other.conversation("t").list_messages() == ["edited", "b", "yes", "yes", "c"]
        assert other.conversation("t").get_message("1") == "edited"

    def test_removing_messages(self, keep: Keep, other: Keep) -> None:
        """pop, delete_message and clear remove just what they name, for every handle."""
        mine, theirs = keep.conversation("t"), other.conversation("t")
        ids = mine.add_messages(range(5))
        assert (theirs.pop(), theirs.delete_message(ids[1])) == (4, True)
        assert (mine.delete_message(ids[1]), mine.get_message(ids[4])) == (False, None)
        mine.add_messages(["back"], ids=[ids[1]])
        assert (theirs.list_messages(), theirs.list_messages(last=2)) == (
            [0, 2, 3, "back"],
            [3, "back"],
        )
        theirs.clear()
        mine.add_messages(["alone"])
        assert (theirs.pop(), keep.checkpointer.list_threads()) == ("alone", [])

    def test_an_add_is_all_or_none(self, keep: Keep, other: Keep) -> None:
        """A refused add stores no message, whether for a value, a version or the limit."""
        chat = keep.conversation("t", message_limit=3)
        chat.add_messages(["a"], if_version=None)
        version = chat.version()
        other.conversation("t").add_messages(["b"], if_version=version)
        with pytest.raises(statekeep.ConflictError):
            chat.add_messages(["c"], if_version=version)
        with pytest.raises(statekeep.EncodingError, match=r"messages\[1\]"):
            chat.add_messages(["c", object()])
        with pytest.raises(statekeep.LimitError):
            chat.add_messages(["c", "d"])
        assert chat.list_messages() == ["a", "b"]

    def test_a_rolling_limit(self, keep: Keep, other: Keep) -> None:
        """With override_old_messages the oldest go, and so in time does their space."""
        chat = keep.conversation("t", message_limit=3, override_old_messages=True)
        said = [noise(1000, n) for n in range(150)]
        for start in range(0, 150, 2):
            chat.add_messages(said[start : start + 2])
        assert other.conversation("t").list_messages() == said[-3:]
        assert keep.usage().total_bytes < 80_000
        keep.sweep()
        assert keep.usage().total_bytes < 4000
        assert (chat.pop(), chat.list_messages()) == (said[-1], said[-3:-1])

    def test_branches(self, keep: Keep, other: Keep) -> None:
        """A parent starts a branch, reads see the live one, and a sweep keeps them all."""
        mine, theirs = keep.conversation("t"), other.conversation("t")
        mine.add_messages(["hi", "old", "reply"], ids=["1", "2", "3"])
        theirs.add_messages(["new"], ids=["4"], parent="1")
        assert (list(mine), len(mine), mine.siblings("4")) == (["hi", "new"], 2, ["2", "4"])
        mine.add_messages(["top"], ids=["5"], parent=None)
        theirs.add_messages(["hello"], ids=["1"])
        mine.switch_to("2")
        assert theirs.list_messages(last=20) == ["hello", "old", "reply"]
        keep.sweep()
        assert [entry.id for entry in theirs.entries(after="1")] == ["2", "3"]
        assert [(e.id, e.parent_id) for e in theirs.abandoned()] == [("4", "1"), ("5", None)]
        assert (mine.delete_message("4"), theirs.siblings("2")) == (True, ["2"])

    def test_a_long_conversation(self, keep: Keep, other: Keep) -> None:
        """A conversation far larger than any one page or segment reads back whole."""
        said = [noise(700, n) for n in range(2400)]
        for start in range(0, 2400, 800):
            keep.conversation("t").add_messages(said[start : start + 800])
        chat = other.conversation("t")
        assert chat.list_messages(last=20) == said[-20:]
        assert chat.list_messages(offset=790, limit=20) == said[790:810]
        assert chat.list_messages() == said

    def test_window(self, keep: Keep) -> None:
        """A window never holds a tool result without its call."""
        chat = keep.conversation("t")
        said = [
            {"role": "user", "content": "question"},
            {"role": "assistant", "tool_calls": [{"id": "1"}]},
            {"role": "tool", "tool_call_id": "1"},
            {"role": "assistant", "content": "answer"},
        ]
        chat.add_messages(said)
        assert (chat.window(2), chat.window(3)) == (said[3:], said[1:])

    def test_serialize(self, keep: Keep) -> None:
        """serialize gives strict JSON, from which update_from_state restores every entry."""
        source, target = keep.conversation("a"), keep.conversation("b")
        source.add_messages([{"plain": [1]}, {"$statekeep": "x"}, *values()], metadata={"k": (1,)})
        target.add_messages(["replaced"])
        state = json.loads(json.dumps(source.serialize(), allow_nan=False))
        target.update_from_state(state)
        assert state["messages"][0] == {"plain": [1]}
        assert repr(target.entries()) == repr(source.entries())
