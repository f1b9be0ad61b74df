"""copy, export and import."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

import typer

import statekeep
from statekeep import ConfigError, NotFoundError, Transfer
from statekeep_cli._arguments import Json, Namespace, Uri
from statekeep_cli._opening import existing, is_encrypted, opened, point_below
from statekeep_cli._terminal import note, progress_bar, safe, say, say_json, unreadable
from statekeep_cli._wording import a_few, counted, place

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace data that differs.")]
Decrypt = Annotated[
    bool, typer.Option("--decrypt", help="Allow encrypted data to be written as plain text.")
]

_LEFT_OUT = {
    "branch_messages": ("message", "off the live branches. A backup keeps every branch"),
    "older_checkpoints": ("older checkpoint", "of states. The archive has their messages"),
    "other_records": ("record", "with no message, such as events and snapshots"),
    "zip_files": ("other file", "in the zip, such as images and account details"),
}


def copy(
    source: Annotated[str, typer.Argument(metavar="SRC", help="A URI. Or give --uri.")],
    destination: Annotated[str | None, typer.Argument(metavar="DST", help="A URI.")] = None,
    to_namespace: Annotated[
        list[str] | None, typer.Option(help="The namespace in DST. Default: the same as in SRC.")
    ] = None,
    overwrite: Overwrite = False,
    mirror: Annotated[
        bool, typer.Option("--mirror", help="Overwrite, and remove what only DST has.")
    ] = False,
    decrypt: Decrypt = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
    uri: Annotated[str | None, typer.Option("--uri", "-u", help="In place of SRC.")] = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Copy everything to another store, and verify it. Run it again to resume."""
    if (destination is None) == (uri is None):
        raise typer.BadParameter("give SRC and DST, or --uri and DST.")
    if destination is None:
        source, destination = uri or "", source
    with existing(source, namespace) as origin:
        if is_encrypted(source) and not decrypt:
            _require_encrypted("The source", destination)
        if dry_run and not _exists(destination):
            # An empty store gives the same answer, and a dry run must not create the real one.
            destination, decrypt = "memory://", True
        with (
            opened(destination, to_namespace or namespace, create=True) as target,
            progress_bar("Comparing" if dry_run else "Copying") as progress,
        ):
            report = origin.copy_to(
                target,
                overwrite=overwrite,
                mirror=mirror,
                decrypt=decrypt,
                dry_run=dry_run,
                progress=progress,
            )
    verb = "Copied and verified" if report.is_complete else "Incomplete. Copied"
    _tell(report, "Would copy" if dry_run else verb, as_json, dry_run=dry_run)


def export(
    file: Annotated[str, typer.Argument(metavar="FILE", help="- is standard output.")],
    format: Annotated[
        Literal["backup", "archive", "chat", "rows"],
        typer.Option(
            "--format", "-f", help="A lossless backup, a zip for a person, or JSON Lines."
        ),
    ] = "backup",
    recursive: Annotated[
        bool | None,
        typer.Option("--recursive/--no-recursive", "-r", help="Include the namespaces below."),
    ] = None,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Write the rest, rather than nothing.")
    ] = False,
    decrypt: Decrypt = False,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Write a backup, a person's data or the conversations to a file."""
    is_piped = file == "-"
    is_binary = format in ("backup", "archive")
    if is_piped and is_binary and sys.stdout.isatty():
        what = "A backup" if format == "backup" else "An archive"
        raise ConfigError(f"{what} is binary, so it is not written to a terminal. Name a file.")
    with existing(uri, namespace) as keep:
        is_shallow = format == "chat" if recursive is None else not recursive
        needs_threads = is_shallow and not is_binary
        if needs_threads and keep.namespaces() and not keep.checkpointer.list_threads(limit=1):
            raise ConfigError(
                "There are no threads here, only namespaces. Export all of them with --recursive, "
                f"or choose one with -n: {a_few(keep.namespaces())}"
            )
        with (
            nullcontext() if is_piped and sys.stdout.isatty() else progress_bar("Exporting") as bar
        ):
            report = keep.export_file(
                sys.stdout.buffer if is_piped else file,
                format=format,
                skip_damaged=skip_damaged,
                decrypt=decrypt,
                recursive=recursive,
                progress=bar,
            )
        if is_shallow:
            point_below(keep, "data" if is_binary else "chats", " or add --recursive")
        elif format == "backup" and file.lower().endswith((".json", ".jsonl")):
            note("This is a binary backup, and not JSON. --format chat writes JSON Lines.")
        elif format == "backup" and file.lower().endswith(".zip"):
            note("This is a binary backup, and not a zip. --format archive writes one.")
    noun = "item" if is_binary else "conversation"
    _tell(report, "Exported", as_json, noun, is_quiet=is_piped)


