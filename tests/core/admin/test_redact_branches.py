"""A redaction reaches every branch of a conversation, and leaves its shape alone."""

import statekeep
from statekeep.plugin import Rows
from support.redaction import CARD, keys_with


def test_every_branch_is_redacted_and_can_be_switched_to(memory_uri):
    with statekeep.open(memory_uri) as keep, statekeep.open(memory_uri) as operator:
        chat, ratings = keep.conversation("t"), Rows(keep, "ratings", "t")
        chat.add_messages(["hello", f"first {CARD}"], ids=["a", "b"], metadata=[{}, {"k": CARD}])
        ratings.put("stars", 5, message_id="b")
        chat.add_messages([f"second {CARD}"], ids=["c"], parent="a")
        chat.add_messages([f"third {CARD}"], ids=["d"], parent="a")
        chat.switch_to("c")
        assert operator.redact("t", CARD, "*") == 4
        assert keys_with(keep) == []
        assert chat.list_messages() == ["hello", "second *"]
        abandoned = [(each.message, each.metadata) for each in chat.abandoned()]
        assert abandoned == [("first *", {"k": "*"}), ("third *", {})]
        chat.switch_to("b")
        assert chat.list_messages() == ["hello", "first *"]
        assert ratings.get("stars").value == 5
        assert keep.verify() == []
