"""One list from a thread that has messages both in its state and in its conversation."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

from statekeep import jsonable
from statekeep.adapter import comparable
from statekeep_readers._formats.messages import own_id, parse
from statekeep_readers._records import Stored

_StatesAt = Callable[[list[datetime]], Iterable[Sequence[Stored] | None]]


def merged(
    state: Sequence[Stored], conversation: Sequence[Stored], states_at: _StatesAt
) -> list[Stored]:
    """Return the state's messages, with those that only the conversation has put among them.

    Such a message goes before the next one that both have. If there is none, it follows those that
    the state had when it was added, which `states_at` gives.
    """
    shared = _matches(state, conversation)
    found, before = list(state), defaultdict[int, list[Stored]](list)
    waiting: list[Stored] = []
    for number, entry in enumerate(conversation):
        if (at := shared.get(number)) is None:
            waiting.append(entry)
            continue
        name = own_id(state[at].value) or entry.id
        found[at] = state[at]._replace(id=name, created_at=entry.created_at)
        before[at], waiting = waiting, []
    if waiting:
        at = max(shared.values(), default=-1) + 1
        times = [entry.created_at for entry in waiting if entry.created_at]
        previous: Sequence[Stored] | None = ()
        for entry, then in zip(waiting, states_at(times), strict=True):
            if then is None:
                at = len(state)
            elif then is not previous:
                at = max(at, max(_matches(state, then).values(), default=-1) + 1)
            before[at].append(entry)
            previous = then
    return [each for at in range(len(found) + 1) for each in (*before[at], *found[at : at + 1])]


def _matches(state: Sequence[Stored], others: Sequence[Stored]) -> dict[int, int]:
    """Return, by position in `others`, the position in `state` of the same message."""
    found = _paired(state, others, _identity, {})
    # A program may copy each turn to the conversation in another format. One likeness is chance.
    alike = _paired(state, others, _words, found)
    return found | alike if len(alike) > 1 else found


def _paired(
    state: Sequence[Stored],
    others: Sequence[Stored],
    key: Callable[[Stored], object],
    known: dict[int, int],
) -> dict[int, int]:
    """Pair the messages that have the same key and are not in `known`, each at most once."""
    if len(known) in (len(state), len(others)):
        return {}
    taken, places = {*known.values()}, defaultdict[object, deque[int]](deque)
    for at, each in enumerate(state):
        if at not in taken:
            places[key(each)].append(at)
    pairs = {}
    for number, each in enumerate(others):
        same = None if number in known else places.get(key(each))
        # Two ids of their own make two messages, whatever they say.
        if same and len({own_id(each.value), own_id(state[same[0]].value)} - {None}) < 2:
            pairs[number] = same.popleft()
    return pairs


def _identity(message: Stored) -> object:
    name = own_id(message.value)
    return ("id", name) if name else comparable(message.value)


def _words(message: Stored) -> object:
    return comparable(parse(jsonable(message.value)).groups)
