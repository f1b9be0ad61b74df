"""The rules of transcript storage, with LangGraph's in-memory saver as the judge."""

# ruff: noqa: E402
import random
from collections import Counter

import pytest

from support.packages import require

require("langgraph.checkpoint.sqlite")

from langgraph.checkpoint.base import TranscriptConflictError, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef, _TranscriptWrite

from statekeep_adapters.langgraph import StatekeepSaver
from support.graphs import TranscriptState, chat, say, thread
from support.samples import texts


def outcome(call, saver):
    try:
        return call(saver)
    except (ValueError, TranscriptConflictError) as error:
        return type(error)


def random_write(rng, ref, number):
    """Mostly a lawful next write after `ref`, and sometimes one with a field made wrong."""
    name, base, fork = ref.transcript_id, ref.head, (None, None)
    if not name or rng.random() < 0.3:
        base = rng.randint(0, base)
        name, fork = f"T{number}", (name, base) if name else fork
    seqs = range(base + 1, base + 1 + rng.randint(0, 2))
    entries = [_TranscriptEntry(seq, f"m{number}.{seq}", {"n": number}) for seq in seqs]
    write = _TranscriptWrite(name, base, base + len(entries), entries, *fork)
    faults = [
        {"base": base + 1},
        {"head": write.head + 1},
        {"fork_seq": 9},
        {"parent_transcript_id": f"T{rng.randint(0, number)}", "fork_seq": base},
        {"transcript_id": f"T{rng.randint(0, number)}"},
        {"entries": [entry._replace(message_id="") for entry in entries]},
    ]
    return write._replace(**rng.choice(faults)) if rng.random() < 0.3 else write


@pytest.mark.parametrize("seed", range(4))
def test_puts_and_reads_have_the_outcomes_of_the_stock_saver(seed):
    rng, ours, stock = random.Random(seed), StatekeepSaver("memory://"), InMemorySaver()
    heads, puts = [(thread(checkpoint_ns=""), _TranscriptRef("", 0))], []
    seen = Counter()

    def both(call):
        result = outcome(call, ours)
        assert result == outcome(call, stock)
        return result

    def step(number):
        parent, ref = rng.choice([heads[-1], rng.choice(heads)])
        write = random_write(rng, ref, number)
        checkpoint = empty_checkpoint() | {"id": f"{number:04}", "channel_versions": {"m": number}}
        changed = {"m": number}
        if puts and rng.random() < 0.15:
            parent, checkpoint, write, changed = rng.choice(puts)
            renamed = [entry._replace(message_id="other") for entry in write.entries]
            write = write._replace(**rng.choice([{}, {"entries": renamed}, {"head": 99}]))
        elif ref.transcript_id and rng.random() < 0.15:
            checkpoint["channel_versions"], changed = stock.get(parent)["channel_versions"], {}
            write = rng.choice([_TranscriptWrite(ref[0], ref[1], ref[1]), write])
            if not write.entries:
                write = _TranscriptWrite(ref[0], ref[1], ref[1])
        checkpoint = checkpoint | {"channel_values": {"m": write}}
        result = both(lambda saver: saver.put(parent, checkpoint, {}, changed))
        seen[result if isinstance(result, type) else "stored"] += 1
        if isinstance(result, dict):
            puts.append((parent, checkpoint, write, changed))
            heads.append((result, _TranscriptRef(write.transcript_id, write.head)))
        config, ref = rng.choice(heads)
        asked = ref._replace(head=max(0, ref.head + rng.choice([0, 0, -1, 1])))
        both(lambda saver: saver.get_transcript(config=config, ref=asked))
        both(lambda saver: saver.get_tuple(config))

    for number in range(150):
        step(number)
    assert seen.keys() == {"stored", ValueError, TranscriptConflictError}


def test_a_transcript_grows_linearly():
    saver, words = StatekeepSaver("memory://"), texts(2000)
    graph = chat(saver, TranscriptState)
    for _ in range(40):
        say(graph, next(words))
    assert saver.keep.usage().total_bytes < 6 * 40 * 2000
