"""The core's contracts, as a program that has statekeep imports them."""

from statekeep_core import *  # noqa: F403
from statekeep_core import __all__  # noqa: F401
