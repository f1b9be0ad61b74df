"""Reading many checkpoints at once."""

import asyncio

import statekeep


def test_checkpoints_load_in_the_order_asked(uri):
    with statekeep.open(uri) as keep:
        checkpointer = keep.checkpointer
        ids = [checkpointer.save_state("t", [n], attachments={"n": n}).id for n in range(4)]
        found = list(checkpointer.load_checkpoints("t", [ids[2], "unknown", ids[0], ids[3]]))
        assert [(s.state, s.attachments["n"]) for s in found] == [([2], 2), ([0], 0), ([3], 3)]
        assert list(checkpointer.load_checkpoints("no such thread", ids)) == []


def test_a_lineage_follows_parents_and_ends_at_a_cycle():
    checkpointer = statekeep.open("memory://").checkpointer
    for name, parent in [("a", "d"), ("b", "a"), ("c", "a"), ("d", "c")]:
        checkpointer.save_state(
            "t", name, checkpoint_id=name, parent_id=parent, needs_parent=name != "c"
        )

    async def states(**start):
        return [saved.state async for saved in checkpointer.alineage("t", **start)]

    assert asyncio.run(states()) == ["d", "c", "a"]
    assert asyncio.run(states(checkpoint_id="b")) == ["b", "a", "d", "c"]
    assert asyncio.run(states(checkpoint_id="unknown")) == []
