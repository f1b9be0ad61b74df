"""A thread's checkpoints, as a log of deltas."""
