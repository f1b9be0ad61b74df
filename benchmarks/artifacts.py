"""Google ADK: saving and loading a session's artifacts.

ADK's `FileArtifactService` never syncs to disk, so its like is SQLite with `sync=false`.
"""

import asyncio
import random
from pathlib import Path
from typing import Any

from google.adk.artifacts import BaseArtifactService, FileArtifactService
from google.genai.types import Part

from benchmarks.measuring import Figures, atypical, expect, local_uri
from statekeep_adapters.adk import StatekeepArtifactService

_SESSION: dict[str, Any] = {"app_name": "shop", "user_id": "ann", "session_id": "chat"}
_NAMES, _VERSIONS = 20, 10


async def _use(service: BaseArtifactService, size: int) -> Figures:
    noise = random.Random(0).randbytes
    places = [(f"{n}.png", version) for version in range(_VERSIONS) for n in range(_NAMES)]
    parts = {at: Part.from_bytes(data=noise(size), mime_type="image/png") for at in places}
    await service.save_artifact(**_SESSION, filename="first", artifact=Part(text="Warm up."))
    save, numbers = await atypical(
        lambda at: service.save_artifact(**_SESSION, filename=at[0], artifact=parts[at]), places
    )
    expect(numbers, [version for _, version in places])
    load, found = await atypical(
        lambda at: service.load_artifact(**_SESSION, filename=at[0], version=at[1]), places
    )
    expect(found, list(parts.values()))
    listing, keys = await atypical(lambda _: service.list_artifact_keys(**_SESSION), range(50))
    expect(keys, [sorted({"first", *(name for name, _ in places)})] * 50)
    return {"save": save, "load": load, "list": listing}


def measure(folder: Path, store: str, size: int) -> Figures:
    if store == "FileArtifactService":
        return asyncio.run(_use(FileArtifactService(folder / "peer"), size))
    backend, mark, options = store.partition("?")
    uri = local_uri(backend, folder) + mark + options
    return asyncio.run(_use(StatekeepArtifactService(uri), size))
