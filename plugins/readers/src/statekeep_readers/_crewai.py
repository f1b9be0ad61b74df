"""CrewAI: a flow's states are the main track, and its pauses for feedback are another."""

from statekeep import SavedState
from statekeep.reading import Fork, Reader, RunStatus
from statekeep_readers._cutting import alone
from statekeep_readers._data import as_dict
from statekeep_readers._records import Question, waiting_on

_FEEDBACK = "feedback"
_ASKED = ("message", "method_output", "emit", "metadata")


class CrewAiReader(Reader):
    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        return latest.checkpoint.metadata.get("framework") == "crewai"

    def fork(self, new_thread_id: str, through: str | None, owner: str | None) -> Fork:
        entries, found, _ = super().fork(new_thread_id, through, owner)
        states = []
        for saved in found:
            if saved.checkpoint.track != _FEEDBACK:
                states.append(alone(saved, saved.state, {"framework": "crewai"}))
            # A pause holds a method's output, which may be later than any message.
            elif through is None and (context := as_dict(saved.state).get("context")):
                context.update(flow_id=new_thread_id, execution_uuid=None, trace_context=None)
                states.append(saved)
        return Fork(entries, states)

    def status(self) -> RunStatus | None:
        pause = self.checkpointer.load_state(self.conversation.thread_id, track=_FEEDBACK, raw=True)
        if not (context := as_dict(as_dict(pause).get("context"))):
            return None
        detail = {name: context[name] for name in _ASKED if context.get(name)}
        question = Question(str(context.get("method_name")), detail)
        return waiting_on([question], "It waits for a person's feedback.")
