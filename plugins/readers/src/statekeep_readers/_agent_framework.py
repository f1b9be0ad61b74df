"""Agent Framework's workflows: a checkpoint lists the messages and requests that are pending."""

from collections.abc import Sequence

from statekeep import SavedState
from statekeep.reading import Reader, RunStatus, Stored
from statekeep_readers._data import as_dict, has_fields
from statekeep_readers._records import Question, waiting_on


class WorkflowReader(Reader):
    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        return has_fields(latest.state, "workflow_name", "pending_request_info_events", "messages")

    def messages(self, *, whole_thread: bool) -> Sequence[Stored] | None:
        return None  # its `messages` are those between executors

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
