"""Where an artifact is, and ADK's `artifact://` references from one to another."""

from typing import NamedTuple

from google.genai.types import Part

from statekeep_adapters.adk._framework import (
    InputValidationError,
    parse_artifact_uri,
    validate_path_segment,
)

_OF_USER = "user:"


class Address(NamedTuple):
    app_name: str
    user_id: str
    #: None if all of the user's sessions see it.
    session_id: str | None
    name: str

    @classmethod
    def of(cls, app_name: str, user_id: str, session_id: str | None, name: str) -> "Address":
        validate_path_segment(app_name, "app_name")
        validate_path_segment(user_id, "user_id")
        if session_id is None or name.startswith(_OF_USER):
            return cls(app_name, user_id, None, _OF_USER + name.removeprefix(_OF_USER))
        validate_path_segment(session_id, "session_id")
        # The session service trims its ids too.
        return cls(app_name, user_id, session_id.strip(), name)

    def uri(self, version: int) -> str:
        session = f"/sessions/{self.session_id}" if self.session_id else ""
        user = f"artifact://apps/{self.app_name}/users/{self.user_id}"
        return f"{user}{session}/artifacts/{self.name}/versions/{version}"

    def referred_to(self, part: Part, session_id: str | None) -> tuple["Address", int] | None:
        """Return the artifact and version that a part refers to, for a caller in this session."""
        if not (parse_artifact_uri and is_reference(part) and part.file_data):
            return None
        if not (to := parse_artifact_uri(uri := str(part.file_data.file_uri))):
            raise InputValidationError(f"{uri!r} is not a valid reference to an artifact.")
        if (to.app_name, to.user_id) != self[:2] or to.session_id not in (None, session_id):
            raise InputValidationError("A reference must stay within its app, user and session.")
        return self.of(to.app_name, to.user_id, to.session_id, to.filename), to.version


def is_reference(part: Part) -> bool:
    return bool(part.file_data and (part.file_data.file_uri or "").startswith("artifact://"))
