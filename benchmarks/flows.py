"""CrewAI: a flow whose state gains a message with each save. Both sides sync each save to disk."""

# ruff: noqa: E402
import os
import tempfile
from pathlib import Path

from support.offline_crewai import local_settings

# CrewAI reads these as it is imported.
_HOME = tempfile.TemporaryDirectory()
os.environ.update(local_settings(_HOME.name))

from crewai.flow.async_feedback.types import PendingFeedbackContext
from crewai.flow.persistence import FlowPersistence, SQLiteFlowPersistence

from benchmarks.measuring import Figures, chat, expect, folder_bytes, local_uri, typical
from statekeep_adapters.crewai import StatekeepFlowPersistence

_FLOWS = 10


def _use(store: FlowPersistence, steps: int) -> Figures:
    said, ids = chat(steps), [f"flow-{n}" for n in range(_FLOWS)]
    states = [{"id": id, "messages": said[: n + 1]} for id in ids for n in range(steps)]
    last = states[steps - 1 :: steps]
    store.save_state("first", "start", {"id": "first"})
    save, _ = typical(lambda state: store.save_state(str(state["id"]), "step", state), states)
    load, found = typical(store.load_state, ids * 10)
    expect(found, last * 10)

    def pause_and_resume(number: int) -> object:
        id = ids[number]
        context = PendingFeedbackContext(id, "Review", "review", "Draft", "Is it good?")
        store.save_pending_feedback(id, context, last[number])
        pending = store.load_pending_feedback(id)
        store.clear_pending_feedback(id)
        return pending and pending[0]

    pause, found = typical(pause_and_resume, range(_FLOWS))
    expect(found, last)
    return {"save": save, "load": load, "pause": pause}


def measure(folder: Path, store: str, steps: int) -> Figures:
    if store == "SQLiteFlowPersistence":
        figures = _use(SQLiteFlowPersistence(str(folder / "peer.db")), steps)
    else:
        with StatekeepFlowPersistence(local_uri(store, folder)) as ours:
            figures = _use(ours, steps)
    return figures | {"bytes": folder_bytes(folder)}