def import_(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A backup or a chat file. - is standard input.")
    ],
    overwrite: Overwrite = False,
    nest: Annotated[
        bool, typer.Option("--nest", help="Put all of the file in the namespace, as it is.")
    ] = False,
    decrypt: Decrypt = False,
    encoding: Annotated[str, typer.Option(help="A chat file's text encoding.")] = "utf-8-sig",
    field: Annotated[
        str | None, typer.Option(help="The field that holds the messages, if several do.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check the file.")] = False,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Import a backup or a chat file. Nothing is written unless the whole file is valid."""

    def check() -> int:
        chosen = None if nest else namespace or ()
        with progress_bar("Checking"):
            return statekeep.check_file(path, encoding=encoding, field=field, namespace=chosen)

    with _on_disk(file) as path:
        if dry_run:
            count = check()
            if as_json:
                say_json({"records": count})
            else:
                part = "" if nest or not namespace else f" for {'/'.join(namespace)!r}"
                say(safe(f"The file is sound, and holds {counted(count, 'record')}{part}."))
            return
        if not _exists(uri):
            # A bad file should not even leave an empty store behind.
            if _is_encrypted_backup(path) and not decrypt:
                _require_encrypted("The backup", uri)
            check()
        with opened(uri, namespace, create=True) as keep, progress_bar("Importing") as progress:
            report = keep.import_file(
                path,
                overwrite=overwrite,
                nest=nest,
                decrypt=decrypt,
                encoding=encoding,
                field=field,
                progress=progress,
            )
    _tell(report, "Imported", as_json)


def _exists(uri: str | None) -> bool:
    try:
        with opened(uri, None):
            return True
    except NotFoundError:
        return False


def _is_encrypted_backup(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(64) == b"statekeep backup encrypted\n"


def _require_encrypted(what: str, uri: str | None) -> None:
    """The core refuses this too, but by then a plain store would be in an encrypted one's way."""
    if not is_encrypted(uri):
        raise ConfigError(
            f"{what} is encrypted, and the destination is not. Use a new store whose URI starts "
            "with encrypted+. To write plain text, pass --decrypt."
        )


@contextmanager
def _on_disk(file: str) -> Iterator[Path]:
    """An import reads its file twice, so a pipe is saved first."""
    if os.path.isfile(file) and file != "-":
        yield Path(file)
        return
    with (
        nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as pipe,
        TemporaryDirectory() as folder,
    ):
        with (path := Path(folder, ".input")).open("wb") as saved:
            shutil.copyfileobj(pipe, saved)
        yield path


def _tell(
    report: Transfer,
    verb: str,
    as_json: bool,
    noun: str = "item",
    *,
    is_quiet: bool = False,
    dry_run: bool = False,
) -> None:
    if as_json and not is_quiet:
        say_json(report)
    else:
        present = f" {report.present:,} already there." if report.present else ""
        (note if is_quiet else say)(f"{verb} {counted(report.written, noun)}.{present}")
        for location in report.removed:
            say(safe(f"{'Would remove' if dry_run else 'Removed'} {place(location)}."))
    for kind, count in report.left_out.items():
        thing, why = _LEFT_OUT.get(kind, ("item", f"of the kind {kind!r}"))
        note(("Left out: ", "yellow"), safe(f"{counted(count, thing)} {why}."))
    for damage in report.damaged:
        note(*unreadable(damage))
    for location in report.conflicts:
        note(("Differs: ", "red"), safe(place(location)))
    for location in report.changed:
        note(("Changed meanwhile: ", "yellow"), safe(place(location)))
    for location in report.only_in_destination:
        note(("Only in the destination: ", "yellow"), safe(place(location)))
    if report.only_in_destination:
        note("What the source lacks was left alone. --mirror removes it.")
    if report.conflicts:
        note("What differs in the destination was left alone. --overwrite replaces it.")
    if report.changed:
        note("Stop the writers, then copy again with --mirror.")
    if not report.is_complete:
        raise typer.Exit(1)
