"""A thread's `ThreadInfo` and its owner. Both are in the metadata of its record."""

from datetime import UTC, datetime
from functools import partial

import statekeep
from statekeep.adapter import Retry, twin
from statekeep_adapters._builtins import warn_of_loss
from statekeep_adapters._catalog import EVERY_THREAD, as_owner, ensure_owners
from statekeep_adapters._reading import each_readable
from statekeep_adapters._runs import losing_a_race
from statekeep_adapters._stand_ins import StandIns, through_json
from statekeep_adapters.pyagenity._framework import (
    Config,
    StorageError,
    ThreadInfo,
    isolation_scope,
)
from statekeep_adapters.pyagenity._graph_runs import GraphRuns, guarded, name_for, thread_of

# The framework's own checkpointers store a model's JSON, and validate it when they load it.
storable = StandIns(through_json)
# Listings go by a record's own time, and the catalog has that only if it is in the metadata.
_TIME = "updated_at"
_OLDEST = datetime.min.replace(tzinfo=UTC)


def by_thread(_: object, config: Config) -> str:
    """The `queue` of a twin whose first argument is a config."""
    return str(config["thread_id"])


class Threads(GraphRuns):
    enforce_user_isolation: bool

    @guarded
    def put_thread(self, config: Config, thread_info: ThreadInfo) -> bool:
        config = {"thread_id": thread_info.thread_id} | config
        if (name := thread_of(config)) != name_for(thread_info.thread_id):
            raise ValueError(f"The ThreadInfo is for {thread_info.thread_id!r}, not for {name!r}.")
        try:
            self._claim(config, thread_info)
        except statekeep.EncodingError as refusal:
            # A thread's record takes no `Lenient`.
            try:
                stand_in = through_json(thread_info)
            except ValueError:
                raise refusal from None
            self._claim(config, stand_in)
            warn_of_loss(type(thread_info))
        return True

    def get_thread(self, config: Config) -> ThreadInfo | None:
        record = self._record(thread_of(config))
        return None if self._is_denied(config, record) else record.metadata.get("info")

    def list_threads(
        self,
        config: Config,
        search: str | None = None,
        offset: int | None = None,
        limit: int | None = None,
    ) -> list[ThreadInfo]:
        records = self._records(as_owner(config["user_id"]) if self._isolates(config) else None)
        records.sort(key=lambda record: record.updated_at or _OLDEST, reverse=True)
        found = [info for r in records if isinstance(info := r.metadata.get("info"), ThreadInfo)]
        if self._isolates(config):
            found = [info for info in found if str(info.user_id) == str(config["user_id"])]
        if search:
            found = [info for info in found if mentions([*info.model_dump().values()], search)]
        return found[offset:][: limit or None]

    def clean_thread(self, config: Config) -> bool:
        if allowed := self._allows(config):
            self._data.checkpointer.delete_thread(thread_of(config))
            self._start_afresh(config)
        return allowed

    def get_thread_owner(self, thread_id: str | int) -> str | int | None:
        return _owner_in(self._record(name_for(thread_id)))

    aput_thread = twin(put_thread, queue=by_thread)
    aget_thread = twin(get_thread, queue=by_thread)
    alist_threads = twin(list_threads)
    aclean_thread = twin(clean_thread, queue=by_thread)
    aget_thread_owner = twin(get_thread_owner, queue=lambda _, thread_id: str(thread_id))

    def _record(self, name: str) -> statekeep.ThreadInfo:
        return self._data.checkpointer.get_thread(name) or statekeep.ThreadInfo(thread_id=name)

    def _records(self, owner: str | None) -> list[statekeep.ThreadInfo]:
        """Those of `owner`, and perhaps others."""
        threads = self._data.checkpointer
        if owner is None:
            return each_readable(threads.find_threads, threads.list_threads, threads.get_thread)
        ensure_owners(self._data, "pyagenity", self._fill_in)
        page = partial(threads.recent_threads, owner, limit=EVERY_THREAD)
        return each_readable(
            lambda: [
                statekeep.ThreadInfo(
                    thread_id=t.thread_id, metadata=t.metadata, updated_at=t.metadata.get(_TIME)
                )
                for t in page().threads
            ],
            lambda: [thread.thread_id for thread in page(raw=True).threads],
            threads.get_thread,
        )

    def _fill_in(self, name: str) -> None:
        """Give the catalog the owner of a record from format 1, which keeps its time."""
        for _ in Retry():
            record = self._record(name)
            if _TIME in record.metadata or not isinstance(record.metadata.get("info"), ThreadInfo):
                return
            # A copy, since `put_thread` renews the time of a record that was read.
            copy = statekeep.ThreadInfo(**vars(record))
            _set_owner(copy, record.updated_at)
            with losing_a_race():
                self._data.checkpointer.put_thread(copy, if_version=record.version)
                return

    def _isolates(self, config: Config) -> bool:
        scope = isolation_scope(config)
        enforced = self.enforce_user_isolation if scope is None else scope == "owner"
        if enforced and config.get("user_id", ...) in (None, ""):
            raise statekeep.ConfigError(
                "The config's user_id is empty. Give the user's id, or leave the key out."
            )
        return enforced and "user_id" in config

    def _is_denied(self, config: Config, record: statekeep.ThreadInfo) -> bool:
        owner = record.metadata.get("owner")
        return self._isolates(config) and owner is not None and str(owner) != str(config["user_id"])

    def _allows(self, config: Config) -> bool:
        return not (
            self._isolates(config) and self._is_denied(config, self._record(thread_of(config)))
        )

    def _claim(self, config: Config, info: ThreadInfo | None = None) -> str:
        """The id of a thread that the caller may write to. Its first user becomes its owner."""
        name, user = thread_of(config), config.get("user_id")
        has_user = self._isolates(config) or bool(user)
        if not (has_user or info):
            return name
        for _ in Retry():
            record = self._record(name)
            if self._is_denied(config, record):
                raise StorageError(
                    "Thread is owned by a different user. If users share threads on purpose, pass "
                    "enforce_user_isolation=False to StatekeepCheckpointer."
                )
            if info:
                record.name, record.metadata["info"] = info.thread_name, info
            elif "owner" in record.metadata and _TIME in record.metadata:
                break
            if has_user:
                record.metadata.setdefault("owner", user)
            _set_owner(record, datetime.now(UTC))
            with losing_a_race():
                self._data.checkpointer.put_thread(record, if_version=record.version)
                break
        return name


def _owner_in(record: statekeep.ThreadInfo) -> str | int | None:
    owner: str | int | None = getattr(record.metadata.get("info"), "user_id", None)
    return record.metadata.get("owner") if owner is None else owner


def _set_owner(record: statekeep.ThreadInfo, time: datetime | None) -> None:
    record.owner = as_owner(_owner_in(record))
    record.updated_at = record.metadata[_TIME] = time


def mentions(values: list[object], search: str) -> bool:
    return any(search.lower() in str(value).lower() for value in values)
