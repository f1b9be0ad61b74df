"""keys, get, set and delete."""

import json
import math
import sys
from itertools import islice
from typing import Annotated, Any

import typer

from statekeep import ConfigError, NewerDataError
from statekeep_cli import _catalog
from statekeep_cli._arguments import Json, Limit, Namespace, Uri, duration
from statekeep_cli._opening import note_if_missing, opened, point_below
from statekeep_cli._terminal import hint, note, safe, say, say_json
from statekeep_cli._wording import moment, pretty, relative

Key = Annotated[str, typer.Argument(metavar="KEY")]


def keys(
    start: Annotated[str, typer.Argument(metavar="PREFIX", help="The start of the keys.")] = "",
    prefix: Annotated[str, typer.Option(help="The same as PREFIX.")] = "",
    limit: Limit = None,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """List the Store's keys."""
    with opened(uri, namespace) as keep:
        found, errors = [], []
        for key, entry in islice(keep.store.entries(prefix or start, raw=True), limit):
            found.append(key)
            if isinstance(entry, Exception) and not isinstance(entry, NewerDataError):
                errors.append(entry)
            if not as_json:
                say(safe(key))
        say_json(found) if as_json else point_below(keep, "keys")
    if not found and limit != 0:
        note_if_missing(uri, namespace)
    for error in errors:
        note(("Cannot be read: ", "red"), safe(str(error)))
    if errors:
        raise typer.Exit(1)


def get(
    key: Key,
    as_bytes: Annotated[bool, typer.Option("--bytes", help="Write bytes as they are.")] = False,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Print a key's value."""
    with opened(uri, namespace) as keep:
        entry = _catalog.entry(keep, key)
    if as_bytes:
        if not isinstance(entry.value, bytes | bytearray):
            raise ConfigError(f"The key {key!r} holds a {type(entry.value).__name__}, not bytes.")
        if sys.stdout.isatty():
            raise ConfigError("Bytes are not written to a terminal. Send them to a file with >.")
        sys.stdout.buffer.write(entry.value)
        return
    if as_json:
        say_json(entry.value)
        return
    say(pretty(entry.value))
    if entry.expires_at:
        hint(f"Expires {relative(entry.expires_at)}, at {moment(entry.expires_at)}.")


def set_(
    key: Key,
    value: Annotated[
        str, typer.Argument(metavar="VALUE", help="JSON, or else text. - reads standard input.")
    ],
    text: Annotated[bool, typer.Option("--text", help="Store text, even if it is JSON.")] = False,
    ttl: Annotated[str | None, typer.Option(help="Expire after this long, as in 12h.")] = None,
    uri: Uri = None,
    namespace: Namespace = None,
) -> None:
    """Store a value."""
    given = sys.stdin.read().removeprefix("\ufeff") if value == "-" else value
    parsed = given if text else _parse(given)
    lifetime = None if ttl is None else duration(ttl, "--ttl")
    if ttl is not None and not lifetime:
        raise typer.BadParameter("leave it out for a key that never expires.", param_hint="--ttl")
    with opened(uri, namespace, create=True) as keep:
        keep.store.set(key, parsed, ttl=lifetime)


def _parse(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith(("{", "[")):
            raise ConfigError(
                f"The value looks like JSON but is not: {error}. --text stores it as it is."
            ) from None
        return text


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def delete(key: Key, uri: Uri = None, namespace: Namespace = None) -> None:
    """Remove a key."""
    with opened(uri, namespace) as keep:
        del keep.store[key]
