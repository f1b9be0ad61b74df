"""Who may use what the store makes: nobody that its top folder leaves out."""

import os
from functools import partial

#: The mode of a top folder that the store makes itself.
PRIVATE = 0o700


class Modes:
    """The umask still applies, as do a folder's set-group-id bit and default ACL."""

    def __init__(self, root: str) -> None:
        self.folder = os.stat(root).st_mode & 0o777 | PRIVATE
        #: For `FileIO`. It runs no Python, so an interrupt cannot leak the descriptor.
        self.opener = partial(os.open, mode=self.folder & 0o666)
