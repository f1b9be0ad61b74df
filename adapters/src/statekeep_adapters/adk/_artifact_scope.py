"""The artifacts of one session, or of one user, in storage.

Each version's bytes are a file. One row lists an artifact's versions, and a conditional write of
that row gives a save its number. All of this is sync, so that cancelling a task cannot stop it
between two writes.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from google.genai.types import Blob, Part

from statekeep import ConfigError, ConflictError, Keep, LimitError, NotFoundError
from statekeep.adapter import Retry
from statekeep.plugin import Host, Owner, Rows
from statekeep_adapters._catalog import as_owner
from statekeep_adapters._reading import or_plain
from statekeep_adapters._runs import losing_a_race
from statekeep_adapters.adk._artifact_address import is_reference
from statekeep_adapters.adk._shared import storable

if TYPE_CHECKING:
    from statekeep_files import Files

# What a rewind saves for an artifact that did not exist yet.
ABSENT = Part(inline_data=Blob(mime_type="application/octet-stream", data=b""))
_LONGEST_FILE_NAME = 1024


class Version(NamedTuple):
    #: None for a part that has no bytes of its own, such as a reference.
    file_id: str | None
    #: The part's fields, less what is in the file.
    part: dict[str, Any]
    mime_type: str | None
    create_time: float
    custom_metadata: dict[str, Any]


class Scope:
    """`files` are the user's. Without a `session_id`, so are the artifacts."""

    def __init__(self, files: "Files", user_id: str, session_id: str | None) -> None:
        self.keep: Keep = files.keep
        self._files, self._host = files, Host(files.keep)
        self._user_id, self._session_id = user_id, session_id
        self._rows = Rows(self.keep, "artifacts", session_id)
        self._thread: Owner | str | None = session_id

    def begin_writing(self, check_run: Callable[[], None]) -> None:
        """Tie later writes to the session's thread as it is now, and make that if there is none."""
        if (session_id := self._session_id) is None:
            return
        try:
            thread = self._host.owner(session_id)
        except NotFoundError:
            check_run()
            self.keep.checkpointer.update_thread(session_id, owner=as_owner(self._user_id))
            thread = self._host.owner(session_id)
        check_run()
        self._rows.pinned(thread)
        self._thread = thread

    def save(
        self, name: str, part: Part, time: float, metadata: Any, number: int | None = None
    ) -> int:
        """Add a version, and return its number. If that is not `number`, raise `ConflictError`."""
        fields, data, mime_type = _taken_apart(part)
        # Before the upload, so that metadata which cannot be stored leaves no file.
        about = {
            "part": fields,
            "mime_type": mime_type,
            "create_time": time,
            "custom_metadata": metadata or {},
        }
        encoded = self._host.encode(storable(about, "artifact"), "artifact")
        late = None
        while True:
            file_id = None if data is None else self._put(data, name, mime_type)
            try:
                number = self._record(name, [file_id, encoded], number, late)
            except ConflictError:
                # After any other error the row may be stored, so a sweep decides.
                if file_id:
                    self._files.delete(file_id)
                    self._files.confirm(file_id, self._session_id)
                raise
            if late:
                self._files.delete(late)
            if not file_id or self._files.confirm(file_id, self._session_id):
                return number
            late = file_id

    def names(self) -> list[str]:
        return [row.value["name"] for row in self._rows.get_many(self._rows.names()).values()]

    def count(self, name: str) -> int:
        return len(self._stored(name))

    def versions(self, name: str) -> list[Version]:
        return [self._decoded(name, *each) for each in self._stored(name)]

    def version(self, name: str, number: int | None) -> tuple[int, Version] | None:
        """Return the version with this number, or without a number the latest."""
        stored = self._stored(name)
        number = len(stored) - 1 if number is None else number
        return (number, self._decoded(name, *stored[number])) if 0 <= number < len(stored) else None

    def part(self, version: Version) -> Part | None:
        """Return what was saved, or None if a rewind or a deletion has taken it."""
        fields = version.part
        if version.file_id:
            try:
                with self._files.open(version.file_id) as stream:
                    data = stream.read()
            except NotFoundError:
                return None
            if "inline_data" in fields:
                fields = fields | {"inline_data": fields["inline_data"] | {"data": data}}
            else:
                fields = fields | {"text": data.decode("utf-8", "surrogatepass")}
        part = Part.model_validate(fields)
        return None if not version.file_id and part == ABSENT else part

    def delete(self, name: str) -> None:
        """Remove the files before their row, so that a second call finds what a crash has left."""
        for _ in Retry():
            if not (row := self._rows.get(_row_name(name))):
                return
            for file_id, _ in row.value["versions"]:
                if file_id:
                    self._files.delete(file_id)
            with losing_a_race():
                self._rows.delete(_row_name(name), row.version)
                return

    def _record(self, name: str, version: list[Any], number: int | None, late: str | None) -> int:
        """Add a version, or put it in place of the one whose file was confirmed too `late`."""
        for _ in Retry():
            row = self._rows.get(_row_name(name))
            versions = row.value["versions"] if row else []
            ids = [file_id for file_id, _ in versions]
            at = ids.index(late) if late and late in ids else len(ids)
            if number not in (None, at):
                raise ConflictError(f"The artifact {name!r} was saved meanwhile.")
            value = {"name": name, "versions": [*versions[:at], version, *versions[at + 1 :]]}
            with losing_a_race():
                self._rows.put(_row_name(name), value, if_version=row and row.version)
                break
        return at

    def _put(self, data: bytes, name: str, mime_type: str | None) -> str:
        put = partial(
            self._files.put,
            name=name[:_LONGEST_FILE_NAME] or "artifact",
            thread_id=self._thread,
            recorded_in=self._rows.store_key(_row_name(name)),
        )
        # ADK takes any text as a type. The version has it as it was given.
        with suppress(ConfigError, LimitError):
            return put(data, mime_type=mime_type).id
        return put(data).id

    def _stored(self, name: str) -> list[tuple[str | None, bytes]]:
        row = self._rows.get(_row_name(name))
        return row.value["versions"] if row else []

    def _decoded(self, name: str, file_id: str | None, encoded: bytes) -> Version:
        def read(as_type: Any = None) -> Any:
            return self._host.decode(encoded, f"The artifact {name!r}", as_type)

        return Version(file_id, **or_plain(read, Any))


def _row_name(name: str) -> str:
    """A digest, since a row's name has a limit and is not encrypted."""
    return hashlib.blake2b(name.encode("utf-8", "surrogatepass"), digest_size=16).hexdigest()


def _taken_apart(part: Part) -> tuple[dict[str, Any], bytes | None, str | None]:
    """Return the fields that stay in the version, the bytes for its file, and their type."""
    fields = part.model_dump(exclude_none=True)
    if blob := part.inline_data:
        data = None if part == ABSENT else fields["inline_data"].pop("data", None)
        return fields, data, blob.mime_type
    if part.text is not None:
        return fields, fields.pop("text").encode("utf-8", "surrogatepass"), "text/plain"
    return (
        fields,
        None,
        part.file_data.mime_type if part.file_data and not is_reference(part) else None,
    )
