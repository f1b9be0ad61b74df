"""The length of a plugin's log, for a poll that asks for it again and again."""

from statekeep._api import owner_checks
from statekeep._runtime import clock
from statekeep._runtime.error_context import Naming
from statekeep._storage.journal import Journal
from statekeep._storage.namespace import Namespace


class LogGauge:
    """While the log stays as it is, a call is one request, which returns no records."""

    def __init__(self, namespace: Namespace, key: str, subject: str) -> None:
        self._namespace = namespace
        self._key = key
        self._subject = subject
        self._clock = clock.override.get()
        self._journal: Journal | None = None
        #: The header of the last record, unless the log is missing or its owner has gone.
        self._header: bytes | None = None

    def __call__(self) -> int:
        clock.override.set(self._clock)  # a poll has no context but its own thread's
        self._namespace.engine.check_open()
        # After a failure, start afresh.
        journal, self._journal = self._journal, None
        journal = journal or Journal(self._key, self._namespace.engine.logs)
        version = journal.version
        with Naming(self._subject):
            journal.refresh(1)
            if not journal.length:
                self._header = None
            elif journal.version != version:
                header = journal.body(journal.length - 1).header
                self._header = None if owner_checks.is_dead_log(self._namespace, header) else header
        journal.free_memory()
        self._journal = journal
        is_live = self._header is not None and not owner_checks.has_expired(self._header)
        return journal.length if is_live else 0
