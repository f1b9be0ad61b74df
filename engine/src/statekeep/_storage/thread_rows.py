"""Removing the rows and logs that plugins keep for a thread."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from statekeep._errors import ConflictError, CorruptDataError, StaleError
from statekeep._storage import saved_index, shared_rows
from statekeep._storage.namespace import Namespace
from statekeep._storage.row_ownership import Owner, RowLinks, end_life, thread_prefix, unwrap
from statekeep._storage.rows import Row, Rows
from statekeep._storage.spaces import INDEXES, LIVES, Declared
from statekeep_core import ANY, in_parallel


def remove_of_thread(namespace: Namespace, thread_id: str, spaces: dict[str, Declared]) -> None:
    """Delete a thread's rows and logs in these spaces."""
    namespace.engine.spaces.update({name: space.space for name, space in spaces.items()})
    if spaces.pop(LIVES.name, None):
        end_life(namespace, thread_id)
    links = list(RowLinks(namespace).each(thread_id)) if spaces.pop(INDEXES.name, None) else []
    linked = defaultdict[str, set[str]](set)
    for link in links:
        linked[link.space].update(link.rows)

    def is_ours(space: str, name: str, found: tuple[Row, Owner | None] | None) -> bool:
        if found is None:
            return name in linked[space]
        return found[1] is not None and found[1].thread_id == thread_id

    for space in spaces.values():
        own = list(namespace.names(space.name, thread_prefix(thread_id)))
        saved_index.change(namespace, space, own, partial(_remove_all, namespace, space.name))
        # If a link is damaged, any row may be the thread's.
        is_unsure = not space.is_log and not all(link.thread_id for link in links)
        names = namespace.names(space.name) if is_unsure else linked[space.name]
        remove_rows(namespace, space, names, partial(is_ours, space.name))
        if space.is_shared:
            for group in set(map(shared_rows.group_of, linked[space.name])):
                shared_rows.free(namespace, space.name, group)
    RowLinks(namespace).drop(links)


def remove_rows(
    namespace: Namespace,
    space: Declared,
    names: Iterable[str],
    is_doomed: Callable[[str, tuple[Row, Owner | None] | None], bool],
) -> None:
    """Delete each row for which `is_doomed(name, (row, owner))`. It gets None for damage."""
    rows, store = Rows(namespace, space.name), namespace.engine.store

    def remove(name: str) -> None:
        key = namespace.key(space.name, name)
        try:
            row = rows.stored(name)
            if row and is_doomed(name, (row, unwrap(space.name, row.data)[0])):
                store.delete(key, row.version)
        except CorruptDataError:
            if is_doomed(name, None):
                store.delete(key, ANY)
        except ConflictError:
            raise StaleError from None

    def remove_all(group: list[str]) -> None:
        list(in_parallel(lambda name: rows.contend(name, partial(remove, name)), group))

    saved_index.change(namespace, space, names, remove_all)


def _remove_all(namespace: Namespace, space: str, names: list[str]) -> None:
    list(in_parallel(partial(namespace.remove, space), names))
