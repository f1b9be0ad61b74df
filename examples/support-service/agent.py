"""The shop's agent. Its model follows a script, so it needs no key and no network."""

import asyncio
import logging
import os
import re
import time
import uuid
from typing import Annotated, Any, Self

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.graph.state import CompiledStateGraph

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver

# How long the model and the payment provider take, so that you can act during a run.
DELAY_SECONDS = float(os.environ.get("SUPPORT_DELAY", "2"))

Agent = CompiledStateGraph[Any, Any, Any, Any]
logger = logging.getLogger("support")


class ScriptedModel(BaseChatModel):
    """Asks for a refund when the customer names an order. Put your own model in its place."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        time.sleep(DELAY_SECONDS)
        last = messages[-1]
        if isinstance(last, ToolMessage):
            reply = AIMessage(last.text if last.status == "success" else "No refund was made.")
        elif order := re.search(r"(?i)refund\D*(\d+)", last.text):
            call = {"name": "refund", "args": {"order": order[1]}, "id": uuid.uuid4().hex}
            reply = AIMessage("That needs an approval.", tool_calls=[call])
        else:
            reply = AIMessage(f"Noted: {last.text}")
        return ChatResult(generations=[ChatGeneration(message=reply)])


def build_agent(keep: statekeep.Keep) -> Agent:
    @tool
    async def refund(order: str, call_id: Annotated[str, InjectedToolCallId]) -> str:
        """Give the customer's money back."""
        logger.info("Refunding order %s", order)
        # No lock can take back a payment, and a call that a crash cuts short is made again. So the
        # call's id is the payment's idempotency key. The Store stands in for the provider.
        await keep.store.aset(f"payments/{call_id}", {"order": order})
        await asyncio.sleep(DELAY_SECONDS)
        return f"Order {order} is refunded."

    return create_agent(
        ScriptedModel(),
        tools=[refund],
        middleware=[HumanInTheLoopMiddleware({"refund": True})],
        checkpointer=StatekeepSaver(keep, namespace="user"),
    )
