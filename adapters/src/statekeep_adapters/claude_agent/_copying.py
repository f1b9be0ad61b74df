"""Moving sessions in, from another store or from the files of a config folder."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from claude_agent_sdk import SessionKey, SessionStore

from statekeep import ConfigError
from statekeep.adapter import comparable
from statekeep_adapters.claude_agent._session import Session, once_each, uuid_of

Transcripts = AsyncIterator[tuple[SessionKey, list[Any]]]


def copy_in(session: Session, subpath: str | None, entries: list[Any]) -> int:
    """Append the entries that the session lacks, and return how many those were."""
    here = Counter(uuid_of(entry) or comparable(entry) for entry in session.load(subpath))
    new = []
    for entry in once_each(entries):
        here[mark := uuid_of(entry) or comparable(entry)] -= 1
        if here[mark] < 0:
            new.append(entry)
    session.append(subpath, new)
    return len(new)


async def in_store(source: SessionStore, project_keys: Iterable[str]) -> Transcripts:
    """Yield the oldest session first, so that `continue_conversation` still finds the newest."""
    for project_key in project_keys:
        for found in sorted(await source.list_sessions(project_key), key=lambda s: s["mtime"]):
            key: Any = {"project_key": project_key, "session_id": found["session_id"]}
            yield key, await source.load(key) or []
            subpaths: list[str] = []
            with suppress(NotImplementedError):
                subpaths = await source.list_subkeys(key) if hasattr(source, "list_subkeys") else []
            for subpath in subpaths:
                sub = key | {"subpath": subpath}
                yield sub, await source.load(sub) or []


async def in_folder(folder: Path, project_keys: Iterable[str]) -> Transcripts:
    for key, path in await asyncio.to_thread(list, _files(folder / "projects", project_keys)):
        yield key, await asyncio.to_thread(_read, path)


def _files(projects: Path, project_keys: Iterable[str]) -> Iterator[tuple[SessionKey, Path]]:
    if not projects.is_dir():
        raise ConfigError(f"{projects.parent} is no config folder: it has no 'projects' in it.")
    wanted = set(project_keys)
    for main in sorted(projects.glob("*/*.jsonl"), key=lambda path: path.stat().st_mtime_ns):
        if not wanted or main.parent.name in wanted:
            key = SessionKey(project_key=main.parent.name, session_id=main.stem)
            yield key, main
            for path in sorted((folder := main.with_suffix("")).glob("subagents/**/*.jsonl")):
                yield {**key, "subpath": path.relative_to(folder).with_suffix("").as_posix()}, path


def _read(path: Path) -> list[Any]:
    *lines, unfinished = path.read_bytes().split(b"\n")
    entries = [
        _entry(line, f"Line {n} of {path}") for n, line in enumerate(lines, 1) if line.strip()
    ]
    with suppress(ConfigError):  # the session may be writing this line now
        entries.append(_entry(unfinished, ""))
    # A mirror gets a subagent's settings as an entry, and the folder has them in a file.
    if (sidecar := path.with_suffix(".meta.json")).is_file():
        entries.append(_entry(sidecar.read_bytes(), str(sidecar)) | {"type": "agent_metadata"})
    return entries


def _entry(data: bytes, where: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(entry := json.loads(data), dict):
            return entry
    raise ConfigError(f"{where} is not a JSON object. Mend or remove it, and copy again.")
