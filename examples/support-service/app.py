"""A support chat that any number of workers can serve. Run this file to start one."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from agent import Agent, build_agent
from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, StateSnapshot

import statekeep

URI = os.environ.get("STATEKEEP_URI", "sqlite:///support.db")
RETENTION = timedelta(days=float(os.environ.get("SUPPORT_RETENTION_DAYS", "30")))
LOCK_SECONDS = float(os.environ.get("SUPPORT_LOCK_SECONDS", "30"))

logging.basicConfig(level=logging.INFO)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with await statekeep.aopen(URI) as keep:
        app.state.keep, app.state.agent = keep, build_agent(keep)
        retention = asyncio.create_task(expire_hourly(keep))
        yield
        retention.cancel()


async def expire_hourly(keep: statekeep.Keep) -> None:
    while True:
        try:
            await keep.aexpire_threads(idle_for=RETENTION)
        except statekeep.BackendError:
            logging.exception("Idle threads were not removed this time.")
        await asyncio.sleep(3600)


app = FastAPI(lifespan=lifespan)


class Customer:
    """A real service takes the user from its login, never from a header that anyone can set."""

    def __init__(self, x_user: Annotated[str, Header(min_length=1)]) -> None:
        self.name = x_user
        self.keep: statekeep.Keep = app.state.keep.namespace(x_user)
        self.agent: Agent = app.state.agent

    async def state(self, thread_id: str) -> StateSnapshot:
        return await self.agent.aget_state(self._config(thread_id))

    async def run(self, thread_id: str, given: Any) -> StateSnapshot:
        # "sync" stores each step before the next begins, so a crash repeats one step at most.
        await self.agent.ainvoke(given, self._config(thread_id), durability="sync")
        return await self.state(thread_id)

    @asynccontextmanager
    async def turn(self, thread_id: str) -> AsyncIterator[StateSnapshot]:
        """Wait for the run under way, and finish one whose worker has died."""
        async with self.keep.lock(thread_id, ttl=LOCK_SECONDS, wait=60):
            state = await self.state(thread_id)
            if state.tasks and not state.interrupts:
                state = await self.run(thread_id, None)
            yield state

    def _config(self, thread_id: str) -> RunnableConfig:
        return {"configurable": {"user": self.name, "thread_id": thread_id}}


Caller = Annotated[Customer, Depends()]


def shown(state: StateSnapshot) -> dict[str, Any]:
    messages = state.values.get("messages", [])
    return {
        "messages": [{"role": message.type, "text": message.text} for message in messages],
        "approvals": [
            {"id": ask.id, **ask.value["action_requests"][0]} for ask in state.interrupts
        ],
    }


@app.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("page.html"))


@app.get("/threads")
async def sidebar(customer: Caller, cursor: str | None = None) -> statekeep.ThreadPage:
    return await customer.keep.checkpointer.arecent_threads(limit=20, cursor=cursor)


@app.get("/threads/{thread_id}")
async def thread(customer: Caller, thread_id: str) -> dict[str, Any]:
    return shown(await customer.state(thread_id))


@app.put("/threads/{thread_id}/messages/{message_id}")
async def send(
    customer: Caller, thread_id: str, message_id: str, text: Annotated[str, Body(embed=True)]
) -> dict[str, Any]:
    """The client chooses the id, so a message that it sends twice is answered once."""
    async with customer.turn(thread_id) as state:
        earlier = state.values.get("messages", [])
        if any(message.id == message_id for message in earlier):
            return shown(state)
        if state.interrupts:
            raise HTTPException(409, "Answer the approval first.")
        if not earlier:
            await customer.keep.checkpointer.aupdate_thread(thread_id, name=text[:40])
        return shown(
            await customer.run(thread_id, {"messages": [HumanMessage(text, id=message_id)]})
        )


@app.put("/threads/{thread_id}/approvals/{approval_id}")
async def decide(
    customer: Caller, thread_id: str, approval_id: str, approve: Annotated[bool, Body(embed=True)]
) -> dict[str, Any]:
    async with customer.turn(thread_id) as state:
        # Checked under the lock, so that only the first of two answers finds it open.
        if not any(ask.id == approval_id for ask in state.interrupts):
            raise HTTPException(409, "This approval has been answered already.")
        decision = {"type": "approve" if approve else "reject"}
        return shown(await customer.run(thread_id, Command(resume={"decisions": [decision]})))


@app.delete("/me", status_code=204)
async def forget_me(customer: Caller) -> None:
    await customer.keep.aerase()


@app.get("/health")
async def health() -> dict[str, Any]:
    keep: statekeep.Keep = app.state.keep
    return {"seconds": await keep.aping(timeout=1), **keep.stats().model_dump()}


@app.exception_handler(statekeep.StatekeepError)
async def refuse(_: Request, error: statekeep.StatekeepError) -> JSONResponse:
    if isinstance(error, statekeep.ConflictError):
        return JSONResponse({"detail": "This thread is busy, or has been erased."}, 409)
    if isinstance(error, statekeep.ConfigError | statekeep.LimitError):
        return JSONResponse({"detail": str(error)}, 400)
    logging.error("Storage failed: %s", error)
    return JSONResponse({"detail": "Storage is not available."}, 503)


if __name__ == "__main__":
    port, workers = int(os.environ.get("PORT", "8000")), int(os.environ.get("WORKERS", "1"))
    uvicorn.run("app:app", host="127.0.0.1", port=port, workers=workers)
