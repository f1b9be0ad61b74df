"""A support chat that any number of workers can serve."""

import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from agent import agent, keep
from fastapi import Body, Depends, FastAPI, Header, Request
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.types import Command, StateSnapshot

import statekeep
from statekeep_runs import RunCancelledError, Runs

TTL = float(os.environ.get("SUPPORT_TTL", "30"))
END_STEP = "HumanInTheLoopMiddleware.after_model"  # An update made as this node ends the turn.


class Chat:
    """A real service takes the user from its login, never from a URL that anyone can type."""

    def __init__(self, user: str, thread: str) -> None:
        self.thread, self.runs = thread, Runs(keep.namespace(user))
        self.config = {"configurable": {"user": user, "thread_id": thread}}

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[StateSnapshot]:
        """Start a run after the earlier ones, and first finish any step that was cut short."""
        async with self.runs.start(self.thread, if_running="wait", ttl=TTL) as self.run:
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
                last, text = state.values["messages"][-1], f"{partial} [stopped]".lstrip()
                if isinstance(error, Exception) and not isinstance(error, RunCancelledError):
                    text = "Sorry, I could not answer that."
                    if last.type == "human":  # The model would refuse it in every later turn too.
                        last = HumanMessage("[left out]", id=last.id, typed=last.text)
                await agent.aupdate_state(self.config, {"messages": [last, ("ai", text)]}, END_STEP)
            raise
        self.state = await agent.aget_state(self.config)


ThisChat = Annotated[Chat, Depends()]
Text = Annotated[str, Body(embed=True, min_length=1)]
app = FastAPI()
app.frontend("/", directory=Path(__file__).with_name("page"))


@app.get("/chat")
async def show(chat: ThisChat) -> dict[str, Any]:
    state = await agent.aget_state(chat.config)
    said = [m for m in state.values.get("messages", []) if m.type != "tool" and m.text]
    return {
        "messages": [{"id": m.id, "by": m.type, "text": getattr(m, "typed", m.text)} for m in said],
        "approval": next(({"id": ask.id, **ask.value} for ask in state.interrupts), None),
        "run": next(iter(await chat.runs.alist(chat.thread, limit=1)), None),
        "threads": (await chat.runs.keep.checkpointer.arecent_threads()).threads,
    }


@app.get("/events", response_class=EventSourceResponse)
async def events(chat: ThisChat, last_event_id: Annotated[str | None, Header()] = None) -> Any:
    try:
        async for event in chat.runs.afollow(chat.thread, after=last_event_id, across_runs=True):
            yield ServerSentEvent(id=event.cursor, data={"kind": event.kind, **(event.data or {})})
    except (statekeep.NotFoundError, statekeep.ConfigError):
        yield ServerSentEvent(id="", data={"kind": "end"})  # The browser comes back with no cursor.


@app.put("/messages/{message_id}")
async def send(chat: ThisChat, message_id: str, text: Text) -> None:
    """The client chooses the id, and sends again until the chat has it. It is answered once."""
    async with chat.turn() as state:
        ids = [each.id for each in state.values.get("messages", [])]
        if not ids:
            await chat.runs.keep.checkpointer.aupdate_thread(chat.thread, name=text[:40])
        if message_id not in ids and not state.interrupts:
            await chat.answer({"messages": [HumanMessage(text, id=message_id)]})


@app.put("/approvals/{approval_id}")
async def decide(chat: ThisChat, approval_id: str, yes: Annotated[bool, Body(embed=True)]) -> None:
    async with chat.turn() as state:  # Only the first of two answers finds the approval open.
        if state.interrupts and state.interrupts[0].id == approval_id:
            calls = state.interrupts[0].value["action_requests"]
            decisions = [{"type": "approve" if yes else "reject"}] * len(calls)
            await chat.answer(Command(resume={"decisions": decisions}))


@app.post("/recover")
async def recover(chat: ThisChat) -> None:
    async with chat.turn():
        pass


@app.post("/stop/{run_id}")
async def stop(chat: ThisChat, run_id: str) -> None:
    await chat.runs.acancel(chat.thread, run_id, wait=10)


@app.delete("/me")
async def forget_me(user: str) -> None:
    await keep.namespace(user).aerase()


@app.exception_handler(statekeep.ConflictError)
@app.exception_handler(statekeep.ConfigError)
@app.exception_handler(statekeep.LimitError)
@app.exception_handler(RunCancelledError)
async def refuse(_: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400 if isinstance(error, ValueError) else 409)
