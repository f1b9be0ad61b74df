"""The chat exports of other products. Each module reads one into a `Tree`."""
