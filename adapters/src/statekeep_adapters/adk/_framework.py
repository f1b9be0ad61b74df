"""ADK's names that came after 1.0, each with what its services used before."""

import time
import uuid
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from statekeep_adapters._setup import optional

AlreadyExistsError: type[Exception] = optional(
    "google.adk.errors.already_exists_error:AlreadyExistsError", ValueError
)
SessionNotFoundError: type[Exception] = optional(
    "google.adk.errors.session_not_found_error:SessionNotFoundError", ValueError
)
StaleSessionError: type[Exception] = optional("google.adk.errors:StaleSessionError", ValueError)
get_time: Callable[[], float] = optional("google.adk.platform.time:get_time", time.time)
new_uuid: Callable[[], str] = optional(
    "google.adk.platform.uuid:new_uuid", lambda: str(uuid.uuid4())
)
InputValidationError: type[Exception] = optional(
    "google.adk.errors.input_validation_error:InputValidationError", ValueError
)
ArtifactVersion: Callable[..., Any] = optional(
    "google.adk.artifacts.base_artifact_service:ArtifactVersion", SimpleNamespace
)
parse_artifact_uri: Callable[[str], Any] | None = optional(
    "google.adk.artifacts.artifact_util:parse_artifact_uri", None
)
validate_path_segment: Callable[[str, str], None] = optional(
    "google.adk.artifacts.artifact_util:validate_path_segment", lambda *_: None
)

# Events may hold this module's classes, which ADK imports only on first use.
optional("google.adk.auth.auth_tool", None)
