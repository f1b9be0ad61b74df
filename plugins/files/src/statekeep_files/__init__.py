"""Files that are streamed, stored once, and go with their threads. Install the extra `files`."""

from statekeep_files._files import FileInfo, Files
from statekeep_files._reader import FileReader

__all__ = ["FileInfo", "FileReader", "Files"]
