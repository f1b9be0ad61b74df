"""Backups and chat files: a module for each format, and one for each direction."""

from statekeep._admin.files.exporting import export
from statekeep._admin.files.importing import check_file, load

__all__ = ["check_file", "export", "load"]
