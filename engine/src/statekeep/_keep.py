"""The handle that `statekeep.open` returns."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, ParamSpec, Self, TypeVar

from statekeep import _admin
from statekeep._api import health
from statekeep._api.checkpointer import Checkpointer
from statekeep._api.conversation import Conversation
from statekeep._api.lock import Lock
from statekeep._api.opening import open_root, reopen
from statekeep._api.store import Store
from statekeep._api.upgrade import upgrade
from statekeep._errors import ConfigError, WrongTypeError
from statekeep._message import TranscriptMessage
from statekeep._messages.readers import readers
from statekeep._records import Damage, DumpRecord, Expiry, Pruning, Transfer, Usage
from statekeep._runtime import clock
from statekeep._runtime.events import Event
from statekeep._runtime.features import load_feature
from statekeep._runtime.stats import Stats
from statekeep._runtime.twins import off_loop, stream_twin, twin
from statekeep._runtime.watching import watch
from statekeep._storage.namespace import Namespace
from statekeep._storage.run_starts import end_own_run
from statekeep._storage.spaces import NAMESPACES

if TYPE_CHECKING:
    from statekeep_readers import Match, ThreadView
    from statekeep_search import Memories

P = ParamSpec("P")
T = TypeVar("T")
Progress = Callable[[int, int], object]


class Keep:
    """One namespace of one storage location. Threads, tasks and forks may share it."""

    def __init__(self, namespace: Namespace, *, is_owner: bool = True) -> None:
        self._namespace = namespace
        self._engine = namespace.engine
        self._is_owner = is_owner
        self.store = Store(namespace)
        self.checkpointer = Checkpointer(namespace)
        watch(self, "keep")

    def conversation(
        self,
        thread_id: str,
        *,
        message_limit: int | None = None,
        override_old_messages: bool = False,
    ) -> Conversation:
        """A thread's messages. At `message_limit`, an add drops the oldest or raises."""
        return Conversation(self._namespace, thread_id, message_limit, override_old_messages)

    def memories(
        self,
        embed: Any = None,
        *,
        collection: str = "default",
        model: str | None = None,
        dims: int | None = None,
        language: str | None = None,
        batch_size: int = 64,
    ) -> "Memories":
        """Values that can be searched by words and, with `embed`, by meaning.

        `embed` is a function from a list of texts to their vectors, sync or async, or a LangChain
        `Embeddings`. `model` names it, and `dims` is checked against it. `language` chooses the
        stemmer, which is English at first. Each collection has its own keys and settings.

        Raises:
            PluginError: The extra `search` is not installed.
        """
        settings = embed, collection, model, dims, language, batch_size
        found: Memories = load_feature("memories")(self, *settings)
        return found

    def transcript(
        self, thread_id: str, track: str | None = None, *, include_removed: bool = False
    ) -> list[TranscriptMessage]:
        """A thread's live messages in one format, whichever framework wrote them.

        It needs none of that framework's classes. `track` reads one track, as of a subgraph.
        `include_removed` adds, in their places, those that trimming or a summary took.

        Raises:
            NotFoundError: The thread has no such track.
        """
        view = self.view(thread_id, track)
        return view.with_removed() if include_removed else view.messages()

    def fork_thread(
        self,
        thread_id: str,
        new_thread_id: str,
        through: str | None = None,
        to: "Keep | None" = None,
        owner: str | None = None,
        *,
        decrypt: bool = False,
    ) -> None:
        """Start a thread, here or in `to`, with only one branch's messages, state and files.

        It ends with the message `through`, or else where the thread does. If killed, repeat it.

        Raises:
            NotFoundError: There is no such thread or message.
            ConflictError: The new thread exists.
            ConfigError: This store is encrypted, `to` is not, and `decrypt` is not set.
        """
        if isinstance(to, Keep):
            layer = _admin.decryption.layer_of(self._namespace)
            _admin.decryption.check_destination("This thread", layer, to._namespace, decrypt)
        readers.fork_thread(self, thread_id, new_thread_id, through, to, owner)

    def view(self, thread_id: str, track: str | None = None) -> "ThreadView":
        """`transcript` by pages, with the thread's tool calls, status, steps and search."""
        return readers.ThreadView(self, thread_id, track)

    def search_threads(self, query: str) -> "Iterator[Match]":
        """Each match in this namespace's threads, lazily and in id order. It reads every thread.

        It looks where `ThreadView.search` does with `everywhere`.
        """
        for thread_id in self._namespace.thread_ids():
            yield from self.view(thread_id).search(query, everywhere=True)

    def lock(
        self, thread_id: str, *, ttl: float | timedelta = 30, wait: float | timedelta = 0
    ) -> Lock:
        """Let one run at a time write to a thread, in all processes. Use `with` or `async with`.

        The lock renews itself, and that of a dead holder is free after `ttl` seconds. If another
        run holds it, entering waits for up to `wait` seconds and then raises `LockedError`.
        Once the lock is lost, each write to the thread from within the block raises that too.
        Once a namespace is erased, each write to it from within the block raises `ErasedError`.
        """
        return Lock(self._namespace, thread_id, ttl, wait)

    def namespace(self, name: str) -> "Keep":
        """A Keep that sees only one tenant's data. It closes when this one does.

        Raises:
            LimitError: It would be nested more than 100 deep.
        """
        return Keep(self._namespace.checked_child(name), is_owner=False)

    def namespaces(self) -> list[str]:
        """The namespaces directly below, each from its first write until it is erased."""
        return list(self._namespace.names(NAMESPACES))

    def erase(self, *, everything: bool = False) -> None:
        """Remove this namespace and all below it. At the root that needs `everything=True`.

        A run that began earlier can then write nothing here: it gets `ErasedError`.
        """
        if not self._namespace.path and not everything:
            raise ConfigError("This would erase the whole store. If so, pass everything=True.")
        end_own_run()
        _admin.erase.erase(self._namespace)

    async def aerase(self, *, everything: bool = False) -> None:
        """`erase`, without blocking the event loop."""
        end_own_run()  # here, since a worker has only a copy of the caller's context
        await self.arun(self.erase, everything=everything)

    def erase_thread(self, thread_id: str) -> None:
        """`delete_thread`, then remove what repairs, crashes and the backend have left of it."""
        self.checkpointer.delete_thread(thread_id)
        _admin.cataloguing.erase_record(self._namespace, thread_id)
        _admin.erase.erase_remains(self._engine, [(self._namespace, thread_id)])

    def redact(
        self,
        thread_id: str,
        text: str | Iterable[str],
        replacement: str = "[redacted]",
        *,
        dry_run: bool = False,
    ) -> int:
        """Replace a text, or several, in all that a thread holds. Return the places changed.

        A run that loaded the text gets `ErasedError`. If interrupted, call it again.

        Raises:
            ConflictError: All else is redacted, but an id, a number or a file still has the text.
            NotFoundError: There is no such thread.
        """
        return _admin.redaction.redact(self._namespace, thread_id, text, replacement, dry_run)

    def register(
        self,
        cls: type[T],
        *,
        aliases: Iterable[str] = (),
        encode: Callable[[T], Any] | None = None,
        decode: Callable[[Any], T] | None = None,
    ) -> type[T]:
        """Make a class storable and loadable, in every namespace of this Keep.

        `aliases` are its earlier names, as "module.Class" or "Class". `encode` gives a storable
        value and `decode` takes it back. `decode` alone is given the stored fields.
        """
        self._namespace.codec.classes.register(cls, aliases, encode, decode)
        return cls

    def dump(self) -> Iterator[DumpRecord]:
        """Everything here and below, lazily. Each record is from one moment; the whole is not.

        Damage raises `CorruptDataError`, but only after all that can be read has been given.
        Like any other read, it gives the program an encrypted store's data decrypted.
        """
        return _admin.dump.dump(self._namespace)

    def restore(self, records: Iterable[DumpRecord], *, overwrite: bool = False) -> int:
        """Store what `dump` gave, and return how many keys and parts of threads it wrote.

        What is already there is skipped. Different data raises `ConflictError`, unless
        `overwrite` is set.
        """
        return _admin.dump.restore(self._namespace, records, overwrite=overwrite)

    def copy_to(
        self,
        destination: "Keep",
        *,
        overwrite: bool = False,
        mirror: bool = False,
        decrypt: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Transfer:
        """Copy everything here and below, reading each write back. Repeat it to resume.

        Different data in the destination is reported and left alone, unless `overwrite` is set.
        So is data that only the destination has. `mirror` overwrites, and also removes that.
        With `dry_run` it only reports what it would do.
        `progress`, here and elsewhere, is called with how many steps are done and their total.

        Raises:
            ConfigError: The destination is inside the source. Or this store is encrypted, the
                destination is not, and `decrypt` is not set.
        """
        if not isinstance(destination, Keep):
            raise WrongTypeError("copy_to takes a Keep. Open the destination first.")
        return _admin.copy.copy(
            self._namespace,
            destination._namespace,
            overwrite=overwrite,
            is_mirror=mirror,
            decrypt=decrypt,
            dry_run=dry_run,
            progress=progress,
        )

    def export_file(
        self,
        file: str | os.PathLike[str] | BinaryIO,
        *,
        format: Literal["backup", "archive", "chat", "rows"] = "backup",
        recursive: bool | None = None,
        skip_damaged: bool = False,
        decrypt: bool = False,
        messages_of: Callable[[str], list[Any]] | None = None,
        progress: Progress | None = None,
    ) -> Transfer:
        """Write a lossless backup, a zip for a person to read, or JSON Lines of chats or of rows.

        A backup holds everything here and below. `recursive` says whether the others include the
        namespaces below: by default all but chats do. A path is replaced only once the
        new file is whole. `messages_of` gives a thread's messages as plain data, in place of
        those that `transcript` finds.

        A backup of an encrypted store is encrypted with its keys, unless `decrypt` is set.

        Raises:
            ConfigError: Another format was asked of an encrypted store, and `decrypt` is not set.
            CorruptDataError: Something is damaged, and `skip_damaged` is not set.
        """
        return _admin.files.export(
            self,
            self._namespace,
            _view,
            file,
            format,
            recursive,
            skip_damaged,
            decrypt,
            messages_of,
            progress,
        )

    def import_file(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        nest: bool = False,
        decrypt: bool = False,
        keys: Any = None,
        encoding: str = "utf-8-sig",
        field: str | None = None,
        progress: Progress | None = None,
    ) -> Transfer:
        """Store a backup or a chat file, once all of it has been checked.

        What is already there is skipped. Different data is reported and left alone, unless
        `overwrite` is set. `field` names the field that holds the messages, if several do.

        From a file of several namespaces, a namespace's Keep restores only its own. `nest` puts
        all of the file here, whichever namespace it came from.

        An encrypted backup is read with `keys`, or else this store's, or else `STATEKEEP_KEYS`.
        Importing it into a store that is not encrypted needs `decrypt`.

        Raises:
            ConfigError: The file is neither a backup nor a chat file, or is another namespace's.
                Or it is encrypted, and its key or `decrypt` is missing.
            NotFoundError: The file has namespaces, and this is not one of them.
            CorruptDataError: The backup is damaged or cut short.
        """
        return _admin.files.load(
            self._namespace,
            _view,
            path,
            overwrite=overwrite,
            nest=nest,
            decrypt=decrypt,
            keys=keys,
            encoding=encoding,
            field=field,
            progress=progress,
        )

    def prune(
        self,
        *,
        keep_last: int | None = None,
        older_than: float | timedelta | datetime | None = None,
        finished_tracks: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Pruning:
        """`Checkpointer.prune` for every thread here and below, if given a rule, then `sweep`."""
        return _admin.upkeep.prune(
            self._namespace, keep_last, older_than, dry_run, progress, finished_tracks
        )

    def expire_threads(
        self,
        idle_for: float | timedelta,
        *,
        where: Mapping[str, Any] | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Expiry:
        """Erase the threads, here and below, that have had no activity for `idle_for` seconds.

        A write that comes while this runs finds its thread whole, and keeps it, or finds it gone.
        `where` filters on metadata as in `recent_threads`, and spares what does not match.
        With `dry_run` it only counts.
        """
        cutoff = clock.now() - clock.duration(idle_for, "idle_for")
        return _admin.expiry.expire(self._namespace, cutoff, where, dry_run, progress)

    def upgrade(self, *, progress: Progress | None = None) -> int:
        """Bring a store that the first release made up to date, and return how many threads it has.

        The first write and the first listing do this themselves, so it only saves them the wait.
        Workers may keep running. On a store that is up to date, it does nothing and returns 0.
        """
        return upgrade(self._engine, progress)

    def sweep(self) -> int:
        """Free expired keys, removed messages and leftovers of crashes. Return the keys freed."""
        return _admin.upkeep.sweep(self._namespace)

    def usage(self, *, progress: Progress | None = None) -> Usage:
        """The bytes stored here and below."""
        return _admin.upkeep.usage(self._namespace, progress)

    def verify(self, *, repair: bool = False, progress: Progress | None = None) -> list[Damage]:
        """Read everything here and below, and list what is damaged.

        `repair` moves the damaged bytes to the namespace "lost+found" below their own, and
        keeps every message and checkpoint that can still be read.
        """
        return _admin.repair.verify(self._namespace, repair, progress)

    def ping(self, timeout: float | timedelta = 2) -> float:
        """Read from the store, and return the seconds that it took.

        Raises:
            BackendError: It failed, or gave no answer within `timeout` seconds.
        """
        return health.ping(self._engine, timeout)

    async def aping(self, timeout: float | timedelta = 2) -> float:
        """`ping`, without blocking the event loop, or waiting for a worker."""
        return await off_loop(lambda: self.ping(timeout))

    def stats(self) -> Stats:
        """The figures of the cache, the workers and the pool. It makes no request."""
        return health.stats(self._engine)

    def to_dict(self) -> dict[str, Any]:
        """How another process reconnects to this Keep. It holds no data and no secrets.

        Raises:
            ConfigError: The store is in this process's memory.
        """
        config = self._namespace.to_dict()
        if self._namespace.codec.classes.rules.store_excluded:
            config["store_excluded"] = True
        return config

    @classmethod
    def recreate(
        cls,
        config: Mapping[str, Any],
        *,
        types: Iterable[type] = (),
        imports: Iterable[str] = (),
        store_excluded: bool = False,
        **options: Any,
    ) -> Self:
        """Reconnect from `to_dict`. Secrets come from the environment or from `options`."""
        options |= {"imports": imports, "store_excluded": store_excluded}
        return cls(reopen(config, types, options))

    @classmethod
    async def arecreate(
        cls,
        config: Mapping[str, Any],
        *,
        types: Iterable[type] = (),
        imports: Iterable[str] = (),
        store_excluded: bool = False,
        **options: Any,
    ) -> Self:
        """`recreate`, without blocking the event loop."""
        options |= {"imports": imports, "store_excluded": store_excluded}
        return await off_loop(lambda: cls.recreate(config, types=types, **options))

    def close(self) -> None:
        """Wait for async calls under way, then disconnect. On a `namespace()` it does nothing."""
        if self._is_owner:
            self._engine.close()

    async def aclose(self) -> None:
        """`close`, without blocking the event loop."""
        await off_loop(self.close)

    async def arun(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `fn`, which may make many sync calls, on the threads that the async twins use."""
        return await self._engine.workers.submit(partial(fn, *args, **kwargs))

    atranscript = twin(transcript)
    afork_thread = twin(fork_thread)
    asearch_threads = stream_twin(search_threads, batch=1)
    anamespaces = twin(namespaces)
    aerase_thread = twin(erase_thread)
    aredact = twin(redact)
    adump = stream_twin(dump, batch=1)
    arestore = twin(restore)
    acopy_to = twin(copy_to)
    aexport_file = twin(export_file)
    aimport_file = twin(import_file)
    aprune = twin(prune)
    aexpire_threads = twin(expire_threads)
    aupgrade = twin(upgrade)
    asweep = twin(sweep)
    ausage = twin(usage)
    averify = twin(verify)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"Keep({self._namespace})"


def _view(namespace: Namespace, thread_id: str) -> "ThreadView":
    return Keep(namespace, is_owner=False).view(thread_id)


def open(
    uri: str | os.PathLike[str] | None = None,
    *,
    types: Iterable[type] = (),
    imports: Iterable[str] = (),
    store_excluded: bool = False,
    create: bool = True,
    on_event: Callable[[Event], object] | None = None,
    slow_after: float | timedelta | None = None,
    **options: Any,
) -> Keep:
    """Open the storage at `uri`, or else at `STATEKEEP_URI`, or else in `./.statekeep`.

    `types` are classes to register, and `options` override the URI's query.
    `imports` names the packages whose modules may be imported to find a stored class.
    Fields with `exclude=True` and private attributes are stored only with `store_excluded=True`.
    With `create=False`, a store that does not exist raises `NotFoundError`.
    `on_event` is given an `Event` after each call. A call that takes `slow_after` seconds is
    logged. That is 1 by default, though calls to a local store are only timed if either is given.

    Raises:
        ConfigError: The URI or an option is wrong, or the store has other layers.
        PluginError: The URI's backend is not installed, or is broken.
        NewerDataError: A newer release made the store.
        BackendError: The storage cannot be reached.
    """
    options |= {"imports": imports, "store_excluded": store_excluded, "create": create}
    return Keep(open_root(uri, types, {**options, "on_event": on_event, "slow_after": slow_after}))


async def aopen(
    uri: str | os.PathLike[str] | None = None,
    *,
    types: Iterable[type] = (),
    imports: Iterable[str] = (),
    store_excluded: bool = False,
    create: bool = True,
    on_event: Callable[[Event], object] | None = None,
    slow_after: float | timedelta | None = None,
    **options: Any,
) -> Keep:
    """`open`, without blocking the event loop."""
    options |= {"imports": imports, "store_excluded": store_excluded}
    options |= {"on_event": on_event, "slow_after": slow_after}
    return await off_loop(lambda: open(uri, types=types, create=create, **options))
