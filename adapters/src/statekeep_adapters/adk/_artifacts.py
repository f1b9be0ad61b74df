"""ADK's artifact service interface."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from google.adk.artifacts import BaseArtifactService
from google.genai.types import Part

from statekeep import ConflictError
from statekeep.adapter import is_lost_race
from statekeep.plugin import Host
from statekeep_adapters._ids import as_name
from statekeep_adapters._recent import Recent
from statekeep_adapters._setup import Where, needs_extra
from statekeep_adapters._values import ModelKeepOwner
from statekeep_adapters.adk._artifact_address import Address
from statekeep_adapters.adk._artifact_scope import ABSENT, Scope, Version
from statekeep_adapters.adk._framework import ArtifactVersion, InputValidationError, get_time
from statekeep_adapters.adk._loaded import LoadedSession

T = TypeVar("T")

_MOST_REFERENCES = 5


class StatekeepArtifactService(ModelKeepOwner, BaseArtifactService):
    """For `Runner(artifact_service=...)`. It needs the extra `files`.

    Each version is a file of its session, or of its user if its name starts with "user:".
    """

    def __init__(self, where: Where = None) -> None:
        with needs_extra("files"):
            from statekeep_files import Files  # noqa: PLC0415 (sessions work without it)
        super().__init__(where)
        self._new_files = Files
        self._files = Recent[Files]()

    async def save_artifact(
        self,
        *,
        app_name: str,
        user_id: str,
        filename: str,
        artifact: Part | dict[str, Any],
        session_id: str | None = None,
        custom_metadata: dict[str, Any] | None = None,
    ) -> int:
        at = Address.of(app_name, user_id, session_id, filename)
        part = Part.model_validate(artifact)
        if part.inline_data is None and part.text is None and part.file_data is None:
            raise InputValidationError("An artifact needs inline_data, text or file_data.")
        at.referred_to(part, session_id)
        return await self._on(at, self._save, part, get_time(), custom_metadata)

    async def load_artifact(
        self,
        *,
        app_name: str,
        user_id: str,
        filename: str,
        session_id: str | None = None,
        version: int | None = None,
    ) -> Part | None:
        at = Address.of(app_name, user_id, session_id, filename)
        for _ in range(_MOST_REFERENCES + 1):
            part = await self._on(at, self._load, version)
            if not (part and (target := at.referred_to(part, session_id))):
                return part
            at, version = target
            session_id = at.session_id
        raise InputValidationError(f"The artifact {filename!r} leads through too many references.")

    async def list_artifact_keys(
        self, *, app_name: str, user_id: str, session_id: str | None = None
    ) -> list[str]:
        scopes = {Address.of(app_name, user_id, each, "") for each in (None, session_id)}
        found = [await self._on(at, lambda at: self._scope(at).names()) for at in scopes]
        return sorted(name for names in found for name in names)

    async def delete_artifact(
        self, *, app_name: str, user_id: str, filename: str, session_id: str | None = None
    ) -> None:
        at = Address.of(app_name, user_id, session_id, filename)
        await self._on(at, lambda at: self._scope(at).delete(at.name))

    async def list_versions(
        self, *, app_name: str, user_id: str, filename: str, session_id: str | None = None
    ) -> list[int]:
        at = Address.of(app_name, user_id, session_id, filename)
        return list(range(await self._on(at, lambda at: self._scope(at).count(at.name))))

    async def list_artifact_versions(
        self, *, app_name: str, user_id: str, filename: str, session_id: str | None = None
    ) -> list[Any]:
        at = Address.of(app_name, user_id, session_id, filename)
        versions = await self._on(at, lambda at: self._scope(at).versions(at.name))
        return [_described(at, *each) for each in enumerate(versions)]

    async def get_artifact_version(
        self,
        *,
        app_name: str,
        user_id: str,
        filename: str,
        session_id: str | None = None,
        version: int | None = None,
    ) -> Any:
        at = Address.of(app_name, user_id, session_id, filename)
        found = await self._on(at, lambda at: self._scope(at).version(at.name, version))
        return found and _described(at, *found)

    async def copy_from(
        self,
        source: BaseArtifactService,
        *,
        app_name: str,
        user_id: str,
        session_ids: Iterable[str] = (),
    ) -> int:
        """Copy a user's own artifacts and those of some sessions. Return how many versions.

        Calling it again adds only what is new. Artifacts that have other versions here are left
        alone, and raise `ConflictError` once the rest are copied.
        """
        sessions = [session_ids] if isinstance(session_ids, str) else session_ids
        user: dict[str, Any] = {"app_name": app_name, "user_id": user_id}
        keys = partial(source.list_artifact_keys, **user)
        found = [
            Address.of(app_name, user_id, session_id, name)
            for session_id in (None, *sessions)
            for name in await keys(session_id=session_id)
        ]
        copied, diverged = 0, []
        for at in dict.fromkeys(found):
            try:
                copied += await self._copy(source, at)
            except ConflictError as error:
                if not is_lost_race(error):
                    raise
                diverged.append(repr(at.name))
        if diverged:
            raise ConflictError(
                f"Artifacts that differ here were left alone ({len(diverged)} in all): "
                f"{', '.join(diverged[:5])}. The others are copied."
            )
        return copied

    async def close(self) -> None:  # type: ignore[override]
        """A coroutine, as on the session service."""
        await self.aclose()

    async def _copy(self, source: BaseArtifactService, at: Address) -> int:
        names: dict[str, Any] = {
            "app_name": at.app_name,
            "user_id": at.user_id,
            "session_id": at.session_id,
            "filename": at.name,
        }
        numbers = await source.list_versions(**names)
        there, here = max(numbers, default=-1) + 1, len(await self.list_versions(**names))
        for number in range(min(here, there)):
            ours, theirs = [await s.load_artifact(**names, version=number) for s in (self, source)]
            if ours != theirs:
                raise ConflictError(at.name)
        for number in range(here, there):
            # Events name versions by number, so one that is absent must keep its place.
            part = await source.load_artifact(**names, version=number) or ABSENT
            describe = getattr(source, "get_artifact_version", None)
            about = describe and await describe(**names, version=number)
            rest = (about.create_time, about.custom_metadata) if about else (get_time(), None)
            await self._on(at, self._save, part, *rest, number)
        return max(0, there - here)

    async def _on(self, at: Address, call: Callable[..., T], *args: Any) -> T:
        return await self._queued(at, call, at, *args)

    def _scope(self, at: Address) -> Scope:
        # Making a user's handles would be a seventh of a load.
        if not (files := self._files.get(key := (self.keep, at.app_name, at.user_id))):
            user = self._data.namespace(as_name(at.app_name)).namespace(as_name(at.user_id))
            self._files.note(key, files := self._new_files(user))
        return Scope(files, at.user_id, at.session_id)

    def _save(self, at: Address, *version: Any) -> int:
        scope = self._scope(at)
        loaded = LoadedSession.current(at.app_name, at.user_id, at.session_id)

        def save() -> int:
            scope.begin_writing(loaded.check if loaded else lambda: None)
            return scope.save(at.name, *version)

        return Host(scope.keep).as_run(save)

    def _load(self, at: Address, number: int | None) -> Part | None:
        found = (scope := self._scope(at)).version(at.name, number)
        return scope.part(found[1]) if found else None


def _described(at: Address, number: int, version: Version) -> Any:
    return ArtifactVersion(
        version=number,
        canonical_uri=at.uri(number),
        custom_metadata=version.custom_metadata,
        create_time=version.create_time,
        mime_type=version.mime_type,
    )
