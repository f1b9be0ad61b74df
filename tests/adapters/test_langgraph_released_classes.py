"""The release stored a `Send` as its own `StandIn` class, which must keep its name."""

from support.packages import require

require("langgraph")

from langgraph.types import Send  # noqa: E402

from statekeep_adapters.langgraph import StatekeepSaver  # noqa: E402
from support.released import run_script  # noqa: E402

WRITE = """
import sys
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.types import Send
from statekeep_adapters.langgraph import StatekeepSaver
checkpoint = empty_checkpoint() | {"channel_values": {"tasks": [Send("node", 1)]}}
config = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
with StatekeepSaver(sys.argv[1]) as saver:
    saver.put(config, checkpoint, {}, {})
"""


def test_a_send_that_the_release_saved_loads(released_python, file_uri):
    run_script(released_python, WRITE, file_uri)
    with StatekeepSaver(file_uri) as saver:
        checkpoint = saver.get({"configurable": {"thread_id": "t"}})
    assert checkpoint["channel_values"] == {"tasks": [Send("node", 1)]}
