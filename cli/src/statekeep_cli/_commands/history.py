"""history and diff."""

from itertools import islice
from typing import Annotated, Any

import typer

from statekeep.reading import Step, is_message
from statekeep_cli import _catalog
from statekeep_cli._arguments import Full, Json, Limit, Namespace, Thread, TrackName, Uri
from statekeep_cli._changes import Change
from statekeep_cli._opening import opened
from statekeep_cli._states import compare, field_history, find, parent_of
from statekeep_cli._terminal import hint, note, safe, say, say_json, say_table
from statekeep_cli._text_changes import differing
from statekeep_cli._turns import gist_of
from statekeep_cli._wording import (
    UNCUT,
    a_few,
    counted,
    moment,
    one_line,
    size,
)

_HEADINGS = "CHECKPOINT", "SAVED", "SIZE", "NODE", "CHANGED", "BRANCHED FROM", "BRANCH", "METADATA"


def history(
    thread_id: Thread,
    track: TrackName = None,
    field: Annotated[
        str | None, typer.Option(help="Only how this field changed, as in cart.total.")
    ] = None,
    limit: Limit = None,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """List a thread's checkpoints, newest first, with the nodes and fields of each."""
    with opened(uri, namespace) as keep:
        view = _catalog.require(keep, thread_id, track)
        if field is not None:
            return _say_field(list(islice(field_history(view, field), limit)), field, as_json)
        steps = list(islice(view.steps(), limit))
        if as_json:
            return say_json(list(map(_as_json, steps)))
        latest = view.latest()
        others = [
            name for name in keep.checkpointer.tracks(thread_id) if latest and name != latest.track
        ]
    rows = (
        [
            step.checkpoint.id,
            moment(step.checkpoint.created_at),
            size(step.checkpoint.size),
            ", ".join(step.nodes),
            ", ".join(step.fields or ()),
            step.checkpoint.parent_id or "" if step.is_fork else "",
            "abandoned" if step.is_abandoned else "",
            one_line(step.checkpoint.metadata) if step.checkpoint.metadata else "",
        ]
        for step in steps
    )
    say_table(_HEADINGS, rows, right="2")
    if not latest:
        note("There are no checkpoints.")
    if others:
        hint(f"{counted(len(others), 'other track')}, for --track: {a_few(others)}")
    return None


def _as_json(step: Step) -> dict[str, Any]:
    more = {name: value for name, value in vars(step).items() if name != "checkpoint"}
    return vars(step.checkpoint) | more


def _say_field(found: list[tuple[Step, list[Change]]], field: str, as_json: bool) -> None:
    if as_json:
        say_json([_as_json(s) | {"changes": [c._asdict() for c in each]} for s, each in found])
        return
    for step, each in found:
        facts = moment(step.checkpoint.created_at), *step.nodes, "abandoned" * step.is_abandoned
        say((safe(step.checkpoint.id), "bold"), ("  " + safe("  ".join(facts)).rstrip(), "dim"))
        _say_changes(each, 160)
    if not found:
        note(safe(f"No checkpoint changes {field!r}."))


def diff(
    thread_id: Thread,
    first: Annotated[
        str | None, typer.Argument(metavar="FROM", help="Default: the latest one's parent.")
    ] = None,
    second: Annotated[str | None, typer.Argument(metavar="TO", help="Default: the latest.")] = None,
    track: TrackName = None,
    full: Full = False,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Compare two checkpoints. The start or the end of an id is enough."""
    with opened(uri, namespace) as keep:
        view = _catalog.require(keep, thread_id, track)
        new = find(view, thread_id, second)
        old = parent_of(view, new) if first is None else find(view, thread_id, first)
    found, bookkeeping = compare(view, old, new)
    found += bookkeeping if full or as_json else []
    start, end = old.checkpoint.id if old else None, new.checkpoint.id
    if as_json:
        return say_json({"from": start, "to": end, "changes": [c._asdict() for c in found]})
    say((safe(f"{start or '(no earlier checkpoint)'} → {end}"), "bold"))
    _say_changes(found, UNCUT if full else 160)
    if bookkeeping and not full:
        say((f"{counted(len(bookkeeping), 'change')} to bookkeeping: --full shows them.", "dim"))
    elif not found:
        say("The states are the same.")
    return None


def _say_changes(found: list[Change], length: int) -> None:
    for kind, path, before, after in found:
        if kind == "changed":
            old, new = (
                [
                    (safe(text), "yellow reverse" if is_changed else "yellow")
                    for text, is_changed in side
                ]
                for side in differing(before, after, length)
            )
            say((safe(f"~ {path}: "), "yellow"), *old, (" → ", "yellow"), *new)
        elif kind == "added":
            say((safe(f"+ {path}: {_gist(after, length)}"), "green"))
        else:
            say((safe(f"- {path}: {_gist(before, length)}"), "red"))


def _gist(value: Any, length: int) -> str:
    """A value in one line. A message is summarized, since its JSON starts with ids and such."""
    if length == UNCUT or not is_message(value):
        return one_line(value, length)
    return "({}) {}".format(*gist_of(value))
