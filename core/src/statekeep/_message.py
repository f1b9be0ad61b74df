"""A ready message model, for programs that have none of their own."""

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
