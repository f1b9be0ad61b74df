"""Looking at what a fork stored."""

from statekeep._messages.log import MessageLog
from statekeep._states.log import StateLog


def stored_bytes(keep):
    """All of a namespace's data, with its deltas applied and nothing compressed."""
    found = [record.data for record in keep.dump()]
    for name in keep.checkpointer.list_threads():
        for log in (kind.of(keep._namespace, name) for kind in (StateLog, MessageLog)):
            found += log.read(lambda log=log: list(log.values()))
        found.append(repr(keep.checkpointer.get_thread(name, raw=True)).encode())
    return b"\n".join(found)


def texts(messages):
    return [message.text for message in messages]


def id_of(keep, thread_id, text):
    """The id of the message, on any branch, that says this."""
    view = keep.view(thread_id)
    return next(m.id for m in view.with_removed() + view.abandoned() if m.text == text)
