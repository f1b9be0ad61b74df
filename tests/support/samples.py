"""Text and conversations to store."""

import json
import random
import string

from support import missing
from support.programs import ROOT


def airline_file():
    path = ROOT.parent / "shared" / "data" / "airline-conversations.jsonl"
    if not path.exists():
        missing("../shared/data/airline-conversations.jsonl, from tau-bench, is not there")
    return path


def airline_conversations():
    return [json.loads(line) for line in airline_file().read_text("utf-8").splitlines()]


def texts(size, seed=0):
    """Endless strings that never repeat, and that compress far worse than English."""
    choose = random.Random(seed).choices
    while True:
        yield "".join(choose(string.ascii_letters + string.digits + "  ", k=size))
