"""What every adapter owes to tools that know no framework."""

import statekeep


def walk(keep):
    yield keep
    for name in keep.namespaces():
        yield from walk(keep.namespace(name))


def pruned_copy(uri, target):
    """Copy a store to `target`, prune the copy as far as it goes, and return `target`."""
    with statekeep.open(uri) as source, statekeep.open(target) as copy:
        copy.restore(source.dump())
        for keep in walk(copy):
            for thread_id in keep.checkpointer.list_threads():
                keep.checkpointer.prune(thread_id, keep_last=1)
    return target


def assert_is_one_thread(keep, thread_id):
    """`keep` lists this thread alone, and deleting it leaves nothing behind."""
    assert keep.checkpointer.list_threads() == [thread_id]
    keep.checkpointer.delete_thread(thread_id)
    assert list(keep.dump()) == []
