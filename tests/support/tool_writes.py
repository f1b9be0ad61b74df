"""What a run's tools write is refused once the run's user has been erased."""

import contextvars
from functools import partial

import pytest

import statekeep
from support.runs import causes, elsewhere


def assert_tools_are_guarded(run, uri):
    """`run(keep, tool)` runs one turn on the thread "chat", in which the model calls `tool`.

    `tool` is async. It awaits its argument, if it is given one, between the erase and its writes.
    The user is erased in a first turn and in a later one, and each time a new run then works.
    """
    with statekeep.open(uri) as root, statekeep.open(uri) as other:
        ann, refused = root.namespace("ann"), []
        writes = [
            partial(ann.store.aset, "likes", "tea"),
            partial(ann.namespace("notes").conversation("diary").aadd_messages, ["tea"]),
        ]

        async def remember(reread=None):
            for write in writes:
                await write()

        async def remember_too_late(reread=None):
            elsewhere(other.namespace("ann").erase)
            if reread:
                await reread()
            for write in writes:
                try:
                    await write()
                except statekeep.ErasedError:
                    refused.append(write)

        for _ in range(2):
            with pytest.raises(Exception) as caught:  # noqa: PT011
                contextvars.Context().run(run, ann, remember_too_late)
            assert (refused, root.namespaces()) == (writes, []), set(causes(caught.value))
            refused.clear()
            contextvars.Context().run(run, ann, remember)
            assert (ann.store["likes"], ann.checkpointer.list_threads()) == ("tea", ["chat"])
