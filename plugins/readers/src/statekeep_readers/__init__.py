"""Message formats, chat files and transcripts. Programs use them through `statekeep.reading`."""

# mypy: implicit-reexport
# ruff: noqa: F401
from statekeep_readers._archive.archive import Archive
from statekeep_readers._chat import Chat
from statekeep_readers._chat_files import ChatFile, read_chats
from statekeep_readers._fork import fork_thread
from statekeep_readers._formats.fields import as_text
from statekeep_readers._formats.messages import is_message
from statekeep_readers._lines import as_chat, as_rows
from statekeep_readers._outline import Outline, OutlineEntry
from statekeep_readers._reader import Reader, read_item
from statekeep_readers._records import Fork, Match, MemoryItem, Place, RunStatus, Stored, ToolUse
from statekeep_readers._search import find, matcher, texts_in
from statekeep_readers._steps import Step
from statekeep_readers._transcript import read_message, with_ids
from statekeep_readers._view import ThreadView
from statekeep_readers._window import count_system, mended, window_start
