"""Threads as logs of records: what is in them, and how they are read from the end."""
