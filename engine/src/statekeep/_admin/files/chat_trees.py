"""Adding the branches of an imported chat to those that its thread has already."""

from collections.abc import Callable, Mapping

from statekeep._errors import ConflictError
from statekeep._messages.log import Limit, MessageLog, StoredMessage
from statekeep._messages.tree import Id, Node, Tree
from statekeep_core import ANY

IsSame = Callable[[StoredMessage, StoredMessage], bool]


def store(log: MessageLog, given: Tree, is_same: IsSame, overwrite: bool) -> bool:
    """Return whether that took a write. Other messages under its ids are a `ConflictError`."""
    stored = log.branches.tree()
    kept = {each.stored_id: each for line, _ in stored.nodes.values() for each in line.kept}
    if not (overwrite or kept.keys().isdisjoint(given.nodes)):
        # A summary has replaced some of them. They are not new, and nothing can follow them.
        known = kept | {name: node.line for name, node in stored.nodes.items()}
        if all(name in known and is_same(known[name], n.line) for name, n in given.nodes.items()):
            return False
        raise ConflictError
    joined = _joined(stored, _renamed(given, _other_ids(stored, given, is_same)), is_same)
    is_given = joined and (len(joined.nodes), joined.last) == (len(given.nodes), given.last)
    if overwrite and not is_given:
        log.rewrite(given.log())
        return True
    if joined is None:
        raise ConflictError
    new = [node.line for name, node in joined.nodes.items() if name not in stored.nodes]
    if not new and joined.last == stored.last:
        return False
    stored.extend(new)
    if joined == stored:
        log.add(new, Limit(), ANY, True)
    else:
        log.rewrite(joined.log())
    return True


def _other_ids(stored: Tree, given: Tree, is_same: IsSame) -> dict[Id, Id]:
    """The live messages that are stored under other ids, as after a trip through a chat file."""
    found = {}
    for ours, theirs in zip(stored.live(), given.live(), strict=False):
        if ours != theirs:
            is_known = ours in given.nodes or theirs in stored.nodes
            if is_known or not is_same(stored.nodes[ours].line, given.nodes[theirs].line):
                break
            found[theirs] = ours
    return found


def _renamed(tree: Tree, ids: Mapping[Id, Id]) -> Tree:
    renamed = Tree(last=tree.last and ids.get(tree.last, tree.last))
    for name, (line, parent) in tree.nodes.items():
        new = line._replace(stored_id=ids.get(name, name))
        renamed.nodes[new.stored_id] = Node(new, parent and ids.get(parent, parent))
    return renamed


def _joined(stored: Tree, given: Tree, is_same: IsSame) -> Tree | None:
    """Both together, or None if they disagree on a message or are different chats."""
    shared = stored.nodes.keys() & given.nodes.keys()
    if stored.nodes and given.nodes and not shared:
        return None
    for ours, theirs in ((stored.nodes[name], given.nodes[name]) for name in shared):
        if ours.parent != theirs.parent or not is_same(ours.line, theirs.line):
            return None
    if len(shared) == len(given.nodes):
        return Tree(dict(stored.nodes), stored.last)  # someone may have switched branches since
    if len(shared) == len(stored.nodes):
        return Tree(given.nodes | stored.nodes, given.last)
    # The file is an older copy, unless its live branch ends in a new message.
    is_older = given.last is None or given.last in shared
    new = {name: node for name, node in given.nodes.items() if name not in shared}
    return Tree(stored.nodes | new, stored.last if is_older else given.last)
