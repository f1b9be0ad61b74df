"""`file://`: a folder, durable and safe for many processes."""

from pathlib import Path
from typing import Any

from pydantic import Field

from statekeep_core import Options, Uri, hookimpl
from statekeep_filesystem._folder import Folder
from statekeep_filesystem._logs import FileLogs
from statekeep_filesystem._store import FileStore

__all__: list[str] = []


class _Options(Options):
    address_fields = frozenset({"path"})

    path: Path
    sync: bool = Field(True, description="Whether a write survives a power cut")

    @classmethod
    def from_uri(cls, uri: Uri) -> dict[str, Any]:
        return {"path": uri.local_path()}

    def to_uri(self, uri: Uri) -> str:
        return self.path.as_uri()


@hookimpl
def statekeep_options() -> type[Options]:
    return _Options


@hookimpl
def statekeep_open_store(options: _Options, create: bool) -> FileStore:
    return FileStore(Folder(options.path, sync=options.sync, create=create))


@hookimpl
def statekeep_open_checkpointer(store: FileStore) -> FileLogs:
    return FileLogs(store.folder)
