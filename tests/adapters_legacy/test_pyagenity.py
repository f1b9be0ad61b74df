# ruff: noqa: E402
from support.packages import require

require("pyagenity")

import pyagenity  # noqa: F401

import statekeep
from statekeep_adapters.pyagenity import StatekeepCheckpointer
from support import agenity

# PyAgenity goes on using the first checkpointer that a process gives it.
CHECKPOINTER = StatekeepCheckpointer("memory://")


async def turn(uri, text):
    CHECKPOINTER.keep = statekeep.open(uri)
    return await agenity.converse(CHECKPOINTER, text)


class TestRules(agenity.Rules):
    turn = staticmethod(turn)
