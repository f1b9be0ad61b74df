"""The shop's agent. Its default model follows a script, so it needs no key and no network."""

import asyncio
import os
import re
import uuid
from itertools import pairwise
from typing import Annotated, Any, Self

from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ToolErrorMiddleware,
    wrap_model_call,
)
from langchain_core.language_models.fake_chat_models import FakeChatModel
from langchain_core.messages import AIMessageChunk, HumanMessage, ToolCall
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import InjectedToolCallId

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver

DELAY = float(os.environ.get("SUPPORT_DELAY", "0.3"))
SORRY = "Sorry, I could not answer that."


class ScriptedModel(FakeChatModel):
    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self

    async def _astream(self, messages: Any, *_: Any, **__: Any) -> Any:
        text, calls = f"Noted: {messages[-1].text}", []
        if messages[-1].type == "tool":
            text = "It is refunded." if messages[-1].status == "success" else "It is not refunded."
        elif order := re.search(r"(?i)refund\D*(\d+)", text):
            text = "That needs an approval."
            calls = [ToolCall(name="refund", args={"order": order[1]}, id=uuid.uuid4().hex)]
        for word in re.findall(r"\s*\S+", text):
            await asyncio.sleep(DELAY)
            yield ChatGenerationChunk(message=AIMessageChunk(content=word))
        yield ChatGenerationChunk(message=AIMessageChunk(content="", tool_calls=calls))


async def refund(order: str, call_id: Annotated[str, InjectedToolCallId]) -> str:
    """Give the customer's money back."""
    # A call that a crash or Stop cuts short is made again, so its id is the idempotency key.
    await keep.store.aset(f"payments/{call_id}", {"order": order})  # Your payment provider
    await asyncio.sleep(DELAY)
    return f"Order {order} is refunded."


@wrap_model_call
async def hide_refused(request: Any, call_model: Any) -> Any:
    """A model that refused a message would refuse every later turn that had it too."""
    said = request.messages
    refused = {m.id for m, reply in pairwise(said) if m.type == "human" and reply.text == SORRY}
    shown = [HumanMessage("[left out]") if m.id in refused else m for m in said]
    return await call_model(request.override(messages=shown))


keep = statekeep.open(os.environ.get("STATEKEEP_URI", "sqlite:///support.db"))
tell_model_of_errors = ToolErrorMiddleware(lambda error, _: f"Failed: {type(error).__name__}")
agent: Any = create_agent(
    os.environ.get("SUPPORT_MODEL") or ScriptedModel(),
    tools=[refund],
    middleware=[HumanInTheLoopMiddleware({"refund": True}), tell_model_of_errors, hide_refused],
    checkpointer=StatekeepSaver(keep, namespace="user"),
)
