"""Learning which conversations have changed, without reading them."""

import statekeep
from statekeep.adapter import conversation_versions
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
