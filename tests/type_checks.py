"""What a type checker makes of `as_type=`. `nox -s types` checks this file, and nothing runs it."""

from typing import Any, assert_type

from statekeep import Keep, Message, MessageEntry, SavedState


async def reading(keep: Keep) -> None:
    store, chat, saver = keep.store, keep.conversation("t"), keep.checkpointer
    assert_type(store.get("k"), Any)
    assert_type(store.get("k", as_type=list[int]), list[int] | None)
    assert_type(await store.aget("k", 0.5, as_type=str), str | float)
    assert_type(await store.aitems(as_type=int), list[tuple[str, int]])
    assert_type(store.get_many(["k"], as_type=int), dict[str, int])
    assert_type(await chat.alist_messages(last=2, as_type=Message), list[Message])
    assert_type(chat.entries(as_type=Message), list[MessageEntry[Message]])
    assert_type(chat.window(2, as_type=Message), list[Message])
    assert_type(chat.pop(as_type=Message), Message | None)
    assert_type(await saver.aload_state("t", as_type=Message), Message | None)
    assert_type(saver.load_state("t"), Any)
    assert_type(saver.load_checkpoint("t", as_type=int), SavedState[int] | None)
    assert_type(next(saver.lineage("t", as_type=int)).state, int)
