"""A2A tasks, callers, and a real request handler around an agent that a test steers."""

import asyncio

from a2a.auth.user import User
from a2a.server.agent_execution import AgentExecutor
from a2a.server.cluster import TaskVersion
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import TaskUpdater
from a2a.types import (
    AgentCapabilities,
    AgentCard,
    Message,
    Part,
    SendMessageConfiguration,
    SendMessageRequest,
    Task,
    TaskStatus,
)

from statekeep_adapters.a2a import StatekeepEventStream, StatekeepTaskStore


class Named(User):
    def __init__(self, name):
        self._name = name

    @property
    def is_authenticated(self):
        return True

    @property
    def user_name(self):
        return self._name


def caller(name="ann"):
    return ServerCallContext(user=Named(name))


def message(text, role="ROLE_USER", **fields):
    return Message(message_id=f"m-{text[:20]}", role=role, parts=[Part(text=text)], **fields)


def task(task_id="t", state="WORKING", seconds=None, context_id="chat", **fields):
    status = TaskStatus(state=f"TASK_STATE_{state}")
    if seconds is not None:
        status.timestamp.FromSeconds(seconds)
    return Task(id=task_id, context_id=context_id, status=status, **fields)


async def save(store, new, version=TaskVersion.MISSING, event=None, owner="ann"):
    return await store.save(
        new, event=event, prev=None, prev_version=version, context=caller(owner)
    )


class Steered(AgentExecutor):
    """It awaits each function that is put in `steps`, with its `TaskUpdater`, until a None."""

    def __init__(self):
        self.steps = asyncio.Queue()
        self.has_begun, self.has_ended = asyncio.Event(), asyncio.Event()
        self.makes_task = True

    async def execute(self, context, event_queue):
        ids = context.task_id, context.context_id
        if self.makes_task and not context.current_task:
            first = task(ids[0], "SUBMITTED", context_id=ids[1], history=[context.message])
            await event_queue.enqueue_event(first)
        self.has_begun.set()
        try:
            while step := await self.steps.get():
                await step(TaskUpdater(event_queue, *ids))
        finally:
            self.has_ended.set()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    def write(self, text):
        self.steps.put_nowait(lambda updater: updater.add_artifact([Part(text=text)]))


def handler_on(keep):
    card = AgentCard(name="helper", capabilities=AgentCapabilities(streaming=True))
    return DefaultRequestHandler(
        Steered(), StatekeepTaskStore(keep), card, event_stream=StatekeepEventStream(keep)
    )


def request(text, *, wait=False, **fields):
    configuration = SendMessageConfiguration(return_immediately=not wait)
    return SendMessageRequest(message=message(text, **fields), configuration=configuration)
