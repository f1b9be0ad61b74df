"""Agent Framework: a session is a state, and a workflow's checkpoint lists what is pending."""

from collections.abc import Sequence
from uuid import uuid4

from statekeep import SavedState
from statekeep.adapter import remembered
from statekeep.reading import Fork, Reader, RunStatus, Stored
from statekeep_readers._cutting import alone
from statekeep_readers._data import as_dict, has_fields
from statekeep_readers._paths import Path
from statekeep_readers._records import Question, waiting_on


class SessionReader(Reader):
    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        return has_fields(latest.state, "_session_id", "state")

    def fork(self, new_thread_id: str, through: str | None, owner: str | None) -> Fork:
        fork = super().fork(new_thread_id, through, owner)
        for session in (saved.state for saved in fork.states if self.recognizes(saved)):
            session["_session_id"] = new_thread_id
            # The history that a service keeps under this is the old thread's.
            session.update(dict.fromkeys(session.keys() & {"service_session_id"}))
        return fork


class WorkflowReader(Reader):
    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        return has_fields(latest.state, "workflow_name", "pending_request_info_events", "messages")

    def messages(self, *, whole_thread: bool) -> Sequence[Stored] | None:
        return None  # its `messages` are those between executors

    def fork(self, new_thread_id: str, through: str | None, owner: str | None) -> Fork:
        if through is not None:
            return Fork(self._source.path_to(through))
        # A checkpoint is asked for by its id alone, so the fork's needs one of its own.
        saved, new_id = self._source.load(""), str(uuid4())
        saved.state.update(
            workflow_name=new_thread_id, checkpoint_id=new_id, previous_checkpoint_id=None
        )
        state = alone(saved, saved.state, {"statekeep/keep_branch": True}, id=new_id)
        return Fork(self.conversation.entries(), [state])

    @remembered
    def _path(self) -> Path:
        return ()

    def status(self) -> RunStatus | None:
        state = as_dict(self.latest and self.latest.state)
        questions = []
        for event in map(as_dict, as_dict(state["pending_request_info_events"]).values()):
            fields = {str(name).lstrip("_"): value for name, value in event.items()}
            questions.append(Question(fields.get("source_executor_id"), fields.get("data")))
        if questions:
            return waiting_on(questions, "It waits for the answer to a request.")
        if senders := [name for name, sent in as_dict(state["messages"]).items() if sent]:
            reason = "The messages that it sent have not been handled."
            return RunStatus(state="stopped", node=", ".join(map(str, senders)), reason=reason)
        return RunStatus(state="finished")
