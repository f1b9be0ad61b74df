"""The Claude Agent SDK: mirroring a turn, reading a long session, and listing a project's."""

import asyncio
import json
import os
import uuid
from pathlib import Path
from typing import Any

import claude_agent_sdk as sdk

from benchmarks.measuring import Figures, atypical, chat, expect, local_uri, typical
from statekeep_adapters.claude_agent import StatekeepSessionStore

_SESSIONS = 200


def _turns(session_id: str, count: int) -> list[list[Any]]:
    """Each has a question, a reply, and an entry with no uuid."""
    entries: list[Any] = []
    parent = None
    for message in chat(2 * count):
        about = {"uuid": str(uuid.uuid4()), "parentUuid": parent, "sessionId": session_id}
        entries.append({"type": message["role"], "message": message, **about})
        if message["role"] == "assistant":
            entries.append({"type": "last-prompt", "lastPrompt": "Go on", "sessionId": session_id})
        parent = about["uuid"]
    return [entries[at : at + 3] for at in range(0, len(entries), 3)]


def _checked(sessions: dict[str, list[list[Any]]], reads: list[Any], lists: list[Any]) -> None:
    turns = next(iter(sessions.values()))
    said = [entry["message"] for turn in turns for entry in turn[:2]]
    expect([[each.message for each in read] for read in reads], [said] * len(reads))
    expect([{each.session_id for each in found} for found in lists], [{*sessions}] * len(lists))


async def _use(
    store: Any, filler: Any, project: str, sessions: dict[str, list[list[Any]]]
) -> Figures:
    """`filler` stores the sessions that are not timed, in the same place."""
    (name, turns), *others = sessions.items()
    key = {"project_key": sdk.project_key_for_directory(project), "session_id": name}
    for other, (turn,) in others:
        await filler.append(key | {"session_id": other}, turn)
    append, _ = await atypical(lambda turn: store.append(key, turn), turns)
    read, reads = await atypical(
        lambda _: sdk.get_session_messages_from_store(store, name, project), range(5)
    )
    listing, lists = await atypical(
        lambda _: sdk.list_sessions_from_store(store, project), range(5)
    )
    _checked(sessions, reads, lists)
    return {"append": append, "read": read, "list": listing}


def _use_files(config: Path, project: str, sessions: dict[str, list[list[Any]]]) -> Figures:
    """The SDK's program writes these files, so there is no append to time."""
    os.environ["CLAUDE_CONFIG_DIR"] = str(config)
    (folder := config / "projects" / sdk.project_key_for_directory(project)).mkdir(parents=True)
    for name, turns in sessions.items():
        lines = (json.dumps(entry, separators=(",", ":")) for turn in turns for entry in turn)
        (folder / f"{name}.jsonl").write_text("\n".join(lines) + "\n")
    read, reads = typical(lambda name: sdk.get_session_messages(name, project), [*sessions][:1] * 5)
    listing, lists = typical(
        lambda _: sdk.list_sessions(project, include_worktrees=False), range(5)
    )
    _checked(sessions, reads, lists)
    return {"read": read, "list": listing}


def measure(folder: Path, store: str, turns: int) -> Figures:
    names = [str(uuid.uuid4()) for _ in range(_SESSIONS)]
    sessions = {name: _turns(name, 1 if at else turns) for at, name in enumerate(names)}
    if store == "config folder":
        return _use_files(folder / "config", str(folder), sessions)
    if store in ("InMemorySessionStore", "memory"):
        one = (
            StatekeepSessionStore("memory://") if store == "memory" else sdk.InMemorySessionStore()
        )
        return asyncio.run(_use(one, one, str(folder), sessions))
    uri = local_uri(store, folder)
    with StatekeepSessionStore(uri) as timed, StatekeepSessionStore(f"{uri}?sync=false") as filler:
        return asyncio.run(_use(timed, filler, str(folder), sessions))
