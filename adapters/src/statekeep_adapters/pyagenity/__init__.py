"""The checkpointer of PyAgenity, and of its successor 10xgraph."""

from statekeep_adapters.pyagenity._checkpointer import StatekeepCheckpointer

__all__ = ["StatekeepCheckpointer"]
