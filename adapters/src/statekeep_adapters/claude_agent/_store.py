"""The SDK's interface: a project is a namespace, and a session is one of its threads."""

import os
import weakref
from functools import partial
from pathlib import Path

from claude_agent_sdk import (
    SessionKey,
    SessionListSubkeysKey,
    SessionStore,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
)

from statekeep import ConfigError, Keep
from statekeep.adapter import ErasureGuard, begin_run
from statekeep_adapters._callers import callers
from statekeep_adapters._ids import as_name
from statekeep_adapters._setup import KeepOwner, Where
from statekeep_adapters.claude_agent import _copying
from statekeep_adapters.claude_agent._listing import Listing, summaries
from statekeep_adapters.claude_agent._session import Session

# Each run has one of this module's objects, which makes all of the run's appends.
_MIRROR = "claude_agent_sdk._internal.transcript_mirror_batcher"
_LISTER = "claude_agent_sdk._internal.sessions"


class StatekeepSessionStore(KeepOwner, SessionStore):
    """The transcripts of sessions and their subagents. `where` is a `Keep` or a URI."""

    def __init__(self, where: Where = None, *, store_excluded: bool | None = None) -> None:
        super().__init__(where, store_excluded=store_excluded)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """Store all of `entries` or none. One with a known `uuid` replaces the earlier one."""
        session, thread = self._session(key)
        append = partial(session.append, key.get("subpath"), entries)
        mirror = next((frame.f_locals.get("self") for frame in callers(_MIRROR)), None)
        if mirror is None:
            await self._queued(thread, self._runs.guard(thread).call, append)
            return
        guard = self._guard_of(mirror, thread)
        # A new run, or a new session would count as part of whichever its task last loaded.
        await self._queued(thread, lambda: begin_run(session.keep).call(guard.call, append))

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        """Return a transcript, or None if it has no entries."""
        session, thread = self._session(key)
        read = partial(session.load, key.get("subpath"))
        if key.get("subpath"):
            return await self._queued(thread, read) or None
        entries, guard = await self._queued(thread, self._runs.load, thread, read)
        self._runs.enter(thread, guard)
        return entries or None

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        """Return a project's sessions, and load none of them."""
        # The SDK's listing asks this only to check the summaries that it has just been given.
        found = next((frame.f_locals.get("summaries") for frame in callers(_LISTER)), None)
        if not (isinstance(found, Listing) and found.source == (id(self), project_key)):
            found = await self._queued(project_key, summaries, self._project(project_key))
        return [{"session_id": each["session_id"], "mtime": each["mtime"]} for each in found]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        """As `list_sessions`, with what the SDK shows of each."""
        found = Listing(await self._queued(project_key, summaries, self._project(project_key)))
        found.source = id(self), project_key
        return found

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        session, thread = self._session(key)
        return await self._queued(thread, session.subpaths)

    async def delete(self, key: SessionKey) -> None:
        """Remove a subpath, or a session with all that its thread holds."""
        session, thread = self._session(key)
        if subpath := key.get("subpath"):
            guard = self._runs.guard(thread)
            await self._queued(thread, guard.call, session.delete_subpath, subpath)
        else:
            await self._queued(thread, session.keep.checkpointer.delete_thread, session.name)
            self._runs.forget(thread)

    async def copy_from(
        self, source: SessionStore | str | os.PathLike[str], *project_keys: str
    ) -> int:
        """Copy these projects from another store or a config folder, and count the entries added.

        From a folder, the default is every project. Calling it again adds only what is new.
        """
        if isinstance(source, str | os.PathLike):
            transcripts = _copying.in_folder(Path(source).expanduser(), project_keys)
        elif project_keys:
            transcripts = _copying.in_store(source, project_keys)
        else:
            raise ConfigError("A session store cannot list its projects, so name those to copy.")
        count = 0
        async for key, entries in transcripts:
            session, thread = self._session(key)
            copy = partial(_copying.copy_in, session, key.get("subpath"), entries)
            count += (await self._queued(thread, self._runs.start, thread, copy))[0]
            self._runs.forget(thread)
        return count

    def _project(self, project_key: str) -> Keep:
        return self._data.namespace(as_name(project_key))

    def _session(self, key: SessionListSubkeysKey) -> tuple[Session, tuple[str, str]]:
        session = Session(self._project(key["project_key"]), key["session_id"])
        return session, (key["project_key"], session.name)

    def _guard_of(self, mirror: object, thread: tuple[str, str]) -> ErasureGuard:
        """A new session is never loaded, so only its mirror tells which run an append is from."""
        runs = self._runs
        if (guard := runs.marked(thread, [id(mirror)])) is None:
            runs.mark(thread, id(mirror), guard := runs.guard(thread))
            weakref.finalize(mirror, runs.mark, thread, id(mirror), None)
        return guard
