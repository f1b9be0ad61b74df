"""Moving the large spaces of a format-1 store into groups, while others read and write."""

import os
from functools import partial

from statekeep_filesystem._failures import ignoring_failure, translated
from statekeep_filesystem._folder import Folder, rename
from statekeep_filesystem._frames import is_log
from statekeep_filesystem._layout import CAPACITY
from statekeep_filesystem._listing import GROUPS, spaces, walk


@translated
def upgrade(folder: Folder) -> None:
    def regroup() -> None:
        folder.stop_first_release()
        folder.layout.set_moving(True)
        for space in spaces(folder.root):
            _empty_top(folder, space)
        folder.layout.set_moving(False)

    folder.alone("upgrade", regroup)


def _empty_top(folder: Folder, space: str) -> None:
    """Move all of a large space and remove its top, since on ext4 a folder never shrinks."""
    top = f"{folder.root}/{space}"
    # Other writers may add a few files meanwhile, and any that are left can still be found.
    for _ in range(3):
        files = [(key, end) for end in (".value", ".log") for key in walk([top], f"{space}/", end)]
        if len(files) <= CAPACITY and not os.path.exists(top + GROUPS):
            return
        for key, suffix in files:
            folder.locked(key, partial(_move, folder, key, suffix))
        with ignoring_failure():
            os.rmdir(top)
            return


def _move(folder: Folder, key: str, suffix: str, _scratch: str) -> None:
    """No sync is needed: after a power cut the file is in one of two places, and both are right."""
    source = folder.layout.top_path(key, suffix)
    while os.path.exists(source) and (suffix != ".log" or is_log(source)):
        if rename(source, folder.layout.place(key, suffix, may_use_top=False)):
            folder.prune(os.path.dirname(source))
            return
        folder.layout.forget()
