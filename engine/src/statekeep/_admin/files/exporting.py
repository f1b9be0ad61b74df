"""Exporting to a file, which replaces the old one only once it is whole."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

from statekeep._admin import decryption, dump
from statekeep._admin.ciphers import cipher_of
from statekeep._admin.files import archives, backups
from statekeep._admin.files.chats import ViewOf
from statekeep._admin.inventory import Meter, Part, Progress, each_result, tolerant
from statekeep._admin.report import Tally
from statekeep._api.threads import Threads
from statekeep._errors import ConfigError
from statekeep._messages.log import MessageLog
from statekeep._messages.readers import readers
from statekeep._records import Damage, DumpRecord, Transfer
from statekeep._storage.namespace import Namespace
from statekeep._storage.spaces import MESSAGES, NAMESPACES

if TYPE_CHECKING:
    from statekeep._keep import Keep

T = TypeVar("T")
_Target = str | os.PathLike[str] | IO[bytes]
_MessagesOf = Callable[[str], list[Any]]


def export(
    keep: "Keep",
    top: Namespace,
    view: ViewOf,
    target: _Target,
    format: str,
    recursive: bool | None,
    skip_damaged: bool,
    decrypt: bool,
    messages_of: _MessagesOf | None,
    progress: Progress | None,
) -> Transfer:
    if format not in ("backup", "archive", "chat", "rows"):
        raise ConfigError(f"The format is 'backup', 'archive', 'chat' or 'rows', not {format!r}.")
    if format == "backup" and recursive is False:
        raise ConfigError("A backup always includes the namespaces below.")
    if format == "archive" and messages_of:
        raise ConfigError("An archive has all that is stored, so it takes no messages_of.")
    recursive = format != "chat" if recursive is None else recursive
    if messages_of and recursive and format != "backup" and any(top.names(NAMESPACES, page=1)):
        raise ConfigError("messages_of is not told a thread's namespace, so pass recursive=False.")
    layer = None if decrypt else decryption.layer_of(top)
    if layer and format != "backup":
        raise decryption.refusal(f"The store is encrypted, and the format {format!r} is not.")

    def check(damaged: list[Damage]) -> None:
        if not skip_damaged:
            dump.refuse_damage(damaged, " Repair it, or choose to skip what is damaged.")

    if format == "archive":
        with _writing(target) as file:
            return archives.write(keep, top, file, recursive, check, progress)
    tally = Tally()

    def sound(items: Iterable[T | Damage]) -> Iterator[T]:
        for item in items:
            if isinstance(item, Damage):
                tally.add(item)
            else:
                if not (isinstance(item, DumpRecord) and item.kind == NAMESPACES):
                    tally.add(True)
                yield item
        # Raised in here, before a backup gets the end mark that says that it is whole.
        check(tally.damaged)

    if format == "backup":
        pieces = backups.pieces(sound(dump.records(top, progress)), top.path)
        if layer:
            pieces = backups.encrypt(pieces, layer, cipher_of(top.engine.connection))
    else:
        pieces = sound(_lines(top, view, format, recursive, messages_of, progress, tally))
    with _writing(target) as file:
        for piece in pieces:
            file.write(piece)
    return tally.report()


def _lines(
    top: Namespace,
    view: ViewOf,
    format: str,
    recursive: bool,
    messages_of: _MessagesOf | None,
    progress: Progress | None,
    tally: Tally,
) -> Iterator[bytes | Damage]:
    """One text for each thread that has messages."""

    def read(part: Part) -> tuple[bytes | None, int]:
        """Return its text, and how many messages its conversation has off the live branch."""
        log = MessageLog.of(part.namespace, part.name)
        return text(part), 0 if messages_of else log.read(log.count_others)

    def text(part: Part) -> bytes | None:
        if messages_of:
            messages = readers.with_ids(map(readers.Stored, messages_of(part.name)))
        else:
            messages = view(part.namespace, part.name).stored()
        if not messages:
            return None
        if format == "rows":
            return readers.as_rows(part.path, part.name, messages)
        info = Threads(part.namespace).get_thread(part.name, raw=True)
        return readers.as_chat(part.path, part.name, messages, info)

    def threads() -> Iterator[Part]:
        for namespace in top.walk() if recursive else [top]:
            for name in namespace.thread_ids():
                yield Part(namespace, namespace.path[len(top.path) :], MESSAGES, name)

    for _, result in Meter(progress, threads()).count(each_result(tolerant(read), threads())):
        if isinstance(result, Damage):
            yield result
        else:
            tally.left_out["branch_messages"] += result[1]
            if result[0]:
                yield result[0]


@contextmanager
def _writing(target: _Target) -> Iterator[IO[bytes]]:
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    if os.path.exists(target) and not os.path.isfile(target):
        with open(target, "wb") as device:
            yield device
        return
    path = Path(target).resolve()
    try:
        descriptor, draft = tempfile.mkstemp(".partial", ".statekeep-", path.parent)
    except OSError as error:
        error.filename = os.fspath(target)
        raise
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
