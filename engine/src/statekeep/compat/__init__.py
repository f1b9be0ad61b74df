"""Classes that keep the names and behaviour of other libraries' designs, without needing them."""

from statekeep.compat._callbacks import CallbackConversationStore
from statekeep.compat._message_store import ChatMessageStore, ChatMessageStoreProtocol
from statekeep.compat._snapshot import AgentStateSnapshot, Interrupt, Todo
from statekeep.compat._thread import AgentThread, AgentThreadException

__all__ = [
    "AgentStateSnapshot",
    "AgentThread",
    "AgentThreadException",
    "CallbackConversationStore",
    "ChatMessageStore",
    "ChatMessageStoreProtocol",
    "Interrupt",
    "Todo",
]
