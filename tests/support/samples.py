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
    noise = random.Random(seed).randbytes
    letters = (string.ascii_letters + string.digits + "  ").encode() * 4
    while True:
        yield noise(size).translate(letters).decode()
