"""Which message follows which, learned from a log's headers and kept up as the log grows."""

from collections import OrderedDict
from collections.abc import Iterator

from statekeep._errors import CorruptDataError
from statekeep._messages.log import ADD, DELETE, SWITCH, parse_record
from statekeep._messages.tree import TOP, Id
from statekeep._storage.headers import optional_fields
from statekeep._storage.journal import Body, Journal


class Outline:
    """A message's place is the position of the record that added it."""

    def __init__(self) -> None:
        #: The place of each message that is stored, oldest first.
        self.places: OrderedDict[Id, int] = OrderedDict()
        #: The same for those that a limit dropped.
        self.dropped: dict[Id, int] = {}
        #: By place, the newest record that replaced or deleted the message.
        self.changes: dict[int, int] = {}
        #: About how many bytes of memory this holds.
        self.weight = 0
        self._ids: dict[int, Id] = {}
        # These lead through messages that have gone, too.
        self._above: dict[int, int] = {}
        self._end = TOP
        self._length = 0

    def catch_up(self, journal: Journal) -> None:
        places = self.places
        for position, body in journal.forward(self._length, journal.length):
            kind, count, (name, *_) = parse_record(body)
            if kind == ADD:
                self._above[position], self._end = self._end, position
                self._ids[position], places[name] = name, position
                self.dropped.pop(name, None)
                self.weight += 400 + len(name)
            elif kind == SWITCH:
                self._end = target_of(position, body)
                if self._end != TOP and self._end not in self._above:
                    raise CorruptDataError("it switches to a message that it does not hold")
            elif name in places:
                self.changes[places.pop(name) if kind == DELETE else places[name]] = position
            else:
                self.dropped.pop(name, None)
            while len(places) > count:
                self.dropped.update([places.popitem(last=False)])
            self._length = position + 1

    def trail(self, place: int) -> Iterator[tuple[int, Id | None]]:
        """Each place from this one up to the top, with its message's id unless that has gone."""
        while place != TOP:
            yield place, self._id_at(place)
            place = self._above[place]

    def path(self, place: int | None = None) -> list[Id]:
        """The ids from the top to this place, or to the end of the live branch."""
        trail = self.trail(self._end if place is None else place)
        return [name for _, name in trail if name is not None][::-1]

    def parents(self) -> dict[Id, Id | None]:
        """Each message's parent, oldest first."""
        parents: dict[Id, Id | None] = {}
        nearest: dict[int, Id | None] = {TOP: None}
        for place, above in self._above.items():
            if (name := self._id_at(place)) is not None:
                parents[name] = nearest[above]
            nearest[place] = nearest[above] if name is None else name
        return parents

    def _id_at(self, place: int) -> Id | None:
        name = self._ids[place]
        return name if self.places.get(name) == place else None


def target_of(position: int, switch: Body) -> int:
    """The place of the message at which a switch makes the live branch end."""
    target = optional_fields(switch.header).get("to")
    if type(target) is not int or not TOP <= target < position:
        raise CorruptDataError("it switches to a message that it does not hold")
    return target
