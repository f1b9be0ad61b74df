"""What must always hold of the thread catalog."""

from contextlib import closing

from statekeep.backend import connect, scan_all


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


def catalog_keys(uri):
    with closing(connect(uri)) as backends:
        return [key for key in scan_all(backends.store) if key.startswith(("cards", "recent"))]
