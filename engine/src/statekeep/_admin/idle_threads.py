"""Removing a thread that was found idle, unless it has been written to since."""

from contextlib import suppress

from statekeep._errors import ConflictError
from statekeep._messages.log import MessageLog
from statekeep._states.log import StateLog
from statekeep._storage import expiries, pending_writes
from statekeep._storage.cached_log import CachedLog
from statekeep._storage.catalog import RecordUpdater
from statekeep._storage.journal import Body
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import THREADS
from statekeep._storage.thread_extras import remove_declared
from statekeep._storage.thread_records import ThreadRecord


class IdleThread:
    """The versions that a thread's logs and info have when this is made."""

    def __init__(self, namespace: Namespace, thread_id: str) -> None:
        self._namespace = namespace
        self._thread_id = thread_id
        self._updater = RecordUpdater(namespace, thread_id)
        self._is_announced = True
        logs = [cls.of(namespace, thread_id, cached=False) for cls in (StateLog, MessageLog)]
        versions = {log: version for log in logs if (version := log.read(log.version, tail=1))}
        self.logs = dict(sorted(versions.items(), key=lambda pair: pair[0].journal.size))
        self.info = Rows(namespace, THREADS).stored(thread_id)

    def expire(self, record: ThreadRecord) -> bool:
        """Remove the thread, unless it or `record` has changed. Say whether it was removed."""
        versions = {log.space: version for log, version in self.logs.items()}
        expiry = expiries.new_pending_write(
            versions | ({THREADS: self.info.version} if self.info else {})
        )
        if not self._updater.begin_expiry(record, expiry):
            return False
        self._is_announced = self._updater.is_announced  # False if the store is full
        namespace, name = self._namespace, self._thread_id
        is_removed = self._remove_logs(expiry)
        if self.info and (is_removed or not self.logs):
            with suppress(ConflictError):
                key = namespace.key(THREADS, name)
                is_removed |= namespace.engine.store.delete(key, self.info.version)
        if (is_removed or not (self.logs or self.info)) and not self._was_finished(expiry):
            remove_declared(namespace, name)
        self._updater.end()
        return is_removed

    def _remove_logs(self, expiry: str) -> bool:
        """Remove all of the logs if they still have their versions, or else none of them.

        A writer sees the pending expiry, unless it read the record within the past second. If such
        a writer has changed the second log, the first is put back, so the smaller one goes first.
        """
        logs = list(self.logs)
        removed: list[tuple[CachedLog, list[Body]]] = []
        for log in logs:
            bodies = [] if log is logs[-1] else log.read(log.bodies)
            if log.write(log.remove_version, self.logs[log]):
                removed.append((log, bodies))
            elif log.journal.length:
                if removed and self._was_finished(expiry):
                    return True
                for earlier, its_bodies in removed:
                    earlier.write(earlier.put_back, its_bodies)
                return False
        return bool(removed)

    def _was_finished(self, expiry: str) -> bool:
        """Whether someone else has finished the removal, so that the id may be in use again."""
        record = self._updater.read()
        # Writers also remove pending writes that are old, without finishing them.
        return (
            self._is_announced
            and bool(pending_writes.live([expiry]))
            and not (record and expiry in record.pending)
        )
