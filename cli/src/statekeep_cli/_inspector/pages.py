"""The pages. Each reads only what it shows, and none writes."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from flask import Blueprint, g, redirect, render_template
from werkzeug import Response

from statekeep import Entry, NewerDataError, NotFoundError
from statekeep_cli import _catalog
from statekeep_cli._chat import as_turn, is_message, paired
from statekeep_cli._inspector import chart, tree
from statekeep_cli._inspector.links import given, link, number
from statekeep_cli._states import Track, compare
from statekeep_cli._transcript import Transcript, mentions

T = TypeVar("T")

pages = Blueprint("pages", __name__)

_ROWS = 50
_MESSAGES = 100
# Extra messages to read, so that a tool call at the end of a page is shown with its result.
_LOOK_AHEAD = 20
_STEPS_AROUND = 20
_MOST_CHANGES = 100
_MOST_NAMESPACES = 30


class Paging(NamedTuple):
    number: int
    has_next: bool
    #: The number of the last page, where that is cheap to know.
    last: int | None = None


def _page_of(items: Iterable[T]) -> tuple[list[T], Paging]:
    page = max(1, number("page"))
    found = list(islice(items, (page - 1) * _ROWS, page * _ROWS + 1))
    return found[:_ROWS], Paging(page, len(found) > _ROWS)


def _render(template: str, **values: Any) -> str:
    below = g.keep.namespaces()
    return render_template(
        template, below=below[:_MOST_NAMESPACES], below_count=len(below), q=given("q"), **values
    )


@pages.get("/")
def threads() -> str:
    deep = bool(given("deep"))
    ids, paging = _page_of(_catalog.thread_ids(g.keep, search=given("q"), deep=deep))
    rows = list(_catalog.summaries(g.keep, ids))
    return _render("threads.html", rows=rows, paging=paging, deep=deep)


@pages.get("/namespaces")
def namespaces() -> str:
    names, paging = _page_of(name for name in g.keep.namespaces() if mentions(name, given("q")))
    return _render("namespaces.html", names=names, paging=paging)


@pages.get("/thread")
def thread() -> Response:
    """Redirect to the thread's chat or to its timeline, whichever has something to show."""
    thread_id = given("thread")
    has_chat = Transcript(g.keep, thread_id).count or not Track(g.keep, thread_id).latest
    return redirect(link("chat" if has_chat else "timeline", thread=thread_id))


@pages.get("/chat")
def chat() -> str:
    thread_id, search = given("thread"), given("q")
    _catalog.require(g.keep, thread_id)
    transcript = Transcript(g.keep, thread_id)
    matches = transcript.search(search) if search else None
    total = transcript.count if matches is None else len(matches)
    last = max(1, -(-total // _MESSAGES))
    page = min(last, number("page") or (1 if search else last))
    start = (page - 1) * _MESSAGES
    if matches is None:
        lines = transcript.lines(start, _MESSAGES + _LOOK_AHEAD)
    else:
        lines = matches[start : start + _MESSAGES]
    turns = [line.turn() for line in lines]
    if matches is None:
        turns = turns if given("raw") else paired(turns)
        turns = [turn for turn in turns if turn.number <= start + _MESSAGES]
    recent = Track(g.keep, thread_id).history(60)
    return _render(
        "chat.html",
        thread=_catalog.summary(g.keep, thread_id),
        turns=turns,
        raw={line.number: line.message for line in lines} if given("raw") else None,
        total=total,
        per_page=_MESSAGES,
        from_state=bool(transcript.from_state),
        paging=Paging(page, page < last, last),
        bars=chart.bars(recent[::-1], len(recent) - 1),
    )


@pages.get("/timeline")
def timeline() -> str:
    thread_id = given("thread")
    _catalog.require(g.keep, thread_id)
    summary = _catalog.summary(g.keep, thread_id)
    track = Track(g.keep, thread_id, given("track") or None)
    if not track.latest:
        return _render("timeline.html", thread=summary, saved=None)
    saved = track.find(given("at") or None)
    steps = track.history()[::-1]
    at = next((n for n, step in enumerate(steps) if step.id == saved.checkpoint.id), None)
    if at is None:
        raise NotFoundError("That checkpoint has just been removed.")
    parent = track.parent(saved)
    found, bookkeeping = compare(parent, saved)

    def nodes(part: str, value: Any) -> list[tree.Node]:
        where = {"thread": thread_id, "track": track.name, "at": saved.checkpoint.id, "part": part}
        return tree.branch(value, _addresser(where)) if value or part == "state" else []

    return _render(
        "timeline.html",
        thread=summary,
        tracks=g.keep.checkpointer.tracks(thread_id),
        track=track.name,
        saved=saved,
        parent=parent,
        steps=steps,
        at=at,
        nearby=range(max(0, at - _STEPS_AROUND), min(len(steps), at + _STEPS_AROUND + 1))[::-1],
        bars=chart.bars(steps, at),
        changes=found[:_MOST_CHANGES],
        change_count=len(found),
        bookkeeping=bookkeeping[:_MOST_CHANGES],
        as_message=lambda value: as_turn(0, value) if is_message(value) else None,
        state=nodes("state", saved.state),
        metadata=nodes("metadata", saved.checkpoint.metadata),
        attachments=nodes("attachments", saved.attachments),
    )


@pages.get("/keys")
def keys() -> str:
    names, paging = _page_of(key for key in g.keep.store if mentions(key, given("q")))
    rows: list[tuple[str, Entry | None, str | None]] = []
    for name in names:
        try:
            if entry := g.keep.store.entry(name, raw=True):
                rows.append((name, entry, None))
        except NewerDataError as error:
            rows.append((name, None, str(error)))
    return _render("keys.html", rows=rows, paging=paging)


@pages.get("/key")
def key() -> str:
    name = given("key")
    entry = _catalog.entry(g.keep, name)
    nodes = tree.branch(entry.value, _addresser({"key": name}))
    return _render("key.html", key=name, entry=entry, nodes=nodes)


@pages.get("/branch")
def branch() -> str:
    """The HTML for one branch of a tree, which inspector.js fetches when it is opened."""
    where = {name: given(name) for name in ("key", "thread", "track", "at", "part")}
    if where["key"]:
        value = _catalog.entry(g.keep, where["key"]).value
    else:
        saved = Track(g.keep, where["thread"], where["track"]).find(where["at"])
        parts = {"metadata": saved.checkpoint.metadata, "attachments": saved.attachments}
        value = parts.get(where["part"], saved.state)
    path = given("path")
    nodes = tree.branch(tree.descend(value, path), _addresser(where), path, number("start"), 2)
    return render_template("branch.html", nodes=nodes)


def _addresser(where: dict[str, str]) -> tree.Addresser:
    return lambda path, start: link("branch", None, path=path, start=start, **where)
