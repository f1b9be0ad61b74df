"""Strands: a new process restores an agent's messages from a distant S3."""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from botocore.httpsession import URLLib3Session
from strands import Agent
from strands.agent.conversation_manager import NullConversationManager
from strands.models import Model
from strands.session import S3SessionManager, SnapshotSessionManager
from strands.storage import S3Storage
from strands.types.session import SessionMessage

from benchmarks.measuring import Figures, chat, expect, in_new_process, timed
from statekeep_adapters.strands import StatekeepStorage
from support.s3 import minio_server

_DELAY = 0.02


class _Silent(Model):
    """Restoring never calls the model, and the default one would look for AWS."""

    def _unused(self, *_: Any, **__: Any) -> Any:
        return {}

    update_config = get_config = structured_output = stream = _unused


def _messages(length: int) -> list[Any]:
    return [{"role": m["role"], "content": [{"text": m["content"]}]} for m in chat(length)]


def _agent(store: str, bucket: str) -> tuple[Agent, Any]:
    manager: Any
    if store == "S3SessionManager":
        manager = S3SessionManager("thread", bucket)
    else:
        storage = StatekeepStorage(f"s3://{bucket}") if store == "s3" else S3Storage(bucket)
        manager = SnapshotSessionManager("thread", storage=storage)
    whole = NullConversationManager()
    return Agent(_Silent(), session_manager=manager, conversation_manager=whole), manager


def _fill(store: str, bucket: str, length: int) -> None:
    agent, manager = _agent(store, bucket)
    said = _messages(length)
    if store == "S3SessionManager":
        stored = (SessionMessage.from_message(message, n) for n, message in enumerate(said))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda m: manager.create_message("thread", agent.agent_id, m), stored))
        return
    for start in range(0, length, 100):
        agent.messages += said[start : start + 100]
        asyncio.run(manager.save_snapshot(agent, is_latest=True))


def _restore(store: str, bucket: str, length: int) -> Figures:
    requests = []
    send = URLLib3Session.send

    def delayed(self: URLLib3Session, request: Any) -> Any:
        requests.append(request.method)
        time.sleep(_DELAY)
        return send(self, request)

    URLLib3Session.send = delayed  # type: ignore[method-assign]
    seconds, (agent, _) = timed(lambda: _agent(store, bucket))
    expect([m["content"] for m in agent.messages], [m["content"] for m in _messages(length)])
    return {"restore": seconds, "requests": len(requests)}


def measure(folder: Path, store: str, length: int) -> Figures:
    with minio_server(folder) as server:
        os.environ["AWS_ENDPOINT_URL"] = server.endpoint
        bucket = server.new_bucket()
        in_new_process(_fill, store, bucket, length)
        return in_new_process(_restore, store, bucket, length)
