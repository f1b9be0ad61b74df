"""Learning which conversations have changed, without reading them."""

from datetime import UTC, datetime

import statekeep
from statekeep.adapter import conversation_changes, conversation_versions, metadata_by_thread
from support.counting import log_reads


def test_they_are_each_conversations_own_and_cost_no_message(uri):
    with statekeep.open(uri) as keep:
        keep.conversation("short").add_messages(["Hi"])
        keep.conversation("long").add_messages([str(number) * 100 for number in range(3000)])
        keep.checkpointer.save_state("only state", {})
        names = ["short", "long", "only state", *(f"missing {number}" for number in range(40))]
        with log_reads(keep) as sizes:
            found = conversation_versions(keep, names)
        assert sum(sizes) == 0
        assert found == {name: keep.conversation(name).version() for name in names}
        assert [name for name in names if found[name]] == ["short", "long"]


def test_changes_are_what_was_added_or_else_everything(memory_uri):
    with statekeep.open(memory_uri) as keep:
        assert conversation_changes(keep, "t") is None
        (chat := keep.conversation("t")).add_messages(["one"], ids=["1"])
        first = conversation_changes(keep, "t")
        chat.add_messages(["two"])
        second = conversation_changes(keep, "t", first.since)
        assert second[:3] == (chat.version(), ["two"], False)
        assert conversation_changes(keep, "t", second.since) == second._replace(messages=[])
        chat.add_messages(["edited"], ids=["1"])
        assert conversation_changes(keep, "t", second.since)[1:3] == (["edited", "two"], True)


def test_a_field_of_the_metadata_is_as_a_raw_read_gives_it(memory_uri):
    fields = {"plain": [1, "a"], "time": {"at": datetime.now(UTC)}, "tuple": (1,), "big": 2**70}
    with statekeep.open(memory_uri) as keep:
        threads = keep.checkpointer
        for name, value in fields.items():
            threads.update_thread(name, metadata={"f": value})
        raw = {name: threads.get_thread(name, raw=True).metadata["f"] for name in fields}
        assert metadata_by_thread(keep, "f", [*fields, "missing"]) == raw | {"missing": None}
