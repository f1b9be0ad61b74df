"""redact."""

import sys
from typing import Annotated

import typer

from statekeep_cli._arguments import Json, Namespace, Thread, Uri
from statekeep_cli._opening import existing
from statekeep_cli._terminal import progress_bar, say, say_json
from statekeep_cli._wording import counted


def redact(
    thread_id: Thread,
    texts: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TEXT]...",
            help="Leave it out to be asked, or to pipe in one text on each line. It then stays "
            "out of your shell's history.",
        ),
    ] = None,
    replacement: Annotated[str, typer.Option(help="What to put in its place.")] = "[redacted]",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the places.")] = False,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Replace a text, such as a card number, in all that a thread holds."""
    with existing(uri, namespace) as keep:
        wanted = _read_texts() if not texts or texts == ["-"] else texts
        with progress_bar("Counting" if dry_run else "Redacting"):
            places = keep.redact(thread_id, wanted, replacement, dry_run=dry_run)
    if as_json:
        return say_json({"places": places, "dry_run": dry_run})
    if not places:
        return say("The thread does not hold that text.")
    return say(f"{'Would redact' if dry_run else 'Redacted'} {counted(places, 'place')}.")


def _read_texts() -> list[str]:
    if sys.stdin.isatty():
        return [typer.prompt("Text to redact (not shown)", hide_input=True, err=True)]
    try:
        lines = sys.stdin.buffer.read().decode("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise typer.BadParameter("standard input must be UTF-8.") from None
    return [line.removesuffix("\r") for line in lines if line.strip()]
