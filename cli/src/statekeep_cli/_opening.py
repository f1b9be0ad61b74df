"""Opening the store and the namespace that a command names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

import statekeep
from statekeep import ConfigError, Keep, NotFoundError
from statekeep_cli._terminal import hint, note
from statekeep_cli._wording import a_few

_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


@contextmanager
def opened(uri: str | None, namespace: list[str] | None, *, create: bool = False) -> Iterator[Keep]:
    """Open the namespace. If something is not found and the namespace is empty, say so."""
    if uri and "://" not in uri and uri.endswith(_SQLITE_SUFFIXES) and not os.path.isdir(uri):
        raise ConfigError(
            f"A bare path is a folder. For SQLite, write sqlite:///{uri}. "
            "If a folder is meant, end the path with a slash."
        )
    with statekeep.open(uri, create=create) as root:
        try:
            yield reduce(Keep.namespace, namespace or (), root)
        except NotFoundError:
            if not create:
                _require_namespace(root, namespace)
            raise


@contextmanager
def existing(uri: str | None, namespace: list[str] | None) -> Iterator[Keep]:
    """Like `opened`, but refuse a namespace that does not exist, since it may be misspelt."""
    with opened(uri, None) as root:
        yield _require_namespace(root, namespace)


def is_encrypted(uri: str | None) -> bool:
    given = os.environ.get("STATEKEEP_URI", "") if uri is None else uri
    scheme, has_scheme, _ = given.strip().lower().partition("://")
    return bool(has_scheme) and "encrypted" in scheme.split("+")


def note_if_missing(uri: str | None, namespace: list[str] | None) -> None:
    """Say so if a listing was empty because its namespace does not exist."""
    try:
        if namespace:
            with existing(uri, namespace):
                pass
    except NotFoundError as error:
        note(str(error))


def _require_namespace(root: Keep, path: list[str] | None) -> Keep:
    keep = root
    for name in path or ():
        child = keep.namespace(name)
        if name not in keep.namespaces():
            advice = " For one inside another, repeat the option: -n a -n b." if "/" in name else ""
            raise NotFoundError(f"There is no namespace {name!r}.{advice}")
        keep = child
    return keep


def point_below(keep: Keep, what: str, or_else: str = "") -> None:
    """Mention any child namespaces, because listings leave out their data."""
    if names := keep.namespaces():
        hint(f"Namespaces have {what} of their own. Choose one with -n{or_else}: {a_few(names)}")
