# ruff: noqa: E402
from support.packages import require

require("pyagenity")

import pyagenity  # noqa: F401

import statekeep
from statekeep_adapters.pyagenity import StatekeepCheckpointer
from support import agenity

# PyAgenity goes on using the first checkpointer that a process gives it.
CHECKPOINTER = StatekeepCheckpointer("memory://")


def checkpointer(where):
    CHECKPOINTER.keep = where if isinstance(where, statekeep.Keep) else statekeep.open(where)
    return CHECKPOINTER


async def turn(uri, text):
    return await agenity.converse(checkpointer(uri), text)


class TestRules(agenity.Rules):
    turn = staticmethod(turn)
    checkpointer = staticmethod(checkpointer)
