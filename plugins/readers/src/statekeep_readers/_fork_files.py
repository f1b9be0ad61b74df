"""The files that go with a fork: those of its thread that it names by id."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from statekeep import Keep
from statekeep.adapter import is_same_namespace
from statekeep.plugin import Host
from statekeep_readers._files import files_of, has_files
from statekeep_readers._view import ThreadView

if TYPE_CHECKING:
    from statekeep_files import FileInfo


class ThreadFiles:
    def __init__(
        self, view: ThreadView, thread_id: str, contents: Iterable[Any], rows: Any, *, is_cut: bool
    ) -> None:
        self._keep = view.keep
        self._wanted: list[FileInfo] = []
        # Whoever keeps such a row deletes its file with it, which would take it from both threads.
        self._in_rows = Host(view.keep).encode(rows, "the fork")
        if not has_files(view.keep, thread_id):
            return
        files = files_of(view.keep).list(thread_id)
        data = b"".join(Host(view.keep).encode(each, "the fork") for each in contents)
        data += self._in_rows
        named = [file for file in files if file.id.encode() in data]
        # A file that nothing names may be any message's, so it goes only if they all do.
        takes_all = named == files or not (
            is_cut or view.abandoned() or len(view.with_removed()) > len(view.messages())
        )
        self._wanted = files if takes_all else named

    def carry(self, target: Keep, thread_id: str) -> Callable[[Any], Any]:
        """Give a thread the files. Return a function that puts their ids there into a value."""
        new_ids = {}
        for file in self._wanted:
            if is_same_namespace(self._keep, target) and file.id.encode() not in self._in_rows:
                files_of(target).link(file.id, thread_id)
                continue
            with files_of(self._keep).open(file.id) as stream:
                about: dict[str, Any] = {"name": file.name, "mime_type": file.mime_type}
                copy = files_of(target, file.size).put(stream, thread_id=thread_id, **about)
            new_ids[file.id.encode()] = copy.id.encode()

        def with_new_ids(value: Any) -> Any:
            # All ids have one length, so they can be swapped in the bytes, whatever holds them.
            data = Host(target).encode(value, "the fork")
            for old, new in new_ids.items():
                data = data.replace(old, new)
            return Host(target).decode(data, "the fork")

        return with_new_ids if new_ids else lambda value: value
