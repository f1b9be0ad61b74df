"""The options that commands share, and opening the store that they name."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import reduce
from typing import Annotated

import typer

import statekeep
from statekeep import ConfigError, Keep, NotFoundError
from statekeep_cli._terminal import note
from statekeep_cli._wording import a_few

Uri = Annotated[
    str | None,
    typer.Option("--uri", "-u", help="The store. Default: $STATEKEEP_URI, then ./.statekeep."),
]
Namespace = Annotated[
    list[str] | None,
    typer.Option("--namespace", "-n", help="A namespace. Repeat it to go deeper."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Full = Annotated[bool, typer.Option("--full", help="Do not shorten long values.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")]
Limit = Annotated[int | None, typer.Option(min=0, help="Print at most this many.")]
Thread = Annotated[str, typer.Argument(metavar="THREAD", help="A thread's id.")]
TrackName = Annotated[
    str | None, typer.Option(help="A track other than the main one, such as a subgraph's.")
]

_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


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
            hint = " For one inside another, repeat the option: -n a -n b." if "/" in name else ""
            raise NotFoundError(f"There is no namespace {name!r}.{hint}")
        keep = child
    return keep


def point_below(keep: Keep, what: str, or_else: str = "") -> None:
    """Mention any child namespaces, because listings leave out their data."""
    if names := keep.namespaces():
        advice = f"Choose one with -n{or_else}: {a_few(names)}"
        note((f"Namespaces have {what} of their own. {advice}", "dim"))


def duration(text: str, option: str) -> timedelta:
    """A number and a unit. A bare number is seconds."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(s|m|min|h|d|w)?", text.strip())
    seconds = float(match[1]) * _SECONDS[match[2] or "s"] if match else -1
    if not 0 <= seconds <= timedelta.max.days * _SECONDS["d"]:
        raise typer.BadParameter(
            f"{text!r} is not a length of time, such as 90s, 15m, 12h, 30d or 2w.",
            param_hint=option,
        )
    return timedelta(seconds=seconds)


def age(text: str, option: str) -> timedelta | datetime:
    """A duration with its unit, or a date, which is local unless it has a zone."""
    if re.fullmatch(r"[\d.]+", text.strip()):
        # If a bare 30 meant days and were read as seconds, nearly everything would be removed.
        raise typer.BadParameter(f"give a unit, as in {text}d or {text}s.", param_hint=option)
    try:
        return datetime.fromisoformat(text).astimezone()
    except ValueError:
        if re.search(r"\d[-/]\d", text):
            message = f"{text!r} is not a date, such as 2026-01-31."
            raise typer.BadParameter(message, param_hint=option) from None
        return duration(text, option)


def cutoff(text: str, option: str) -> datetime:
    """The moment that an `age` names."""
    given = age(text, option)
    if isinstance(given, datetime):
        return given
    if given.days >= 365_000:
        raise typer.BadParameter(f"{text!r} is over 1,000 years.", param_hint=option)
    return datetime.now(UTC) - given
