"""Adding and listing threads that have an owner, in the two frameworks that list by one."""

from pydantic_ai.conversation import Conversation
from pydantic_ai.messages import ModelRequest, UserPromptPart
from tenxgraph.utils import ThreadInfo

from statekeep_adapters import pyagenity, pydantic_ai

#: What `format-1-adapters.tar.xz` holds for each, oldest first.
OWNERS = {"b": "u1", "c": "u10", "a": "u1"}


def conversation(name):
    return Conversation(messages=[ModelRequest([UserPromptPart("Hi")])], conversation_id=name)


class Conversations:
    def __init__(self, uri):
        self.adapter = pydantic_ai.StatekeepConversationStore(uri)

    async def add(self, name, owner):
        await self.adapter.save(conversation(name), scope=owner)
        await self.adapter.update(name, title=name.upper())

    async def list(self, owner, limit=None):
        found = await self.adapter.list_conversations(scope=owner, limit=limit)
        return [record.conversation_id for record in found]


class GraphThreads:
    def __init__(self, uri):
        self.adapter = pyagenity.StatekeepCheckpointer(uri, enforce_user_isolation=True)

    async def add(self, name, owner):
        info = ThreadInfo(thread_id=name, thread_name=name.upper(), user_id=owner)
        await self.adapter.aput_thread({"thread_id": name, "user_id": owner}, info)

    async def list(self, owner, limit=None):
        found = await self.adapter.alist_threads({"user_id": owner}, limit=limit)
        return [info.thread_id for info in found]
