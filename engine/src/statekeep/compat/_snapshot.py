"""The agent state of the Rust crate agents-core."""

import json
from typing import Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_jsonable_python

from statekeep._errors import EncodingError


class _Model(BaseModel):
    # Keys from a later version of the crate are kept, not dropped.
    model_config = ConfigDict(extra="allow")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Stored values name their class, so these go by the name that will not move.
        if cls.__module__ == __name__:
            cls.__module__ = "statekeep.compat"


class Todo(_Model):
    """One item of the agent's plan."""

    content: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


class Interrupt(_Model):
    """A tool call that waits for a person's approval."""

    type: Literal["human_in_loop"] = "human_in_loop"
    tool_name: str
    tool_args: Any
    policy_note: str | None = Field(None, exclude_if=lambda note: note is None)
    created_at: AwareDatetime
    call_id: str


class AgentStateSnapshot(_Model):
    """A state for `save_state`, whose JSON is the crate's. Times keep microseconds."""

    todos: list[Todo] = Field(default_factory=list)
    files: dict[str, str] = Field(default_factory=dict)
    scratchpad: dict[str, Any] = Field(default_factory=dict)
    pending_interrupts: list[Interrupt] = Field(default_factory=list, exclude_if=lambda v: not v)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            # Not the error itself, which quotes the state.
            problems = "; ".join(
                f"{'.'.join(map(str, item['loc'])) or 'text'}: {item['msg']}"
                for item in error.errors()[:5]
            )
        raise EncodingError(f"This is not an agent state snapshot: {problems}.")

    def to_json(self) -> str:
        try:
            # pydantic's own JSON would have null for a NaN.
            data = to_jsonable_python(self.model_dump(), inf_nan_mode="constants")
            return json.dumps(data, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
        except ValueError as error:
            raise EncodingError(f"The snapshot holds what JSON cannot: {error}") from error
