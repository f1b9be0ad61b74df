"""A support chat that any number of workers can serve."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

from agent import SORRY, agent, keep
from fastapi import Body, Depends, FastAPI, Header, Request, UploadFile
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.graph import START
from langgraph.types import Command, StateSnapshot
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

import statekeep
from statekeep_files import FileInfo, Files
from statekeep_runs import RunCancelledError, Runs

TTL = float(os.environ.get("SUPPORT_TTL", "30"))
RETENTION = timedelta(days=float(os.environ.get("SUPPORT_RETENTION_DAYS", "30")))
MAX_FILE_SIZE = 100_000_000
END_STEP = "HumanInTheLoopMiddleware.after_model"  # An update made as this node ends the turn.


class Chat:
    """A real service takes the user from its login, never from a URL that anyone can type."""

    def __init__(self, user: str, thread: str) -> None:
        self.thread, self.keep = thread, keep.namespace(user)
        self.runs, self.files = Runs(self.keep), Files(self.keep, max_size=MAX_FILE_SIZE)
        self.config = {"configurable": {"user": user, "thread_id": thread}}

    @asynccontextmanager
    async def turn(self, if_running: Literal["wait", "reject"]) -> AsyncIterator[StateSnapshot]:
        """Start a run, and first finish any step that was cut short."""
        async with self.runs.start(self.thread, if_running=if_running, ttl=TTL) as self.run:
            self.state = await agent.aget_state(self.config)
            if self.state.tasks and not self.state.interrupts:
                await self.answer(None)
            yield self.state
            if self.state.interrupts:
                self.run.pause("A refund needs an approval.")

    async def answer(self, given: Any) -> None:
        # "sync" stores each step before the next begins, so a crash repeats one step at most.
        options, partial = {"stream_mode": ["values", "messages"], "durability": "sync"}, ""
        try:
            async with aclosing(agent.astream(given, self.config, **options)) as parts:
                async for mode, part in parts:
                    if mode == "values":
                        partial = ""
                        await self.run.aemit({"saved": True})
                    elif isinstance(part[0], AIMessage):
                        partial += part[0].text
                        await self.run.aemit({"id": part[0].id, "text": str(part[0].text)})
        except BaseException as error:
            # A stopped or failed run still has the thread, so it can store an ending.
            state = await agent.aget_state(self.config)
            if state.next == ("model",):
                failed = isinstance(error, Exception) and not isinstance(error, RunCancelledError)
                text = SORRY if failed else f"{partial} [stopped]".lstrip()
                await agent.aupdate_state(self.config, {"messages": [("ai", text)]}, END_STEP)
            raise
        self.state = await agent.aget_state(self.config)


async def expire_hourly() -> None:
    while True:
        try:
            await keep.aexpire_threads(idle_for=RETENTION)
            await keep.asweep()  # Frees what a killed upload left.
        except statekeep.StatekeepError:
            logging.exception("The hourly expiry failed.")
        await asyncio.sleep(3600)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    expiry = asyncio.create_task(expire_hourly())
    yield
    expiry.cancel()


ThisChat = Annotated[Chat, Depends()]
Text = Annotated[str, Body(embed=True, min_length=1)]
MessageId = Annotated[str | None, Body()]
app = FastAPI(lifespan=lifespan)
# Refuses a larger upload before it is read. The margin is for the form around the file.
app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_FILE_SIZE + 10_000)
app.frontend("/", directory=Path(__file__).with_name("page"))


@app.get("/chat")
async def show(chat: ThisChat) -> dict[str, Any]:
    state = await agent.aget_state(chat.config)
    said = [m for m in state.values.get("messages", []) if m.type != "tool" and m.text]
    view = chat.keep.view(chat.thread)
    return {
        "messages": [{"id": m.id, "by": m.type, "text": m.text} for m in said],
        "versions": {m.id: await view.asiblings(m.id) for m in said if m.type == "human"},
        "files": await chat.files.alist(chat.thread),
        "max_file_size": MAX_FILE_SIZE,
        "approval": next(({"id": ask.id, **ask.value} for ask in state.interrupts), None),
        "run": next(iter(await chat.runs.alist(chat.thread, limit=1)), None),
        "threads": (await chat.keep.checkpointer.arecent_threads()).threads,
    }


@app.get("/events", response_class=EventSourceResponse)
async def events(chat: ThisChat, last_event_id: Annotated[str | None, Header()] = None) -> Any:
    try:
        async for event in chat.runs.afollow(chat.thread, after=last_event_id, across_runs=True):
            yield ServerSentEvent(id=event.cursor, data={"kind": event.kind, **(event.data or {})})
    except (statekeep.NotFoundError, statekeep.ConfigError):
        yield ServerSentEvent(id="", data={"kind": "end"})  # The browser comes back with no cursor.


@app.put("/messages/{message_id}")
async def send(chat: ThisChat, message_id: str, text: Text, replaces: MessageId = None) -> None:
    """The client chooses the id, and sends again until the chat has it. It is answered once."""
    async with chat.turn("reject" if replaces else "wait") as state:
        said, new = state.values.get("messages", []), HumanMessage(text, id=message_id)
        ids = [each.id for each in said]
        if message_id in ids or state.interrupts:
            return
        if not replaces:
            if not said:
                await chat.keep.checkpointer.aupdate_thread(chat.thread, name=text[:40])
            await chat.answer({"messages": [new]})
        elif replaces in ids and said[ids.index(replaces)].type == "human":
            # What this removes stays in earlier checkpoints, as another branch.
            removed = [RemoveMessage(id) for id in ids[ids.index(replaces) :]]
            await agent.aupdate_state(chat.config, {"messages": [*removed, new]}, START)
            await chat.answer(None)
        else:
            raise statekeep.NotFoundError("The chat has no such message of yours to edit.")


@app.post("/switch/{message_id}")
async def switch(chat: ThisChat, message_id: str) -> None:
    async with chat.turn("reject") as state:  # As a run, it also tells every open page.
        if not state.interrupts:
            await agent.checkpointer.aswitch_to(chat.config, message_id)


@app.put("/approvals/{approval_id}")
async def decide(chat: ThisChat, approval_id: str, yes: Annotated[bool, Body(embed=True)]) -> None:
    async with chat.turn("wait") as state:  # Only the first of two answers finds the approval open.
        if state.interrupts and state.interrupts[0].id == approval_id:
            calls = state.interrupts[0].value["action_requests"]
            decisions = [{"type": "approve" if yes else "reject"}] * len(calls)
            await chat.answer(Command(resume={"decisions": decisions}))


@app.post("/recover")
async def recover(chat: ThisChat) -> None:
    async with chat.turn("wait"):
        pass


@app.post("/stop/{run_id}")
async def stop(chat: ThisChat, run_id: str) -> None:
    await chat.runs.acancel(chat.thread, run_id, wait=10)


@app.post("/files")
async def upload(chat: ThisChat, file: UploadFile) -> FileInfo:
    await chat.keep.checkpointer.aupdate_thread(chat.thread)  # A file needs its thread to exist.
    return await chat.files.aput(file.file, name=file.filename or "file", thread_id=chat.thread)


@app.get("/files/{file_id}")
async def download(chat: ThisChat, file_id: str) -> StreamingResponse:
    info, stream = await chat.files.ainfo(file_id), await chat.files.aopen(file_id)
    headers = {  # The browser saves the file, and never runs it as a page or script of this site.
        "Content-Type": "application/octet-stream",
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(info.name, safe='')}",
        "X-Content-Type-Options": "nosniff",
        "Content-Length": str(info.size),
    }
    return StreamingResponse(iter(stream.read1, b""), headers=headers)


@app.delete("/me")
async def forget_me(user: str) -> None:
    await keep.namespace(user).aerase()


@app.get("/health")
async def health() -> dict[str, Any]:
    return {"seconds": await keep.aping(timeout=1), **keep.stats().model_dump()}


@app.exception_handler(statekeep.NotFoundError)
@app.exception_handler(statekeep.ConflictError)
@app.exception_handler(statekeep.ConfigError)
@app.exception_handler(statekeep.LimitError)
@app.exception_handler(RunCancelledError)
async def refuse(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, statekeep.NotFoundError):
        return JSONResponse({"detail": str(error)}, 404)
    return JSONResponse({"detail": str(error)}, 400 if isinstance(error, ValueError) else 409)
