"""The options that commands share, and their lengths of time and filters."""

import json
import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import typer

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

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


def as_filter(text: str | None) -> dict[str, Any] | None:
    """The value of --where."""
    if text is None:
        return None
    try:
        if isinstance(wanted := json.loads(text), dict):
            return wanted
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"it is not JSON: {error}.", param_hint="--where") from None
    raise typer.BadParameter('give a JSON object, as in {"plan": "free"}.', param_hint="--where")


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
