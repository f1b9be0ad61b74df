"""prune."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import typer

from statekeep import Checkpointer
from statekeep_cli import _catalog
from statekeep_cli._arguments import DryRun, Json, Namespace, Uri, age
from statekeep_cli._opening import existing
from statekeep_cli._terminal import fail_for, hint, progress_bar, say, say_json
from statekeep_cli._wording import counted


def prune(
    thread_id: Annotated[
        str | None, typer.Argument(metavar="THREAD", help="Default: every thread.")
    ] = None,
    keep_last: Annotated[
        int | None, typer.Option(min=1, help="Keep this many checkpoints of each track.")
    ] = None,
    older_than: Annotated[
        str | None,
        typer.Option(
            help="Remove checkpoints older than 30d, or a date. For threads: erase --idle."
        ),
    ] = None,
    finished_tracks: Annotated[
        bool,
        typer.Option(
            "--finished-tracks", help="Also remove the tracks of finished subgraph calls."
        ),
    ] = False,
    dry_run: DryRun = False,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Remove old checkpoints and expired keys. Every thread stays resumable."""
    cutoff = None if older_than is None else age(older_than, "--older-than")
    has_rule = keep_last is not None or cutoff is not None
    if not has_rule and (thread_id is not None or finished_tracks):
        given = "--finished-tracks" if finished_tracks else "THREAD"
        raise typer.BadParameter("give --keep-last or --older-than too.", param_hint=given)
    rules: dict[str, Any] = {"keep_last": keep_last, "older_than": cutoff}
    rules |= {"finished_tracks": finished_tracks, "dry_run": dry_run}
    with existing(uri, namespace) as keep, progress_bar("Pruning") as progress:
        if thread_id is None:
            report = vars(keep.prune(**rules, progress=progress))
        else:
            _catalog.require(keep, thread_id)
            report = _prune_thread(keep.checkpointer, thread_id, rules)
    if as_json:
        say_json({**report, "dry_run": dry_run})
    else:
        _tell(report, dry_run)
        if not has_rule:
            hint("Checkpoints are only removed with --keep-last or --older-than.")
        elif older_than is not None and thread_id is None:
            hint("prune never removes a thread. `statekeep erase --idle` does.")
    fail_for(report["damaged"])


def _prune_thread(saver: Checkpointer, thread_id: str, rules: dict[str, Any]) -> dict[str, Any]:
    """The fields of `Pruning`. The library gives only one, so the rest come from what is left."""
    older_than = rules["older_than"]
    since = datetime.now(UTC) - older_than if isinstance(older_than, timedelta) else older_than
    before = saver.tracks(thread_id)
    count = saver.prune(thread_id, **rules)
    report = {"checkpoints": count, "threads": min(count, 1), "expired_keys": 0, "damaged": []}
    if rules["dry_run"] and rules["finished_tracks"]:
        return report | {"tracks": None, "needed": None}
    after = saver.tracks(thread_id)
    past_the_rules = sum(
        since is None or step.created_at < since
        for track in after
        for step in saver.history(thread_id, track=track, raw=True)[rules["keep_last"] or 1 :]
    )
    needed = max(0, past_the_rules - count) if rules["dry_run"] else past_the_rules
    return report | {"tracks": len(set(before) - set(after)), "needed": needed}


def _tell(report: dict[str, Any], dry_run: bool) -> None:
    removed, kept = ("Would remove", "Would keep") if dry_run else ("Removed", "Kept")
    say(
        f"{removed} {counted(report['checkpoints'], 'checkpoint')} "
        f"from {counted(report['threads'], 'thread')}, "
        f"and {counted(report['expired_keys'], 'expired key')}."
    )
    if tracks := report["tracks"]:
        say(f"That includes all those of {counted(tracks, 'finished subgraph call')}.")
    if needed := report["needed"]:
        older = counted(needed, "older checkpoint")
        say(f"{kept} {older} that a later one needs, as with a LangGraph DeltaChannel.")
