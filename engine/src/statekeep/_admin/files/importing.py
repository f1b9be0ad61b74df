"""Importing a file, which is checked whole before any of it is stored."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

from statekeep._admin import decryption, dump
from statekeep._admin.chat_ids import ChatIds
from statekeep._admin.ciphers import Cipher, cipher_for, cipher_of
from statekeep._admin.files import backups, chats
from statekeep._admin.files.backups import Origin
from statekeep._admin.files.chats import PlacedChat, ViewOf
from statekeep._admin.inventory import LARGE_BYTES, Meter, Part, Progress, each_result
from statekeep._admin.report import Outcome, Tally, attempt
from statekeep._errors import ConfigError, NotFoundError, WrongTypeError
from statekeep._records import DumpRecord, Transfer
from statekeep._storage.namespace import Namespace
from statekeep._storage.spaces import MESSAGES, NAMESPACES

_Path = str | os.PathLike[str]
_Item = PlacedChat | DumpRecord
_Names = tuple[str, ...]


def check_file(
    path: _Path,
    *,
    encoding: str = "utf-8-sig",
    field: str | None = None,
    namespace: Sequence[str] | None = None,
    keys: Any = None,
) -> int:
    """Read all of a backup or a chat file, and return how many records or chats it has.

    It raises what `Keep.import_file` would raise for the file, and needs no store. Given the path
    of a `namespace`, which is empty for the root, it checks and counts what an import there would
    choose. An encrypted backup needs `keys`, or else `STATEKEEP_KEYS`.
    """
    if isinstance(namespace, str):
        raise WrongTypeError(f"namespace is a list of names, such as [{namespace!r}].")
    items = _read(path, encoding, field, partial(cipher_for, keys=keys))
    return _check(items, None if namespace is None else tuple(namespace))[1]


def load(
    top: Namespace,
    view: ViewOf,
    path: _Path,
    *,
    overwrite: bool,
    nest: bool,
    decrypt: bool,
    keys: Any,
    encoding: str,
    field: str | None,
    progress: Progress | None,
) -> Transfer:
    @cache
    def cipher(layer: str) -> Cipher:
        decryption.check_destination("The backup", layer, top, decrypt)
        if keys is None and decryption.layer_of(top) == layer:
            return cipher_of(top.engine.connection)
        return cipher_for(layer, keys)

    def store(item: _Item) -> Outcome:
        if isinstance(item, PlacedChat):
            namespace = reduce(Namespace.child, item.namespace, top)
            part = Part(namespace, item.namespace, MESSAGES, item.thread_id)
            return attempt(part, lambda: chats.put(namespace, item, view, overwrite))
        part, content = dump.counterpart(top, item), dump.content_of(item)
        if isinstance(content, dump.Value) and content.has_expired:
            return None
        return attempt(part, lambda: dump.put(part, content, overwrite))

    top.engine.declared()
    tally = Tally()
    read = partial(_read, path, encoding, field, cipher)
    chosen, total = _check(read(), None if nest else top.path)
    meter = Meter(progress, range(total))
    chat_ids = cache(partial(ChatIds, top))

    def small_items() -> Iterator[_Item]:
        for item in meter.count(_below(chosen, read())):
            if isinstance(item, PlacedChat):
                placed = chats.place(top, item, chat_ids)
                tally.left_out.update(placed.chat.left_out)
                yield placed
            elif len(item.data) > LARGE_BYTES:
                tally.add(store(item))
            else:
                yield item

    for _, outcome in each_result(store, small_items()):
        tally.add(outcome)
    return tally.report()


def _check(items: Iterable[_Item | Origin], target: _Names | None) -> tuple[_Names, int]:
    """Return which of the file's namespaces is restored to `target`, and how many items it has.

    With no `target`, that is the whole file.
    """
    origin: _Names | None = None
    counts: Counter[_Names] = Counter()
    for item in items:
        if isinstance(item, Origin):
            origin = item.path
            continue
        counts[item.namespace] += 1
        if isinstance(item, DumpRecord):
            dump.content_of(item)
            if item.kind == NAMESPACES:
                counts.setdefault((*item.namespace, item.name), 0)
    if origin is None:
        # A chat file, or an earlier release's backup. With no namespace in it, it fits anywhere.
        origin = () if any(counts) else target or ()
    if target is None or target == origin:
        return (), counts.total()
    nest = "To put all of the file here as it is, pass nest=True or --nest."
    if target[: len(origin)] != origin:
        raise ConfigError(
            f"The backup is of the namespace {'/'.join(origin)!r}, so import it there. {nest}"
        )
    chosen = target[len(origin) :]
    if not (found := [n for path, n in counts.items() if path[: len(chosen)] == chosen]):
        raise NotFoundError(f"The file has no namespace {'/'.join(target)!r} to restore. {nest}")
    return chosen, sum(found)


def _below(chosen: _Names, items: Iterable[_Item | Origin]) -> Iterator[_Item]:
    """Yield the items in or below a namespace, with paths that start there."""
    for item in items:
        if isinstance(item, Origin) or item.namespace[: len(chosen)] != chosen:
            continue
        path = item.namespace[len(chosen) :]
        if isinstance(item, PlacedChat):
            yield item._replace(namespace=path)
        else:
            yield item.model_copy(update={"namespace": path})


def _read(
    path: _Path, encoding: str, field: str | None, cipher: Callable[[str], Cipher]
) -> Iterator[_Item | Origin]:
    with open(path, "rb") as file:
        if not file.seekable():
            raise ConfigError("An import reads its file twice, so it cannot be a pipe.")
        if backups.is_backup(file):
            yield from backups.read(file, cipher)
        else:
            yield from chats.read(Path(path), encoding, field)
