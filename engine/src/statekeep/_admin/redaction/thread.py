"""The steps of a redaction, in an order that lets a killed one be repeated."""

from collections.abc import Iterable
from functools import partial

from statekeep._admin.erase import erase_remains
from statekeep._admin.redaction import logs
from statekeep._admin.redaction.plugin_rows import DAMAGED, PluginData
from statekeep._admin.redaction.texts import Texts
from statekeep._admin.redaction.values import Redactor
from statekeep._api.owner_checks import thread_exists
from statekeep._errors import ConflictError, CorruptDataError, NotFoundError, StatekeepError
from statekeep._limits import check_name
from statekeep._messages.log import MessageLog
from statekeep._storage import lost_and_found, redactions
from statekeep._storage.cached_log import CachedLog
from statekeep._storage.catalog import NO_TIMES, RecordUpdater
from statekeep._storage.held_locks import outside_locks, subject_of
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import KEYS, THREADS
from statekeep._storage.thread_info import owners_in

_MOST_PASSES = 6


def redact(
    namespace: Namespace, thread_id: str, text: str | Iterable[str], replacement: str, dry_run: bool
) -> int:
    texts = Texts(text, replacement)
    try:
        check_name(thread_id, "thread id")
        return outside_locks(_Redaction(namespace, thread_id, texts, dry_run).run)
    except StatekeepError as error:
        # An error names a thread or a row, and that name may hold the text.
        hidden, count = texts.replace(str(error))
        if not count:
            raise
        failure = error
    failure.args, failure.__cause__, failure.__context__ = (hidden,), None, None
    raise failure


class _Redaction:
    def __init__(self, namespace: Namespace, thread_id: str, texts: Texts, dry_run: bool) -> None:
        self._namespace = namespace
        self._thread_id = thread_id
        self._dry_run = dry_run
        self._left: set[str] = set()
        self._redactor = partial(Redactor, texts, self._left, [thread_id])
        self._plugins = PluginData(namespace, thread_id, self._redactor, dry_run)
        # Those of the messages whose rows have been detached.
        self._hashes: logs.Hashes = {}
        self._is_recorded = False

    def run(self) -> int:
        namespace, thread_id = self._namespace, self._thread_id
        total = self._set_aside()
        if not (total or thread_exists(namespace, thread_id) or self._plugins.exists()):
            raise NotFoundError(f"There is no {subject_of(namespace, thread_id)}.")
        total += self._until_clean()
        self._plugins.check_shared()
        if not self._dry_run:
            # Also if nothing was found, since a call that was killed may have got this far.
            RecordUpdater(namespace, thread_id).reconcile()
            self._plugins.sweep_indexes()
            erase_remains(namespace.engine, [(namespace, thread_id)])
        if self._left:
            done = "would be" if self._dry_run else "were"
            raise ConflictError(
                f"{total} places in {subject_of(namespace, thread_id)} {done} redacted, but the "
                f"text can still be in: {'; '.join(sorted(self._left))}. Change or delete that, "
                "or erase the thread."
            )
        return total

    def _until_clean(self) -> int:
        """Go over everything until a pass finds nothing, since a writer may copy the text."""
        total = in_logs = 0
        for _ in range(_MOST_PASSES):
            # A run that loaded the text may have written just before the time was recorded, and
            # so found no redaction. A second rewrite makes it look again.
            always = bool(in_logs)
            in_logs = self._log(MessageLog, always) + self._log(logs.States, always)
            if in_logs and not self._dry_run:
                redactions.record(self._namespace, self._thread_id)
            found = in_logs + self._info() + self._plugins.redact(self._hashes)
            total += found
            if self._dry_run or not found:
                return total
        self._left.add("what a writer keeps adding")
        return total

    def _log(self, kind: type[MessageLog | logs.States], always: bool) -> int:
        log = kind.of(self._namespace, self._thread_id, cached=False)
        try:
            return log.write(self._rewrite, log, always, fresh=True)
        except CorruptDataError:
            self._left.add(DAMAGED)
            return 0

    def _rewrite(self, log: CachedLog, always: bool) -> int:
        redactor, hashes = self._redactor(), logs.Hashes()
        if isinstance(log, logs.States):
            bodies = log.redacted(redactor)
        else:
            assert isinstance(log, MessageLog)
            bodies = logs.messages(log, redactor, hashes)
        if bodies and (redactor.count or always) and not self._dry_run:
            if not self._is_recorded:  # here too, since a repeat would find no reason to
                redactions.record(self._namespace, self._thread_id)
                self._is_recorded = True
            if not hashes.keys() <= self._hashes.keys():
                self._plugins.detach(hashes)
                self._hashes |= hashes
            log.rewrite(bodies, NO_TIMES)
        return redactor.count

    def _info(self) -> int:
        rows = Rows(self._namespace, THREADS)

        def attempt() -> int:
            redactor = self._redactor()
            if row := rows.stored(self._thread_id):
                new = redactor.value(row.data, only=("name", "metadata"))
                if any(map(redactor.texts.are_in, owners_in(new))):
                    self._left.add("the thread's owner")
                if redactor.count and not self._dry_run:
                    RecordUpdater(self._namespace, self._thread_id).put_info(new, row)
            return redactor.count

        try:
            return rows.contend(self._thread_id, attempt)
        except CorruptDataError:
            self._left.add(DAMAGED)
            return 0

    def _set_aside(self) -> int:
        """Remove what repairs have set aside, since damaged bytes cannot be searched."""
        aside = Namespace(self._namespace.engine, self._namespace, lost_and_found.LOST_AND_FOUND)
        count = len(list(aside.names(KEYS, lost_and_found._prefix("thread", self._thread_id))))
        if count and not self._dry_run:
            lost_and_found.forget_thread(self._namespace, self._thread_id)
        return count
