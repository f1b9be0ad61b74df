"""A2A: a checkpoint holds a task, with its history, its artifacts and its status."""

from collections.abc import Sequence
from typing import Any

from statekeep import DataPart, FilePart, SavedState, TextPart, TranscriptMessage
from statekeep.plugin import Host
from statekeep.reading import Fork, Reader, RunStatus, Stored
from statekeep_readers._cutting import alone
from statekeep_readers._data import as_dict, as_list, has_fields
from statekeep_readers._fork_source import no_message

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

    def fork(self, new_thread_id: str, through: str | None, owner: str | None) -> Fork:
        saved = self._source.load("") if through is None else self._cut(through)
        task, now = saved.state["a2a_task"], Host.now()
        status = task.setdefault("status", {})
        # An agent keeps its own memory by context, so the fork must not share the old one.
        task.update(id=new_thread_id, context_id=new_thread_id)
        for message in filter(None, [*as_list(task.get("history")), status.get("message")]):
            message.update(task_id=new_thread_id, context_id=new_thread_id)
        # Nobody works on the fork, and a task that has ended would take no message.
        status["state"] = "TASK_STATE_INPUT_REQUIRED"
        return Fork([], [alone(saved, {"a2a_task": task, "number": now, "first": now})])

    def _cut(self, through: str) -> SavedState:
        """The task as it was when it got that message, or the last piece of that artifact."""
        assert self.latest is not None
        artifact = _artifact(self.values(self.latest), through)
        for found, _ in self._walk(self._history()):
            task = as_dict(self.values(found))
            ids = [message.get("message_id") for message in _said(task)]
            if through in ids or (artifact and _artifact(task, through) == artifact):
                break
        else:
            raise no_message(self.conversation.thread_id, through)
        saved = self._source.load("", found.checkpoint.id)
        task = saved.state["a2a_task"]
        said, artifacts = _said(task), as_list(task.pop("artifacts", None))
        # The first stored save may stand for many, and nothing says in which order they came.
        is_exact = found.checkpoint.id != self._history()[0].id
        if through in ids:
            kept = said[: ids.index(through) + 1]
            artifacts = artifacts if is_exact and kept == said else []
        else:
            kept = said if is_exact else said[:1]
            artifacts = artifacts if is_exact else [_artifact(self.values(found), through)]
        as_dict(task.get("status")).pop("message", None)
        task.pop("history", None)
        task.update({k: v for k, v in {"history": kept, "artifacts": artifacts}.items() if v})
        return saved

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


def _said(task: dict[str, Any]) -> list[Any]:
    history, last = as_list(task.get("history")), as_dict(task.get("status")).get("message")
    return [*history, last] if last and last not in history else history


def _artifact(task: Any, artifact_id: str) -> Any:
    artifacts = as_list(as_dict(task).get("artifacts"))
    return next((each for each in artifacts if each.get("artifact_id") == artifact_id), None)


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
