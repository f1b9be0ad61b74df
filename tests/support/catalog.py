"""What must always hold of the thread catalog."""

from contextlib import closing

from statekeep.backend import connect, scan_all
from statekeep.reading import STATUSES


def shown(saver, **options):
    threads = saver.recent_threads(limit=1000, **options).threads
    return sorted((each.thread_id, each.name, each.owner, each.metadata) for each in threads)


def assert_catalog_is_true(keep, owners=()):
    """No thread is hidden, revived, doubled or shown with other info than it has."""
    saver, true = keep.checkpointer, []
    for name in saver.list_threads():
        info = saver.get_thread(name)
        true.append(
            (name, info.name, info.owner, info.metadata) if info else (name, None, None, {})
        )
    assert shown(saver) == true
    for owner in owners:
        assert shown(saver, owner=owner) == [thread for thread in true if thread[2] == owner]


def assert_index_is_true(root, owners=()):
    """The store-wide listings show just what those of each namespace do. This builds the index."""

    def below(keep, path):
        for thread in keep.checkpointer.recent_threads(limit=1000).threads:
            yield thread.model_copy(update={"namespace": path})
        for name in keep.namespaces():
            yield from below(keep.namespace(name), (*path, name))

    def check(wanted, **options):
        found = root.checkpointer.recent_threads(limit=1000, recursive=True, **options).threads
        assert sorted(map(repr, found)) == sorted(map(repr, wanted)), options

    true = list(below(root, ()))
    check(true)
    for status in STATUSES:
        check([thread for thread in true if thread.status == status], status=status)
    for owner in owners:
        check([thread for thread in true if thread.owner == owner], owner=owner)


def catalog_keys(uri):
    with closing(connect(uri)) as backends:
        return [key for key in scan_all(backends.store) if key.startswith(("cards", "recent"))]


def wide_keys(uri):
    return [key for key in catalog_keys(uri) if key.startswith("recent0/")]
