"""Finding checkpoints, and comparing their states."""

from collections.abc import Iterator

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


def field_history(view: ThreadView, path: str) -> Iterator[tuple[Step, list[Change]]]:
    """The steps that changed the field at `path`, such as `cart.total`, newest first."""
    values = view.reader().values
    for step in view.steps():
        if step.fields is not None and not any(_is_within(path, name) for name in step.fields):
            continue
        if (new := view.state(step.checkpoint.id)) is None:
            continue
        old = parent_of(view, new)
        after = values(new)
        before = values(old) if old else {} if isinstance(after, dict) else None
        found = [
            each
            for change in changes(before, after, split_above=path)
            for each in _by_message(change)
            if _is_within(each.path, path) or _is_within(path, each.path)
        ]
        if found:
            yield step, found


def _is_within(path: str, outer: str) -> bool:
    quoted = f'["{outer}"]'
    return path in (outer, quoted) or path.startswith((f"{outer}.", f"{outer}[", quoted))


def _by_message(change: Change) -> list[Change]:
    """A new list of messages reads better one by one."""
    added = change.after if change.kind == "added" else None
    if isinstance(added, list) and added and all(map(is_message, added)):
        return [Change("added", f"{change.path}[{n}]", after=item) for n, item in enumerate(added)]
    return [change]
