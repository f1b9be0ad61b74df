"""Reaching a namespace's files, whose plugin is needed only if there are some."""

from typing import TYPE_CHECKING

from statekeep import Keep, PluginError
from statekeep.plugin import SharedRows

if TYPE_CHECKING:
    from statekeep_files import Files


def has_files(keep: Keep, thread_id: str | None = None) -> bool:
    return bool(SharedRows(keep, "files").hold_names(thread_id=thread_id))


def files_of(keep: Keep, max_size: int = 0) -> "Files":
    try:
        from statekeep_files import Files  # noqa: PLC0415 (it is an extra)
    except ImportError:
        raise PluginError(
            "There are files to copy, and that needs statekeep[files]: in statekeep's "
            'checkout, run pip install ".[files]".'
        ) from None
    return Files(keep, max_size=max_size)
