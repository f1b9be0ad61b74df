"""The objects of `statekeep_core`, exported again: all that a backend or a layer needs."""

from typing import TYPE_CHECKING

import statekeep_core as _core
from statekeep_core import *  # noqa: F403

if not TYPE_CHECKING:  # type checkers follow the star, and cannot read a computed list
    __all__ = [name for name in vars(_core) if not name.startswith("_")]
