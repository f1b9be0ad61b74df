"""The Checkpointer contract: a file for each log, appended to under a lock."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from io import FileIO

from statekeep.backend import (
    ANY,
    CheckpointerBackend,
    CorruptDataError,
    Expected,
    LogSlice,
    Remains,
    check_version,
    span,
)
from statekeep_filesystem._folder import Folder, failure, translated, write_all
from statekeep_filesystem._frames import End, LogFile, carve, more_frames, new_file

_SUFFIX = ".log"


class FileLogs(CheckpointerBackend):
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    @translated
    def read(self, key: str, start: int, stop: int | None) -> LogSlice | None:
        path = self._folder.path(key, _SUFFIX)
        with suppress(CorruptDataError):
            if (found := _read(path, start, stop, recover=False)) is None:
                self._folder.check_present()
            return found
        # That may have been a write under way. Under the lock it is a torn one, or damage.
        with ExitStack() as stack:
            with suppress(OSError):  # a read-only folder has no lock to take
                stack.enter_context(self._folder.locked(key))
            return _read(path, start, stop, recover=True)

    @translated
    def append(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        if if_version is None:
            return self.rewrite(key, records, None)
        with self._folder.locked(key):
            try:
                file = FileIO(self._folder.path(key, _SUFFIX), "r+")
            except FileNotFoundError:
                check_version(None, if_version)
                raise
            with file:
                end = self._trim(file)
                check_version(end.version, if_version)
                parts, new_end = more_frames(end, records)
                file.seek(end.offset)
                try:
                    write_all(file, parts)
                except OSError:
                    with suppress(OSError):  # what stays is a torn write
                        file.truncate(end.offset)
                    raise
                try:
                    self._folder.flush(file.fileno())
                except OSError as error:
                    # Readers may have seen the records, so they cannot be taken back.
                    raise failure(error, outcome_unknown=True) from error
        return new_end.version

    @translated
    def rewrite(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        path = self._folder.path(key, _SUFFIX)
        parts, end = new_file(records)
        with self._folder.locked(key) as scratch:
            _check(path, if_version)
            self._folder.replace(path, parts, scratch)
        return end.version

    @translated
    def delete(self, key: str, if_version: Expected) -> bool:
        path = self._folder.path(key, _SUFFIX)
        with self._folder.locked(key) as scratch:
            _check(path, if_version)
            return self._folder.remove(path, scratch)

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        return self._folder.scan(_SUFFIX, prefix, after, limit)

    def remains(self, key: str) -> Remains | None:
        data = self._folder.content(key, _SUFFIX)
        return None if data is None else Remains(data, list(carve(data)))

    @translated
    def sweep(self) -> None:
        for key in self._folder.scan(_SUFFIX, "", "", None):
            path = self._folder.path(key, _SUFFIX)
            # Damage is left as it is, for verify to report.
            with suppress(CorruptDataError, FileNotFoundError):
                with FileIO(path) as file:
                    if LogFile(file).clean_end():
                        continue
                with self._folder.locked(key), FileIO(path, "r+") as file:
                    self._trim(file)

    def _trim(self, file: FileIO) -> End:
        log = LogFile(file)
        if end := log.clean_end():
            return end
        end = log.recover_end()
        file.truncate(end.offset)
        # Or a second crash could leave new frames followed by the rest of the torn one.
        self._folder.flush(file.fileno())
        return end


def _read(path: str, start: int, stop: int | None, *, recover: bool) -> LogSlice | None:
    try:
        file = FileIO(path)
    except FileNotFoundError:
        return None
    with file:
        log = LogFile(file)
        end = log.clean_end() or (log.recover_end() if recover else None)
        if end is None:
            raise CorruptDataError
        return LogSlice(log.records(end, span(start, stop, end.length)), end.length, end.version)


def _check(path: str, if_version: Expected) -> None:
    if if_version is not ANY:
        found = _read(path, 0, 0, recover=True)
        check_version(found.version if found else None, if_version)
