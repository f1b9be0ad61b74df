"""Claude Code's session logs: records that name their parents, of which only some are messages."""

from collections.abc import Iterable, Iterator

from statekeep_readers._chat import Chat
from statekeep_readers._data import as_dict, as_list
from statekeep_readers._products import tree
from statekeep_readers._products.tree import Node, Record, Tree, as_time, without

# The best comes first.
_TITLES = "customTitle", "aiTitle", "summary"
_ABOUT: tuple[str, ...] = "sessionId", "cwd", "gitBranch"


def recognizes(record: Record) -> bool:
    return record.keys() >= {"uuid", "parentUuid", "sessionId"}


def read(records: Iterable[Record]) -> Iterator[Tree]:
    """Yield each session in the log, and each run of a subagent."""
    log, listed = _Log(), []
    for record in records:
        log.add(record)
        listed.append(record)
    formerly = Chat(listed, grows=True)
    for number, found in enumerate(each for each in log.trees.values() if each.leaf):
        # A resumed session goes on from the messages of another.
        for name in [found.leaf, *(node.parent for node in found.nodes.values())]:
            above = name
            while above is not None and above not in found.nodes:
                found.nodes[above] = log.nodes[above]
                above = log.nodes[above].parent
        found.title, found.formerly = log.title(found), formerly
        found.skipped = 0 if number else log.skipped
        yield found


class _Log:
    def __init__(self) -> None:
        self.trees: dict[str, Tree] = {}
        self.nodes: dict[str, Node] = {}
        self.skipped = 0
        #: By the field that gave it, and the session or message that it names.
        self._titles: dict[tuple[str, str], str] = {}
        #: For each record: its chat, and the nearest message at or above it.
        self._places: dict[str, tuple[Tree, str | None]] = {}
        #: The model's response that each message is part of or answers, and each response's end.
        self._responses: dict[str | None, str] = {}
        self._ends: dict[str, str] = {}

    def add(self, record: Record) -> None:
        if "parentUuid" not in record:
            kind = next(filter(record.get, _TITLES), None)
            if kind:
                self._titles[kind, record.get("leafUuid") or record["sessionId"]] = record[kind]
            self.skipped += not kind
            return
        name, above = record["uuid"], record["parentUuid"] or record.get("logicalParentUuid")
        found = self._tree(record, above)
        if name in self.nodes:  # written again when the session was resumed
            found.leaf = found.leaf or name
            return
        # A parent that was never written stands for the message before.
        parent = self._places[above][1] if above in self._places else found.leaf if above else None
        if (message := _message(record)) is None:
            self._places[name] = found, parent
            self.skipped += 1
            return
        # Parallel calls and their results hang side by side, but are not branches.
        inherited = self._responses.get(parent)
        response = inherited if _is_result(message) else as_dict(record.get("message")).get("id")
        if inherited is not None:
            parent = self._ends[inherited]
        if response is not None:
            self._responses[name], self._ends[response] = response, name
        node = Node(parent, message, as_time(record.get("timestamp")))
        self.nodes[name] = found.nodes[name] = node
        self._places[name], found.leaf = (found, name), name

    def title(self, found: Tree) -> str | None:
        named = [found.id or "", *found.ancestry()]
        titles = (self._titles.get((kind, name)) for kind in _TITLES for name in named)
        return next(filter(None, titles), None)

    def _tree(self, record: Record, above: str | None) -> Tree:
        name = record["sessionId"]
        if record.get("isSidechain"):
            if not record.get("agentId") and above in self._places:
                return self._places[above][0]
            name = f"{name}-{record.get('agentId') or record['uuid']}"
        if name not in self.trees:
            about = {key: record[key] for key in _ABOUT if key in record}
            self.trees[name] = Tree(name, None, about)
        return self.trees[name]


def _message(record: Record) -> Record | None:
    if record["type"] in ("user", "assistant"):
        said = record["message"]
        rest = {**record, "message": without(said, "role", "content")}
        return tree.message(said["role"], said["content"], rest)
    # What the user typed while the model was working.
    if (attachment := as_dict(record.get("attachment"))).get("type") == "queued_command":
        return tree.message("user", attachment.get("prompt"), without(record, "attachment"))
    return None


def _is_result(message: Record) -> bool:
    return any(as_dict(block).get("type") == "tool_result" for block in as_list(message["content"]))
