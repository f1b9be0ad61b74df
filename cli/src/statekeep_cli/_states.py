"""Finding checkpoints, and comparing their states."""

import json
from collections.abc import Iterator
from typing import Any

from statekeep import NotFoundError, SavedState
from statekeep.reading import Step, ThreadView, is_message
from statekeep_cli._changes import Change, changes

#: The program's changes, and those that a framework makes for its own purposes at every step.
Comparison = tuple[list[Change], list[Change]]


def find(view: ThreadView, thread_id: str, wanted: str | None) -> SavedState:
    """Find a checkpoint by its id or a unique start or end of it. With no id, the latest."""
    if saved := view.state(wanted):
        return saved
    subject = f"The thread {thread_id!r} has"
    if wanted is None or not view.latest():
        raise NotFoundError(f"{subject} no checkpoints.")
    ids = [c.id for c in view.history() if c.id.startswith(wanted) or c.id.endswith(wanted)]
    if len(ids) == 1 and (saved := view.state(ids[0])):
        return saved
    problem = f"{len(ids):,} checkpoints that match" if ids else "no checkpoint"
    raise NotFoundError(f"{subject} {problem} {wanted!r}.")


def parent_of(view: ThreadView, saved: SavedState) -> SavedState | None:
    """The checkpoint that `saved` was built on, unless it has none or that was pruned."""
    return view.state(saved.checkpoint.parent_id) if saved.checkpoint.parent_id else None


def compare(view: ThreadView, old: SavedState | None, new: SavedState) -> Comparison:
    """Without an `old` state, each part of the new one counts as added."""
    is_bookkeeping = view.reader().is_bookkeeping
    blank = type(new.state)() if isinstance(new.state, dict | list) else None
    if isinstance(new.state, dict) and any(is_bookkeeping(str(key)) for key in new.state):
        # The program's own fields are one level down.
        blank = {key: {} for key in new.state if not is_bookkeeping(str(key))}
    own, bookkeeping = list[Change](), list[Change]()
    for change in changes(old.state if old else blank, new.state):
        (bookkeeping if is_bookkeeping(change.path) else own).extend(_by_message(change))
    return own, bookkeeping


def field_history(
    view: ThreadView, path: str, stop: int | None = None
) -> Iterator[tuple[Step, list[Change]]]:
    """The steps before `stop` that changed the field at `path`, newest first.

    The path starts at the program's own fields, as in `cart.total`, or is one that a diff shows.
    """
    values, latest = view.reader().values, view.state()
    state, own = (latest.state, values(latest)) if latest else (None, None)
    is_of_state = _starts_in(path, state) and not _starts_in(path, own)
    if is_of_state:
        values = _whole_state
    for step in view.steps(0, stop):
        can_tell = step.fields is not None and isinstance(own, dict) and not is_of_state
        if can_tell and not any(_is_within(path, name) for name in step.fields or ()):
            continue
        if (new := view.state(step.checkpoint.id)) is None:
            continue
        old = parent_of(view, new)
        after = values(new)
        before = values(old) if old else type(after)() if isinstance(after, dict | list) else None
        found = [
            each
            for change in changes(before, after, split_above=path)
            for each in _by_message(change)
            if _is_within(each.path, path) or _is_within(path, each.path)
        ]
        if found:
            yield step, found


def _whole_state(saved: SavedState) -> Any:
    return saved.state


def _starts_in(path: str, state: Any) -> bool:
    return isinstance(state, dict) and any(_is_within(path, str(name)) for name in state)


def _is_within(path: str, outer: str) -> bool:
    """`outer` is a path, or the name of a top-level field."""
    brackets = f"[{json.dumps(outer, ensure_ascii=False)}]", f"[{outer}]"
    return path == outer or path.startswith((f"{outer}.", f"{outer}[", *brackets))


def _by_message(change: Change) -> list[Change]:
    """A new list of messages reads better one by one."""
    added = change.after if change.kind == "added" else None
    if isinstance(added, list) and added and all(map(is_message, added)):
        return [Change("added", f"{change.path}[{n}]", after=item) for n, item in enumerate(added)]
    return [change]
