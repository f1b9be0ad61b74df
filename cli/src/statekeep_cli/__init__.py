"""The `statekeep` command and its web inspector."""

from statekeep_cli._app import main

__all__ = ["main"]
