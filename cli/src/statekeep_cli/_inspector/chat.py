"""A thread's messages."""

import base64
from typing import Any

from flask import g, redirect, render_template
from werkzeug import Response

from statekeep import FilePart, NotFoundError, ToolResultPart
from statekeep.reading import Place, ThreadView
from statekeep_cli import _catalog
from statekeep_cli._branches import Chosen, choose
from statekeep_cli._inspector import chart, files, live
from statekeep_cli._inspector.links import given, link, number
from statekeep_cli._inspector.paging import numbered, render
from statekeep_cli._inspector.values import download
from statekeep_cli._turns import contents, turns

_MESSAGES = 100
_IMAGES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


def thread() -> Response:
    """Redirect to the thread's chat or to its timeline, whichever has something to show."""
    view = g.keep.view(thread_id := given("thread"))
    is_running = live.recorded_status(g.keep, thread_id) == "running"
    page = "chat" if view.count() or not view.latest() or is_running else "timeline"
    return redirect(link(page, thread=thread_id, mark=g.mark))


def chat() -> str | Response:
    thread_id, track, query = given("thread"), given("track"), given("q").strip()
    whole = _catalog.require(g.keep, thread_id, track or None)
    # The version comes first, so that a write made while the page is read is seen as a change.
    shown: dict[str, Any] = {"target": None, "version": live.version(g.keep, thread_id, track)}
    view = (chosen := _chosen(whole)).view
    for entry in chosen.entries:
        if entry.id == given("branch") and entry.standing != "abandoned":
            where = {"message": entry.id, "removed": int(entry.standing == "removed")}
            return redirect(link("chat", None, thread=thread_id, track=track, **where) + "#at")
    matches = list(view.search(query))
    total = len(matches) if query else view.count()
    last = max(1, -(-total // _MESSAGES))
    page = number("page") or (1 if query else last)
    if given("message") and not query:
        shown["target"] = target = _target(view)
        # A result is shown with its call.
        uses = [use for use in view.tool_uses([target.message]) if use.answered_at == target]
        at = uses[0].called_at if uses and not given("raw") else None
        page = ((at or target).message.number - 1) // _MESSAGES + 1
    paging = numbered(page, last)
    start = (page - 1) * _MESSAGES
    if query:
        shown["matches"] = matches[start : start + _MESSAGES]
    elif given("raw"):
        messages = {each.number: each for each in reversed(view.messages(start, _MESSAGES))}
        stored = enumerate(view.stored(start, _MESSAGES), start + 1)
        shown["raw"] = [(n, messages.get(n), each.value) for n, each in stored]
    else:
        listed = view.messages(start, _MESSAGES)
        shown["turns"] = turns(listed, view.tool_uses(listed))
    latest, saver = view.latest(), g.keep.checkpointer
    recent = saver.history(thread_id, track=latest.track, limit=60, raw=True) if latest else []
    return render(
        "chat.html",
        thread=_catalog.summary(g.keep, thread_id, g.keep.view(thread_id) if track else whole),
        track=track,
        where=_where(),
        chosen=chosen,
        total=total,
        from_state=whole.is_from_state(),
        paging=paging,
        files=files.of_thread(thread_id),
        bars=chart.bars(recent[::-1], len(recent) - 1),
        **shown,
    )


def branches() -> str:
    """What a page of the chat asks for once it has loaded, since this may read every checkpoint."""
    whole = _catalog.require(g.keep, given("thread"), given("track") or None)
    abandoned = {each.id for each in whole.reader().abandoned()}
    versions = []
    if abandoned:
        chosen, start = _chosen(whole), (max(1, number("page")) - 1) * _MESSAGES
        ids = [str(each.id) for each in chosen.view.stored(start, _MESSAGES)]
        # A framework may also keep copies of messages, which are no other versions of them.
        known = {each.id for each in whole.outline()} if given("branch") else {*abandoned, *ids}
        siblings = whole.reader().siblings_of(ids)
        for at, own in enumerate(ids, start + 1):
            others = [each for each in siblings.get(own, ()) if each in known]
            if others[1:] and own in others:
                versions.append((at, others, others.index(own)))
    return render_template("versions.html", versions=versions, count=len(abandoned), where=_where())


def file() -> Response:
    """The bytes of a file in a message, or in a tool's result."""
    message, at = _target(_chosen(g.keep.view(given("thread"), given("track") or None)).view)
    for part in message.parts[at:][:1]:
        values = contents(part) if isinstance(part, ToolResultPart) else [part]
        for value in values[number("item") :][:1]:
            if isinstance(value, FilePart) and value.data is not None:
                return download(value.data)
    raise NotFoundError("That message has no such file.")


def picture(file: FilePart) -> str | None:
    """By the first bytes and not the declared type, so that the browser only ever gets an image."""
    data = file.data or b""
    for start, kind in _IMAGES.items():
        if data.startswith(start) and (kind != "webp" or data[8:12] == b"WEBP"):
            return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return None


def _where() -> dict[str, str]:
    """The arguments that say which messages a page is of."""
    return {key: given(key) for key in ("thread", "track", "branch", "removed", "abandoned")}


def _chosen(view: ThreadView) -> Chosen:
    removed, abandoned = bool(given("removed")), bool(given("abandoned"))
    return choose(view, branch=given("branch"), include_removed=removed, abandoned=abandoned)


def _target(view: ThreadView) -> Place:
    wanted = given("message")
    for position, stored in enumerate(view.stored()):
        # One that speaks in several roles has a suffix for each after the first.
        if stored.id in (wanted, wanted.rpartition("/")[0]):
            found = view.messages(position, 1)
            # Its first role is not shown if that only repeats the instructions.
            for message in [each for each in found if each.id == wanted] or found:
                return Place(message, number("part") - 1)
    raise NotFoundError("That message is no longer in the thread.")


PAGES = {"/thread": thread, "/chat": chat, "/chat/branches": branches, "/file": file}
