"""The zip for a person who asks for their data."""
