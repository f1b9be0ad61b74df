"""du, prune, verify and erase."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from statekeep import Damage, NotFoundError, Pruning, Usage
from statekeep_cli import _catalog
from statekeep_cli._arguments import Json, Limit, Namespace, Uri, age, existing
from statekeep_cli._terminal import note, progress_bar, safe, say, say_json, say_table
from statekeep_cli._wording import counted, size


def du(
    limit: Limit = None, uri: Uri = None, namespace: Namespace = None, as_json: Json = False
) -> None:
    """Stored size by thread, largest first."""
    with existing(uri, namespace) as keep, progress_bar("Measuring") as progress:
        usage = keep.usage(progress=progress)
    levels = list(_levels(usage, ()))
    rows: list[dict[str, Any]] = [
        {"thread_id": thread_id, "namespace": path, "bytes": count}
        for path, level in levels
        for thread_id, count in level.threads.items()
    ]
    rows.sort(key=lambda row: -row["bytes"])
    keys = sum(level.keys for _, level in levels)
    key_bytes = sum(level.key_bytes for _, level in levels)
    damaged = [damage for _, level in levels for damage in level.damaged]
    if as_json:
        totals = {"keys": keys, "key_bytes": key_bytes, "total_bytes": usage.total_bytes}
        say_json({"threads": rows[:limit], **totals, "damaged": damaged})
    else:
        cells = ([size(r["bytes"]), r["thread_id"], "/".join(r["namespace"])] for r in rows[:limit])
        say_table(("SIZE", "THREAD", "NAMESPACE"), cells, right="0")
        parts = f"{counted(len(rows), 'thread')} and {counted(keys, 'key')} ({size(key_bytes)})"
        say((f"{size(usage.total_bytes)} in all", "bold"), f": {parts}.")
    _fail_for(damaged)


def _levels(usage: Usage, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Usage]]:
    yield path, usage
    for name, below in usage.namespaces.items():
        yield from _levels(below, (*path, name))


def _fail_for(damaged: list[Damage]) -> None:
    for damage in damaged:
        note(("Left out: ", "red"), safe(damage.problem))
    if damaged:
        raise typer.Exit(1)


def prune(
    thread_id: Annotated[
        str | None, typer.Argument(metavar="THREAD", help="Default: every thread.")
    ] = None,
    keep_last: Annotated[
        int | None, typer.Option(min=1, help="Keep this many checkpoints of each track.")
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(help="Remove those older than this: 30d, or a date.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Remove old checkpoints and expired keys. Every thread stays resumable."""
    cutoff = None if older_than is None else age(older_than, "--older-than")
    if thread_id is not None and keep_last is None and cutoff is None:
        raise typer.BadParameter("give --keep-last or --older-than.", param_hint="THREAD")
    rules: dict[str, Any] = {"keep_last": keep_last, "older_than": cutoff, "dry_run": dry_run}
    with existing(uri, namespace) as keep, progress_bar("Pruning") as progress:
        if thread_id is None:
            report = keep.prune(**rules, progress=progress)
        else:
            _catalog.require(keep, thread_id)
            count = keep.checkpointer.prune(thread_id, **rules)
            report = Pruning(checkpoints=count, threads=min(count, 1), expired_keys=0, damaged=[])
    if as_json:
        say_json({**vars(report), "dry_run": dry_run})
    else:
        say(
            f"{'Would remove' if dry_run else 'Removed'} "
            f"{counted(report.checkpoints, 'checkpoint')} from {counted(report.threads, 'thread')}"
            f", and {counted(report.expired_keys, 'expired key')}."
        )
        if keep_last is None and cutoff is None:
            note(("Checkpoints are only removed with --keep-last or --older-than.", "dim"))
    _fail_for(report.damaged)


def verify(
    repair: Annotated[
        bool, typer.Option("--repair", help="Set damaged parts aside, and keep the rest.")
    ] = False,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Read everything, and name what is damaged."""
    with existing(uri, namespace) as keep, progress_bar("Verifying") as progress:
        found = keep.verify(repair=repair, progress=progress)
    if as_json:
        say_json(found)
    else:
        for damage in found:
            _say_damage(damage, namespace or [])
        if not found:
            say(("Nothing is damaged.", "green"))
        elif not repair:
            note("--repair sets the damaged parts aside and keeps the rest.")
    if not all(damage.repaired for damage in found):
        raise typer.Exit(1)


def _say_damage(damage: Damage, top: list[str]) -> None:
    say(("Repaired: ", "yellow") if damage.repaired else ("Damaged: ", "red"), safe(damage.problem))
    if damage.repaired and (
        noun := {"messages": "message", "states": "checkpoint"}.get(damage.kind)
    ):
        say(f"  Kept {counted(damage.kept, noun)}.")
    if damage.set_aside:
        where = "/".join([*top, *damage.namespace, "lost+found"])
        say(safe(f"  The old bytes are in the namespace {where!r}, under {damage.set_aside}."))


def erase(
    thread_id: Annotated[
        str | None, typer.Argument(metavar="THREAD", help="Default: the whole --namespace.")
    ] = None,
    everything: Annotated[bool, typer.Option("--everything", help="The whole store.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    uri: Uri = None,
    namespace: Namespace = None,
) -> None:
    """Remove a thread or a whole namespace for good."""
    if everything == (thread_id is not None or bool(namespace)):
        raise typer.BadParameter("name a thread or a --namespace, or else give --everything.")
    with existing(uri, namespace) as keep:
        where = f"the namespace {'/'.join(namespace)!r}" if namespace else "the whole store"
        if thread_id is None:
            what = f"{where} and everything in it"
        elif _catalog.exists(keep, thread_id):
            what = f"the thread {thread_id!r}" + (f" in {where}" if namespace else "")
        else:
            # An erase that was interrupted may have removed the thread but not its other copies.
            if yes:
                keep.erase_thread(thread_id)
            raise NotFoundError(f"There is no thread {thread_id!r}.")
        if not yes:
            typer.confirm(safe(f"Erase {what}? This cannot be undone."), abort=True, err=True)
        with progress_bar("Erasing"):
            if thread_id is None:
                keep.erase(everything=everything)
            else:
                keep.erase_thread(thread_id)
    say(safe(f"Erased {what}."))
