"""Message formats, told apart by their fields. What is not understood is kept as data."""
