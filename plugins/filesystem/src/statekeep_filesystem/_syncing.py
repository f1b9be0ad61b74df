"""Getting a file's bytes, or a folder's names, onto the disk."""

import errno
import os
import sys

_UNSUPPORTED = {errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL, errno.ENODEV}


def sync_file(descriptor: int) -> None:
    if not _synced_fully(descriptor):
        getattr(os, "fdatasync", os.fsync)(descriptor)


def sync_folder(folder: str) -> None:
    """If the folder has been removed, sync its removal."""
    if os.name == "nt":
        return
    opened: list[int] = []
    try:
        # One step in C opens and records it, so an interrupt cannot leak the descriptor.
        opened.extend(map(os.open, [folder], [os.O_RDONLY]))
        if not _synced_fully(opened[0]):
            os.fsync(opened[0])
    except FileNotFoundError:
        sync_folder(os.path.dirname(folder))
    finally:
        if opened:
            os.close(opened[0])


def _synced_fully(descriptor: int) -> bool:
    """On macOS fsync stops at the drive's cache, but some mounts offer nothing more."""
    if sys.platform == "darwin":
        import fcntl  # noqa: PLC0415

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return True
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
    return False
