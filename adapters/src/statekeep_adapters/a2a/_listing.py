"""A page of one owner's tasks, in the order and with the page tokens of the SDK's own stores."""

from a2a.types import ListTasksRequest, ListTasksResponse
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import InvalidParamsError
from a2a.utils.task import ListTasksCursor, decode_list_tasks_cursor, encode_list_tasks_cursor

import statekeep
from statekeep.adapter import latest_states
from statekeep_adapters._ids import as_id, as_name
from statekeep_adapters._reading import skipping_unreadable
from statekeep_adapters.a2a._plain import to_plain
from statekeep_adapters.a2a._summaries import Summary, summaries
from statekeep_adapters.a2a._thread import State, is_task, task_in


def list_tasks(root: statekeep.Keep, owner: str, params: ListTasksRequest) -> ListTasksResponse:
    cursor = decode_list_tasks_cursor(params.page_token) if params.page_token else None
    if params.page_token and not cursor:
        raise InvalidParamsError("Invalid page token")
    size = params.page_size or DEFAULT_LIST_TASKS_PAGE_SIZE
    keep = root.namespace(as_name(owner))
    known = {as_id(name): summary for name, summary in summaries(keep).items()}
    loaded: dict[str, State] = {}

    def load(task_ids: list[str]) -> bool:
        """Read these tasks, and say whether their summaries were right."""
        states, before = latest_states(keep, map(as_name, task_ids)), [*map(known.get, task_ids)]
        for task_id in task_ids:
            known[task_id], name = None, as_name(task_id)
            with skipping_unreadable(task_id):
                if is_task(
                    state := states.get(name) or keep.checkpointer.load_state(name, raw=True)
                ):
                    loaded[task_id], known[task_id] = state, Summary.of(state["a2a_task"])
        return before == [*map(known.get, task_ids)]

    load([task_id for task_id, summary in known.items() if not summary])
    while True:
        found = _matching(known, params)
        rest = [place for place in found if place < cursor.sort_key()] if cursor else found
        page = [task_id for _, _, task_id in rest[:size]]
        # A task may have changed since its summary was read, and so have left this page.
        if load([task_id for task_id in page if task_id not in loaded]):
            break
    token = None
    if rest[size:]:
        has_time, time, task_id = rest[size - 1]
        token = encode_list_tasks_cursor(ListTasksCursor(time if has_time else None, task_id))
    tasks = [task_in(loaded[task_id], task_id) for task_id in page]
    return ListTasksResponse(
        tasks=tasks, next_page_token=token, total_size=len(found), page_size=size
    )


def _matching(
    known: dict[str, Summary | None], params: ListTasksRequest
) -> list[tuple[bool, int, str]]:
    """Return the sort keys of the tasks that pass the filters, newest first."""
    given = to_plain(params)
    context_id, state = given.get("context_id"), given.get("status")
    since = params.status_timestamp_after.ToNanoseconds()
    any_time = "status_timestamp_after" not in given
    places = (
        (each.time is not None, each.time or 0, task_id)
        for task_id, each in known.items()
        if each
        and context_id in (None, each.context_id)
        and state in (None, each.state)
        and (any_time or (each.time is not None and each.time >= since))
    )
    return sorted(places, reverse=True)
