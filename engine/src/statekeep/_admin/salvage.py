"""A sound log from the records of a damaged one that still pass their checksums."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from contextlib import suppress

from statekeep._codec import PLAIN
from statekeep._errors import CorruptDataError
from statekeep._messages.log import ADD, DELETE, SWITCH, StoredMessage, parse_record
from statekeep._messages.outline import target_of
from statekeep._messages.tree import TOP, Id, Node, Tree, kept_before
from statekeep._states.delta_chains import DeltaRef
from statekeep._states.index import ATTACH, REPEATED, Step
from statekeep._states.log import Name, StateLog
from statekeep._storage.compression import decompress
from statekeep._storage.headers import optional_fields
from statekeep._storage.journal import Body, Journal

# Holds a lost record's position. It has no content, so a delta on it fails too.
_GAP = Body(Step(ATTACH, REPEATED, "", "", delta_ref=DeltaRef(-1)).header(), b"")


class _Loose(Journal):
    """Checks records one by one, without asking that they follow one another."""

    def open(self, position: int, record: bytes) -> Body:
        self._buffer = {position: record}
        return self.body(position)


def sound_bodies(key: str, records: Iterable[tuple[int, bytes]]) -> dict[int, Body]:
    journal, bodies = _Loose(key), {}
    for position, record in records:
        with suppress(CorruptDataError):
            if position >= 0:
                bodies[position] = journal.open(position, record)
    return dict(sorted(bodies.items()))


def messages(bodies: dict[int, Body]) -> tuple[list[Body], int]:
    """The log, and how many messages it has."""
    # By the position of the record that added each. A lost message holds its place as None.
    lines: OrderedDict[int, StoredMessage | None] = OrderedDict()
    places: dict[str | bytes, int] = {}
    removed: dict[Id, tuple[StoredMessage, Id]] = {}
    anchors: set[Id] = set()
    before, expected = 0, 0
    for position, body in bodies.items():
        kind, count, line = parse_record(body)
        removed.pop(line.stored_id, None)
        if anchor := kept_before(body):
            removed[line.stored_id], expected = (line, anchor), position + 1
            anchors.add(anchor)
            continue
        growth = {ADD: 1, DELETE: -1}.get(kind, 0)
        if position != expected:
            lost = range(expected, position)[: max(0, count - growth - before)]
            lines.update(dict.fromkeys(lost))
            # A lost record may have deleted any message, so none is dropped on its account.
            before = count - growth
        if kind == SWITCH:
            before, expected = count, position + 1
            continue
        if kind == ADD:
            places[line.stored_id] = position
        elif line.stored_id not in places:
            places[line.stored_id] = next((at for at in lines if lines[at] is None), position)
        if kind == DELETE:
            lines.pop(place := places[line.stored_id], None)
            if line.stored_id in anchors:
                later = [each for at, each in lines.items() if at > place]
                anchors.update(_hand_on(removed, line.stored_id, later))
        else:
            lines[places[line.stored_id]] = line
        for _ in range(min(before + growth - count, len(lines) - 1)):
            lines.popitem(last=False)
        before, expected = count, position + 1
    # An id comes twice if the record that deleted it in between is lost.
    latest = {at: line for at, line in lines.items() if line and places[line.stored_id] == at}
    kept = {at: line for at, line in latest.items() if _decodes(line)}
    tree = _as_tree(bodies, kept)
    _put_removed(tree, removed.values())
    return tree.log(), len(kept)


def _hand_on(
    removed: dict[Id, tuple[StoredMessage, Id]], anchor: Id, later: list[StoredMessage | None]
) -> list[Id]:
    """Pass what a deleted message kept to the next, and return its id. With no next, it goes."""
    heirs = [line.stored_id for line in later if line][:1]
    for name, (line, before) in list(removed.items()):
        if before == anchor and heirs:
            removed[name] = line, heirs[0]
        elif before == anchor and not later:
            del removed[name]
    return heirs


def _put_removed(tree: Tree, removed: Iterable[tuple[StoredMessage, Id]]) -> None:
    """Put what summaries replaced before them, or before the first message if they have gone."""
    runs = defaultdict[Id, list[StoredMessage]](list)
    for line, anchor in removed:
        if tree.nodes and _decodes(line):
            runs[anchor if anchor in tree.nodes else next(iter(tree.nodes))].append(line)
    for name, run in runs.items():
        line, parent = tree.nodes[name]
        tree.nodes[name] = Node(line._replace(kept=tuple(run)), parent)


def _as_tree(bodies: dict[int, Body], kept: dict[int, StoredMessage]) -> Tree:
    """Put each message, which `kept` has by its position, after the nearest that led to it."""
    tree, nearest = Tree(), dict[int, Id | None]({TOP: None})
    # By the length of the live branch, what ended it when it was last that long.
    ends: dict[int, Id | None] = {0: None}
    others = 0
    for position in range(max(bodies, default=TOP) + 1):
        if body := bodies.get(position):
            kind, count, _ = parse_record(body)
            before, others = others, optional_fields(body.header).get("others", 0)
            if kind == SWITCH:
                tree.last = nearest[target_of(position, body)]
            elif others != before and kind != DELETE and position - 1 not in bodies:
                # A switch is lost, and only the length of the branch that it chose is known.
                tree.last = ends.get(count - others - (kind == ADD), tree.last)
        if position in kept:
            tree.extend([kept[position]])
        if body:
            ends[count - others] = tree.last
        nearest[position] = tree.last
    return tree


def _decodes(line: StoredMessage) -> bool:
    with suppress(CorruptDataError):
        PLAIN.decode(decompress(line.payload), None, True)
        PLAIN.decode_metadata(line.metadata, True)
        return True
    return False


def states(bodies: dict[int, Body]) -> tuple[list[Body], int]:
    """The log, and how many checkpoints it has."""
    if not bodies:
        return [], 0
    log = StateLog.draft([bodies.get(at, _GAP) for at in range(max(bodies) + 1)])
    kept: dict[Name, Step] = {}
    for track, name in dict.fromkeys((step.track, step.id) for step in log.index.everything()):
        with suppress(CorruptDataError):
            if step := log.index.find(track, name):
                for data in (log.state(step), *log.attachments(track, name).values()):
                    PLAIN.decode(data, None, True)
                PLAIN.decode_metadata(step.metadata, True)
                # Without the parent that it needs, a checkpoint would resume with a wrong state.
                if not (step.needs_parent and step.parent_id) or (track, step.parent_id) in kept:
                    kept[track, name] = step
    return log.selection(kept), len(kept)
