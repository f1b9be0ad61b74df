"""Making another branch the live one, by saving a copy of its last checkpoint.

The copy has the same parent, as those that LangGraph makes do. As a child of the original it would
replay that one's pending writes into a `DeltaChannel`.
"""

from datetime import UTC, datetime

from langgraph.checkpoint.base.id import uuid6

from statekeep import Keep
from statekeep.adapter import Retry, reporting
from statekeep_adapters._runs import losing_a_race
from statekeep_adapters.langgraph import _transcripts
from statekeep_adapters.langgraph._layout import Draft, Place
from statekeep_adapters.langgraph._status import has_nodes_due


def switch_branch(keep: Keep, place: Place, message_id: str) -> str:
    """Return the id of the checkpoint that is then the latest."""
    threads, retry = keep.checkpointer, Retry()
    while True:
        view = keep.view(place.thread_id, place.track)
        end, latest = view.branch_end(message_id), view.latest()
        if latest and latest.id == end.id:
            return end.id
        if latest and (saved := place.at(end.id).load(threads)):
            new_id, now = str(uuid6()), datetime.now(UTC).isoformat()
            state = {**saved.state, "id": new_id, "ts": now}
            draft = Draft(place.at(end.parent_id), state, saved.checkpoint.metadata, latest.id)
            with losing_a_race(), reporting("waiting" if has_nodes_due(state) else "finished"):
                _transcripts.as_newest(threads, draft).save(threads)
                return new_id
        retry.after_conflict()
