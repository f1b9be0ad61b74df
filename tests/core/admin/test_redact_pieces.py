"""A text of which a preview has only the start, or which a stream has split into parts."""

import pytest

import statekeep
from support.redaction import CARD, keys_with

LONG = "word " * 30


@pytest.mark.parametrize(
    ("text", "stored", "after"),
    [
        (CARD, f"{LONG}{CARD[:-3]}…", f"{LONG}[redacted]…"),
        ("hunter2!", f"hunter2! {LONG}hunt…", f"[redacted] {LONG}[redacted]…"),
        ("KEY\nabcdef", "KEY abcdef", "[redacted]"),
        ("John Smith", "Hello John…", None),
        ("John Smith", f"{LONG}John", None),
        ("John Smith", f"{LONG}Jo…", None),
    ],
)
def test_a_preview_loses_the_start_of_the_text(text, stored, after):
    with statekeep.open("memory://") as keep:
        keep.checkpointer.update_thread("t", name=stored)
        keep.redact("t", text)
        assert keep.checkpointer.get_thread("t").name == (after or stored)


def test_no_checkpoint_or_attachment_keeps_a_part():
    pieces = ["Card 41", "11 1111 1", "111 1234", " thanks"]
    with statekeep.open("memory://") as keep:
        threads = keep.checkpointer
        for at in range(len(pieces)):
            parts = [{"text": piece} for piece in pieces[: at + 1]]
            threads.save_state("t", {"parts": parts}, attachments={"new": {"parts": parts[-1:]}})
        assert keep.redact("t", CARD, dry_run=True) == keep.redact("t", CARD) == 1
        assert [keys_with(keep, piece) for piece in pieces[:3]] == [[]] * 3
        said = [part["text"] for part in threads.load_state("t")["parts"]]
        assert (said, keep.verify()) == (["Card [redacted]", "", "", " thanks"], [])
