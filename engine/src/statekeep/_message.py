"""A ready message model, which is also what any framework's messages are read as."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class _Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid", defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"
    )

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Stored values name their class, so these go by the name that will not move.
        if cls.__module__ == __name__:
            cls.__module__ = "statekeep"


class TextPart(_Model):
    """A piece of text in a message."""

    type: Literal["text"] = "text"
    text: str


class FilePart(_Model):
    """An image or another file, given by its bytes or by a URL."""

    type: Literal["file"] = "file"
    mime_type: str = "application/octet-stream"
    data: bytes | None = None
    url: str | None = None
    name: str | None = None


class ToolCallPart(_Model):
    """A model's request to run a tool."""

    type: Literal["tool_call"] = "tool_call"
    id: str
    name: str
    arguments: dict[str, Any] | str = Field(default_factory=dict)


class ToolResultPart(_Model):
    """What the call with the id `call_id` gave."""

    type: Literal["tool_result"] = "tool_result"
    call_id: str
    result: Any = None
    is_error: bool = False


class Message(_Model):
    """A role, and the parts that were said in it."""

    role: Literal["user", "assistant", "developer", "system", "tool"]
    parts: list[
        Annotated[TextPart | FilePart | ToolCallPart | ToolResultPart, Field(discriminator="type")]
    ]

    @property
    def text(self) -> str:
        """The text parts, joined."""
        return "".join(part.text for part in self.parts if isinstance(part, TextPart))


class ReasoningPart(_Model):
    """What a model thought. The text is empty if the provider did not disclose it."""

    type: Literal["reasoning"] = "reasoning"
    text: str


class ErrorPart(_Model):
    """A refusal, a failure, or a request to try again."""

    type: Literal["error"] = "error"
    kind: Literal["refusal", "error", "retry"] = "error"
    text: str


class DataPart(_Model):
    """Anything that is not understood, as it is stored."""

    type: Literal["data"] = "data"
    value: Any = None


Part = TextPart | FilePart | ToolCallPart | ToolResultPart | ReasoningPart | ErrorPart | DataPart


class TranscriptMessage(Message):
    """A stored message of any format. It equals a plain `Message` with its role and parts.

    One stored message that speaks in several roles, such as tool results followed by the user's
    words, is read as one of these for each.
    """

    #: Besides the usual five, any role that is stored, or "message" for a value that has none.
    role: str  # type: ignore[assignment]
    parts: list[Annotated[Part, Field(discriminator="type")]]  # type: ignore[assignment]
    #: It stays the same as the thread grows, or drops older messages.
    id: str = ""
    #: The stored message's place in the thread, from 1.
    number: int = 0
    #: Who said it, such as an agent or a tool.
    name: str | None = None
    created_at: datetime | None = None
    #: Set if it comes from another track than the thread's main one, such as a subgraph's.
    track: str | None = None
    #: The stored fields that no part holds, less ids, signatures, usage and the like.
    extra: dict[str, Any] = Field(default_factory=dict)

    def __eq__(self, other: object) -> bool:
        if type(other) is Message:
            return (self.role, self.parts) == (other.role, other.parts)
        return super().__eq__(other)
