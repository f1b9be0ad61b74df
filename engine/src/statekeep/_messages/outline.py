"""Which message follows which, learned from a log's headers and kept up as the log grows."""

from collections import OrderedDict
from collections.abc import Iterator

from statekeep._errors import CorruptDataError
from statekeep._messages.log import ADD, DELETE, SWITCH, parse_record
from statekeep._messages.tree import TOP, Id, kept_before
from statekeep._storage.headers import optional_fields
from statekeep._storage.journal import Body, Journal


class Outline:
    """A message's place is the position of the record that added it."""

    def __init__(self) -> None:
        #: The place of each message that is stored, oldest first.
        self.places: OrderedDict[Id, int] = OrderedDict()
        #: The same for those that a limit dropped.
        self.dropped: dict[Id, int] = {}
        #: For each that a summary replaced, in order: its place, and the message it stands before.
        self.kept: dict[Id, tuple[int, Id]] = {}
        #: By place, the newest record that replaced or deleted the message.
        self.changes: dict[int, int] = {}
        #: About how many bytes of memory this holds.
        self.weight = 0
        self._ids: dict[int, Id] = {}
        # These lead through messages that have gone, too.
        self._above: dict[int, int] = {}
        # Those that kept messages may stand before.
        self._anchors: set[Id] = set()
        self._end = TOP
        self._length = 0

    def catch_up(self, journal: Journal) -> None:
        places = self.places
        for position, body in journal.forward(self._length, journal.length):
            kind, count, (name, *_) = parse_record(body)
            if kind != SWITCH:
                self.kept.pop(name, None)
            if kind == DELETE and name in self._anchors:
                self._hand_on(name)
            if not count and (before := kept_before(body)):
                self.kept[name] = position, before
                self._anchors.add(before)
                self.weight += 400 + len(name)
            elif kind == ADD:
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
                oldest, place = places.popitem(last=False)
                self.dropped |= self._take_kept(oldest) | {oldest: place}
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

    def _take_kept(self, anchor: Id) -> dict[Id, int]:
        kept = self.kept.items() if anchor in self._anchors else ()
        taken = {name: place for name, (place, before) in kept if before == anchor}
        for name in taken:
            del self.kept[name]
        return taken

    def _hand_on(self, anchor: Id) -> None:
        """What is kept before a message that goes passes to its live child, or else its first."""
        taken, live = self._take_kept(anchor), set(self.path())
        children = [name for name, above in self.parents().items() if above == anchor]
        if heir := max(children, key=live.__contains__, default=None):
            self.kept = {name: (place, heir) for name, place in taken.items()} | self.kept
            self._anchors.add(heir)

    def _id_at(self, place: int) -> Id | None:
        name = self._ids[place]
        return name if self.places.get(name) == place else None


def target_of(position: int, switch: Body) -> int:
    """The place of the message at which a switch makes the live branch end."""
    target = optional_fields(switch.header).get("to")
    if type(target) is not int or not TOP <= target < position:
        raise CorruptDataError("it switches to a message that it does not hold")
    return target
