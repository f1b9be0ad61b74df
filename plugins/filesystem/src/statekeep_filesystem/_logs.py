"""The Checkpointer contract: a file for each log, appended to under a lock."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from io import FileIO

from statekeep_core import (
    CheckpointerBackend,
    ConflictError,
    CorruptDataError,
    Expected,
    LogSlice,
    Remains,
    check_version,
    span,
)
from statekeep_filesystem._failures import failure, ignoring_failure, is_failure, translated
from statekeep_filesystem._folder import Folder, write_all
from statekeep_filesystem._frames import Bookmark, End, LogFile, carve, more_frames, new_file

_SUFFIX = ".log"


class FileLogs(CheckpointerBackend):
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._bookmark_of = lru_cache(128)(lambda _key: Bookmark())

    @translated
    def read(self, key: str, start: int, stop: int | None) -> LogSlice | None:
        try:
            found = self._read(key, start, stop, recover=False)
        except CorruptDataError:
            found = self._read_locked(key, lambda _: self._read(key, start, stop, recover=True))
        self._folder.check_present()
        return found

    @translated
    def append(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        if if_version is None:
            return self.rewrite(key, records, None)
        return self._folder.locked(key, lambda _: self._append(key, records, if_version))

    @translated
    def rewrite(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        parts, end = new_file(records)

        def rewrite(scratch: str) -> None:
            self._folder.replace(key, _SUFFIX, self._find(key, if_version), parts, scratch)

        self._folder.locked(key, rewrite)
        return end.version

    @translated
    def delete(self, key: str, if_version: Expected) -> bool:
        def delete(scratch: str) -> bool:
            return self._folder.remove(self._find(key, if_version), scratch) is not None

        return self._folder.locked(key, delete)

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        return self._folder.scan(_SUFFIX, prefix, after, limit)

    def remains(self, key: str) -> Remains | None:
        data = self._folder.content(key, _SUFFIX)
        return None if data is None else Remains(data, list(carve(data)))

    @translated
    def sweep(self, places: Sequence[str] | None = None) -> None:
        """Cut off torn ends. A deleted log has none, and the store sweeps the rest."""
        for key in self._folder.scan(_SUFFIX, "", "", None) if places is None else ():
            # Damage is left as it is, for verify to report.
            with suppress(CorruptDataError):
                self._trim_if_torn(key)

    def _read(self, key: str, start: int, stop: int | None, *, recover: bool) -> LogSlice | None:
        if (file := self._folder.open(key, _SUFFIX)) is None:
            return None
        with file:
            return _read(LogFile(file, self._bookmark_of(key)), start, stop, recover=recover)

    def _find(self, key: str, if_version: Expected) -> str | None:
        return self._folder.find(key, _SUFFIX, if_version, _version)

    def _read_locked(self, key: str, read: Callable[[str], LogSlice | None]) -> LogSlice | None:
        """A bad end may be a write under way. Under the lock it is a torn one, or damage."""
        with ignoring_failure():
            return self._folder.locked(key, read)
        # A read-only folder has no lock to take.
        return read("")

    def _append(self, key: str, records: Sequence[bytes], if_version: str) -> str:
        if (file := self._folder.open(key, _SUFFIX, "r+")) is None:
            raise ConflictError("The log does not exist.")
        with file:
            end = self._trim(file)
            check_version(end.version, if_version)
            parts, new_end = more_frames(end, records)
            file.seek(end.offset)
            try:
                write_all(file, parts)
            except OSError as error:
                # After an interrupt the write may be whole, and readers may have seen it.
                if is_failure(error):
                    with ignoring_failure():  # what stays is a torn write
                        file.truncate(end.offset)
                raise
            try:
                self._folder.flush(file.fileno())
            except OSError as error:
                # Readers may have seen the records, so they cannot be taken back.
                raise failure(error, outcome_unknown=True) from error
        return new_end.version

    def _trim_if_torn(self, key: str) -> None:
        def trim(_: str) -> None:
            if file := self._folder.open(key, _SUFFIX, "r+"):
                with file:
                    self._trim(file)

        if (file := self._folder.open(key, _SUFFIX)) is None:
            return
        with file:
            is_torn = not LogFile(file).clean_end()
        if is_torn:
            self._folder.locked(key, trim)

    def _trim(self, file: FileIO) -> End:
        log = LogFile(file)
        if end := log.clean_end():
            return end
        end = log.recover_end()
        file.truncate(end.offset)
        # Or a second crash could leave new frames followed by the rest of the torn one.
        self._folder.flush(file.fileno())
        return end


def _version(file: FileIO) -> str:
    return _read(LogFile(file), 0, 0, recover=True).version


def _read(log: LogFile, start: int, stop: int | None, *, recover: bool) -> LogSlice:
    end = log.clean_end() or (log.recover_end() if recover else None)
    if end is None:
        raise CorruptDataError
    return LogSlice(log.records(end, span(start, stop, end.length)), end.length, end.version)
