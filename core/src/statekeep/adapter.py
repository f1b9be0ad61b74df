"""What an adapter for a framework needs beside `statekeep` itself."""

from statekeep._runtime.retry import Retry
from statekeep._runtime.twins import twin

__all__ = ["Retry", "twin"]
