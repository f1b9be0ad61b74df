"""Memories that are searched by words and by meaning. Get them from `keep.memories()`."""

from statekeep_search._memories import Hit, Memories, Memory
from statekeep_search._ranking import rank

__all__ = ["Hit", "Memories", "Memory", "rank"]
