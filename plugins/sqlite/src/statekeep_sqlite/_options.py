"""The options of `sqlite://`, whose paths follow SQLAlchemy's rule."""

import os
from pathlib import Path
from typing import Any

from pydantic import Field

from statekeep_core import ConfigError, Options, Uri


class SqliteOptions(Options):
    address_fields = frozenset({"path"})
    drivers = frozenset({"aiosqlite", "pysqlite"})

    path: Path
    sync: bool = Field(True, description="Whether a write survives a power cut")
    vacuum: bool = Field(True, description="Whether erase and sweep clear every old copy")
    timeout: float = Field(30, ge=0, le=86_400, description="Seconds to wait for a lock")

    @property
    def checkpoint_writes(self) -> int:
        """Writes between checkpoints. A short WAL is soon reused, and then syncs faster."""
        return 50 if self.sync else 400

    @property
    def wal_bytes(self) -> int:
        """A WAL that grows past this is checkpointed sooner, and cut back."""
        return 1_000_000 if self.sync else 5_000_000

    @classmethod
    def from_uri(cls, uri: Uri) -> dict[str, Any]:
        path = uri.host + uri.path if uri.host else uri.path[1:]
        if path == ":memory:":
            raise ConfigError("For a store in memory, use memory://.")
        named_host = uri.user or uri.password or uri.host not in ("", ".", "..", "~")
        if named_host or not path or "\0" in path:
            raise ConfigError(
                "A sqlite URI is sqlite:///relative.db or, with four slashes, sqlite:////abs.db."
            )
        return {"path": Path(os.path.expanduser(path)).absolute()}

    def to_uri(self, uri: Uri) -> str:
        return str(Uri("sqlite", path=f"/{self.path.as_posix()}"))
