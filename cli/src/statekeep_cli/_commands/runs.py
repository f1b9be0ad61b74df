"""follow and cancel."""

from typing import Annotated

import typer

from statekeep import NotFoundError
from statekeep_cli._arguments import Json, Namespace, Thread, Uri, duration
from statekeep_cli._opening import existing
from statekeep_cli._runs import event_text, is_piece, runs_of
from statekeep_cli._terminal import hint, note, safe, say, say_json, say_json_line, say_piece

_EVENT_FIELDS = "cursor", "run_id", "kind", "data"


def follow(
    thread_id: Thread,
    after: Annotated[
        str | None, typer.Option(metavar="CURSOR", help="Go on after this event of --json.")
    ] = None,
    across_runs: Annotated[
        bool, typer.Option("--across-runs", help="Wait for later runs too, until Ctrl+C.")
    ] = False,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Print what a thread's newest run emits, from its start until it ends."""
    with existing(uri, namespace) as keep:
        event, is_mid_line = None, False
        for event in runs_of(keep).follow(thread_id, after, across_runs=across_runs, raw=True):
            if as_json:
                say_json_line({name: getattr(event, name) for name in _EVENT_FIELDS})
                continue
            if is_mid_line and not is_piece(event):
                say_piece("\n")
                is_mid_line = False
            if event.kind != "data":
                hint(safe(event_text(event)))
            elif text := event_text(event):
                say_piece(text)
                is_mid_line = not text.endswith("\n")
        if event is None and after is None:
            raise NotFoundError(f"The thread {thread_id!r} has no run whose events are kept.")


def cancel(
    thread_id: Thread,
    run_id: Annotated[
        str | None, typer.Option("--run", metavar="ID", help="Only if it is this run.")
    ] = None,
    wait: Annotated[str, typer.Option(help="Wait this long for it to end, as in 30s.")] = "0",
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Stop a thread's run, in whichever process it is."""
    seconds = duration(wait, "--wait").total_seconds()
    with existing(uri, namespace) as keep:
        was_running = runs_of(keep).cancel(thread_id, run_id, wait=seconds)
    if as_json:
        say_json({"thread_id": thread_id, "run_id": run_id, "cancelled": was_running})
    elif was_running:
        say("The run has ended." if seconds else "The run has been asked to stop.")
    else:
        note(safe(f"The thread {thread_id!r} has no {'such ' if run_id else ''}run to stop."))
    if not was_running:
        raise typer.Exit(1)
