"""The tasks of a LangGraph checkpoint: those that have written, and those that are still due."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from statekeep import SavedState
from statekeep_readers._data import as_dict, as_list

# What a task writes without having finished.
_UNFINISHED = "__error__", "__interrupt__", "__resume__", "__error_source_node__"
_PULLED = re.compile(r"~__pregel_pull, (.*?)(?:, \d{10}.*)?$", re.DOTALL)
_SENT = re.compile(r"~__pregel_push, (\d{10})")


class Write(NamedTuple):
    task_id: str
    #: A thread that was copied from another saver has a rank here.
    path: str | int
    channel: str
    value: Any


class Task(NamedTuple):
    node: str
    #: Empty if it has written nothing.
    id: str = ""
    #: "done", "failed", "cancelled", "interrupted" or "pending".
    outcome: str = "pending"
    #: Its error, or what it asks by the id of each interrupt.
    detail: Any = None
    #: Which of the step's Sends it is, from 0.
    send: int | None = None
    #: It is a `@task` that its node called.
    is_call: bool = False

    @property
    def label(self) -> str:
        notes = [] if self.send is None else [f"Send {self.send + 1}"]
        notes += ["in a task"] if self.is_call else []
        return f" ({', '.join(notes)})" if notes else ""


def writes(saved: SavedState) -> Iterator[Write]:
    """In the order in which they were last written. Each is `[path, channel, value]`."""
    for key, write in saved.attachments.items():
        if isinstance(write, list) and len(write) == 3:
            yield Write(key.rpartition("/")[0], write[0], str(write[1]), write[2])


def written_tasks(saved: SavedState) -> list[Task]:
    sends, due = _sends(saved), _triggered(saved)
    tasks: dict[str, Task] = {}
    for task_id, path, channel, value in writes(saved):
        if not task_id.strip("0-"):
            continue  # the run's input, which belongs to no task
        if (task := tasks.get(task_id)) is None:
            task = _task(task_id, str(path), sends, due)
        if channel == "__error__":
            outcome = "cancelled" if str(value).startswith("CancelledError") else "failed"
            task = task._replace(outcome=outcome, detail=value)
        elif channel == "__interrupt__":
            asked = {
                str(as_dict(each).get("id") or each): as_dict(each).get("value", each)
                for each in as_list(value)
            }
            task = task._replace(outcome="interrupted" if asked else "pending", detail=asked)
        elif channel not in _UNFINISHED:
            task = task._replace(outcome="done")
        tasks[task_id] = task
    return list(tasks.values())


def pending_tasks(saved: SavedState) -> list[Task]:
    """All but those that are done. If all are, the step was not completed, so they count."""
    written = written_tasks(saved)
    started = {(task.node, task.send) for task in written if not task.is_call}
    due = [*map(Task, _triggered(saved)), *(Task(n, send=i) for i, n in enumerate(_sends(saved)))]
    tasks = [task for task in written if task.outcome != "done"]
    tasks += (task for task in due if (task.node, task.send) not in started)
    return tasks or due


def has_pending_start(saved: SavedState) -> bool:
    return "__start__" in saved.state["channel_values"]


def _task(task_id: str, path: str, sends: list[str], due: list[str]) -> Task:
    is_call = path.startswith("~__pregel_push, ~")
    if (sent := _SENT.search(path)) and int(sent[1]) < len(sends):
        return Task(sends[int(sent[1])], task_id, send=int(sent[1]), is_call=is_call)
    if pulled := _PULLED.search(path):
        return Task(pulled[1], task_id, is_call=is_call)
    return Task(", ".join(dict.fromkeys([*due, *sends])), task_id)


def _triggered(saved: SavedState) -> list[str]:
    """The nodes that the channels' values would start next."""
    nodes = []
    for channel, value in as_dict(as_dict(saved.state).get("channel_values")).items():
        kind, _, rest = str(channel).partition(":")
        if kind == "branch" and rest.startswith("to:"):
            nodes.append(rest.removeprefix("to:"))
        elif kind == "join":
            sources, _, node = rest.partition(":")
            # A deferred node's channel pairs its value with a flag.
            seen = value[0] if type(value) is tuple and value else value
            if len(as_list(seen)) == len(sources.split("+")):
                nodes.append(node)
    return nodes


def _sends(saved: SavedState) -> list[str]:
    values = as_dict(as_dict(saved.state).get("channel_values"))
    sends = map(as_dict, as_list(values.get("__pregel_tasks")))
    return [
        str(send.get("node") or next(iter(as_list(send.get("arguments"))), "")) for send in sends
    ]
