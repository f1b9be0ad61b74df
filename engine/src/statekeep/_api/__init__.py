"""The classes that a Keep hands out: Store, Checkpointer and Conversation."""
