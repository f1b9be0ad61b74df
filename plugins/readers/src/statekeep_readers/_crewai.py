"""CrewAI: a flow's states are the main track, and its pauses for feedback are another."""

from statekeep import SavedState
from statekeep.reading import Reader, RunStatus
from statekeep_readers._data import as_dict
from statekeep_readers._records import Question, waiting_on

_ASKED = ("message", "method_output", "emit", "metadata")


class CrewAiReader(Reader):
    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        return latest.checkpoint.metadata.get("framework") == "crewai"

    def status(self) -> RunStatus | None:
        pause = self.checkpointer.load_state(
            self.conversation.thread_id, track="feedback", raw=True
        )
        if not (context := as_dict(as_dict(pause).get("context"))):
            return None
        detail = {name: context[name] for name in _ASKED if context.get(name)}
        question = Question(str(context.get("method_name")), detail)
        return waiting_on([question], "It waits for a person's feedback.")
