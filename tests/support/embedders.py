"""Embedders for tests: a real model, and a quick one that knows a few topics."""

import runpy
from functools import cache

from statekeep_search._embedder import PROBE
from support.programs import ROOT

TOPICS = ("cat kitten pet", "tea coffee drink", "train bus travel")


@cache
def real_embedder():
    return runpy.run_path(ROOT / "examples/local_embedder.py")["embed"]


class Topics:
    """`seen` has every text that it embedded, but for the sentence that tells models apart."""

    def __init__(self, model="topics", topics=TOPICS):
        self.model, self.topics, self.seen = model, topics, []

    def __call__(self, texts):
        self.seen += (text for text in texts if text != PROBE)
        return [
            [0.1 + sum(word in text.lower() for word in topic.split()) for topic in self.topics]
            for text in texts
        ]
