"""A thread's checkpoints: one at a time, or all that changed one field."""

from typing import Any

from flask import g

from statekeep import NotFoundError
from statekeep.reading import is_message, read_message
from statekeep_cli import _catalog
from statekeep_cli._inspector import chart, tree
from statekeep_cli._inspector.links import given
from statekeep_cli._inspector.paging import cursor, page_of, render
from statekeep_cli._inspector.values import addresser, fingerprint, parts_of
from statekeep_cli._states import compare, field_history, find, parent_of
from statekeep_cli._turns import Turn, turns

_STEPS_AROUND = 20
_MOST_CHANGES = 100


def timeline() -> str:
    thread_id, track = given("thread"), given("track") or None
    view = _catalog.require(g.keep, thread_id, track)
    latest = view.latest()
    shown: dict[str, Any] = {
        "thread": _catalog.summary(g.keep, thread_id, g.keep.view(thread_id) if track else view),
        "track": latest and latest.track,
        "as_turns": _as_turns,
    }
    if not latest:
        return render("timeline.html", saved=None, **shown)
    if field := given("field").strip():
        ids = [step.id for step in view.history()]
        if (after := cursor()) and after not in ids:
            raise NotFoundError("The checkpoint that this page starts from has been removed.")
        steps = field_history(view, field, ids.index(after) if after else None)
        found, paging = page_of(steps, lambda pair: pair[0].checkpoint.id)
        return render("field.html", field=field, found=found, paging=paging, **shown)
    saved, history = find(view, thread_id, given("at") or None), view.history()
    at = next((n for n, step in enumerate(history) if step.id == saved.checkpoint.id), None)
    if at is None:
        raise NotFoundError("That checkpoint has just been removed.")
    parent = parent_of(view, saved)
    changes, bookkeeping = compare(view, parent, saved)
    nearby = list(view.steps(max(0, at - _STEPS_AROUND), at + _STEPS_AROUND + 1))
    where = {"thread": thread_id, "track": latest.track, "at": saved.checkpoint.id}
    for part, value in parts_of(saved).items():
        address = addresser({**where, "part": part, "v": fingerprint(saved)})
        shown[part] = tree.branch(value, address) if value or part == "state" else []
    return render(
        "timeline.html",
        tracks=g.keep.checkpointer.tracks(thread_id),
        saved=saved,
        parent=parent,
        history=history,
        at=at,
        step=next(step for step in nearby if step.number == at + 1),
        nearby=nearby,
        bars=chart.bars(history, at),
        changes=changes[:_MOST_CHANGES],
        change_count=len(changes),
        bookkeeping=bookkeeping[:_MOST_CHANGES],
        **shown,
    )


def _as_turns(value: Any) -> list[Turn]:
    return turns(read_message(value)) if is_message(value) else []


PAGES = {"/timeline": timeline}
