"""erase."""

from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from statekeep import Expiry, Keep, NotFoundError
from statekeep_cli import _catalog
from statekeep_cli._arguments import DryRun, Json, Namespace, Uri, Yes, as_filter, cutoff
from statekeep_cli._opening import existing
from statekeep_cli._terminal import fail_for, progress_bar, safe, say, say_json
from statekeep_cli._wording import UNCUT, counted, moment, one_line, size


def erase(
    thread_id: Annotated[
        str | None, typer.Argument(metavar="THREAD", help="Default: the whole --namespace.")
    ] = None,
    everything: Annotated[bool, typer.Option("--everything", help="The whole store.")] = False,
    idle: Annotated[
        str | None, typer.Option(help="The threads with no activity for 30d, or since a date.")
    ] = None,
    where: Annotated[
        str | None, typer.Option(help="With --idle, only those whose metadata passes this filter.")
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Remove a thread, the idle threads or a whole namespace for good."""
    if (wanted := as_filter(where)) is not None and idle is None:
        raise typer.BadParameter("--where chooses among the threads of --idle, so give that too.")
    place = f"the namespace {'/'.join(namespace)!r}" if namespace else "the whole store"
    if idle is not None:
        if thread_id is not None or everything:
            raise typer.BadParameter(
                "--idle chooses the threads, so leave out THREAD and --everything."
            )
        if (since := cutoff(idle, "--idle")) > datetime.now(UTC):
            raise typer.BadParameter(f"{idle!r} is in the future.", param_hint="--idle")
        with existing(uri, namespace) as keep:
            place += " and below" if namespace else ""
            return _erase_idle(keep, since, wanted, place, dry_run, yes, as_json)
    if everything == (thread_id is not None or bool(namespace)):
        raise typer.BadParameter("name a thread or a --namespace, or give --idle or --everything.")
    with existing(uri, namespace) as keep:
        if thread_id is None:
            what = f"{place} and everything in it"
            what += f" ({size(keep.usage().total_bytes)})" if dry_run else ""
        elif _catalog.exists(keep, thread_id):
            what = f"the thread {thread_id!r}" + (f" in {place}" if namespace else "")
        else:
            # An erase that was interrupted may have removed the thread but not its other copies.
            if yes and not dry_run:
                keep.erase_thread(thread_id)
            raise NotFoundError(f"There is no thread {thread_id!r}.")
        if not dry_run:
            if not yes:
                _confirm(what)
            with progress_bar("Erasing"):
                if thread_id is None:
                    keep.erase(everything=everything)
                else:
                    keep.erase_thread(thread_id)
    if as_json:
        return say_json({"thread_id": thread_id, "namespace": namespace or [], "dry_run": dry_run})
    return _tell(what, dry_run)


def _erase_idle(
    keep: Keep,
    since: datetime,
    where: dict[str, Any] | None,
    place: str,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    def expire(*, only_count: bool) -> Expiry:
        with progress_bar("Counting" if only_count else "Erasing") as progress:
            # From a fixed moment, so that the time taken to answer adds no thread to the count.
            idle_for = datetime.now(UTC) - since
            return keep.expire_threads(idle_for, where=where, dry_run=only_count, progress=progress)

    def what(report: Expiry) -> str:
        chosen = f" with metadata {one_line(where, UNCUT)}" if where else ""
        return f"{counted(report.threads, 'thread')} idle since {moment(since)}{chosen}, in {place}"

    report = expire(only_count=dry_run or not yes)
    if report.threads and not (dry_run or yes):
        _confirm(what(report))
        report = expire(only_count=False)
    if as_json:
        say_json({**vars(report), "idle_since": since, "dry_run": dry_run})
    else:
        _tell(what(report), dry_run)
    fail_for(report.damaged)


def _confirm(what: str) -> None:
    typer.confirm(safe(f"Erase {what}? This cannot be undone."), abort=True, err=True)


def _tell(what: str, dry_run: bool) -> None:
    say(safe(f"{'Would erase' if dry_run else 'Erased'} {what}."))
