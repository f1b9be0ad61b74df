"""A2A: a checkpoint holds a task, with its history, its artifacts and its status."""

from collections.abc import Sequence
from typing import Any

from statekeep import DataPart, FilePart, SavedState, TextPart, TranscriptMessage
from statekeep.reading import Reader, RunStatus, Stored
from statekeep_readers._data import as_dict, as_list, has_fields

_ROLES = {"ROLE_USER": "user", "ROLE_AGENT": "assistant"}
_WAITS_FOR = {"INPUT_REQUIRED": "input", "AUTH_REQUIRED": "authentication"}


class TaskReader(Reader):
    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        return has_fields(latest.state, "a2a_task", "number", "first")

    def messages(self, *, whole_thread: bool) -> Sequence[Stored] | None:
        task = as_dict(self.latest and self.values(self.latest))
        history = as_list(task.get("history"))
        found = [Stored(message) for message in history]
        for artifact in map(as_dict, as_list(task.get("artifacts"))):
            whole = {**artifact, "parts": _joined(as_list(artifact.get("parts")))}
            found.append(Stored(whole, artifact.get("artifact_id"), name=artifact.get("name")))
        # A status's message joins the history only when the next status replaces it.
        if (last := as_dict(task.get("status")).get("message")) and last not in history:
            found.append(Stored(last))
        return self.with_conversation(found) if whole_thread else found

    def values(self, saved: SavedState) -> Any:
        return as_dict(saved.state).get("a2a_task", saved.state)

    def status(self) -> RunStatus | None:
        status = as_dict(as_dict(self.latest and self.values(self.latest)).get("status"))
        parts = map(as_dict, as_list(as_dict(status.get("message")).get("parts")))
        said = "\n".join(str(part["text"]) for part in parts if "text" in part) or None
        match state := str(status.get("state")).removeprefix("TASK_STATE_"):
            case "INPUT_REQUIRED" | "AUTH_REQUIRED":
                reason = f"It waits for {_WAITS_FOR[state]}."
                return RunStatus(state="waiting", reason=reason, detail=said)
            case "FAILED":
                return RunStatus(state="failed", reason=said)
            case "REJECTED":
                return RunStatus(state="failed", reason=said or "The agent rejected the task.")
            case "CANCELED":
                return RunStatus(state="cancelled")
            case "COMPLETED":
                return RunStatus(state="finished")
        return None


def read_message(value: dict[Any, Any]) -> TranscriptMessage | None:
    """Read a message or an artifact, with protobuf's names for its fields."""
    role = _ROLES.get(given) if type(given := value.get("role")) is str else None
    if not (role or (given is None and has_fields(value, "artifact_id", "parts"))):
        return None
    parts = [_part(as_dict(part)) for part in as_list(value.get("parts"))]
    extra = {key: value[key] for key in ("description", "reference_task_ids") if key in value}
    return TranscriptMessage.model_construct(role=role or "assistant", parts=parts, extra=extra)


def _part(part: dict[Any, Any]) -> TextPart | FilePart | DataPart:
    if type(text := part.get("text")) is str:
        return TextPart.model_construct(text=text)
    if type(part.get("raw")) is bytes or type(part.get("url")) is str:
        return FilePart.model_construct(
            mime_type=part.get("media_type", "application/octet-stream"),
            data=part.get("raw"),
            url=part.get("url"),
            name=part.get("filename"),
        )
    return DataPart.model_construct(value=part.get("data", part))


def _joined(parts: list[Any]) -> list[Any]:
    """Return the parts with each stretch of text as one, since a streamed text comes in pieces."""
    joined: list[Any] = []
    for part in parts:
        if joined and all(type(as_dict(each).get("text")) is str for each in (joined[-1], part)):
            joined[-1] = {**joined[-1], "text": joined[-1]["text"] + part["text"]}
        else:
            joined.append(part)
    return joined
