"""Backups and chat files: a module for each format, and one for each direction."""

from statekeep._files.exporting import export
from statekeep._files.importing import check_file, load

__all__ = ["check_file", "export", "load"]
