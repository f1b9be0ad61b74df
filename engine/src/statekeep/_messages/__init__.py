"""A thread's messages, as a log."""
