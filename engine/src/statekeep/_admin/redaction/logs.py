"""A thread's two logs with a text redacted. Each record keeps its position, its id and its time."""

from collections.abc import Sequence

from ormsgpack import packb
from xxhash import xxh3_128_digest

from statekeep._admin.redaction.split_parts import SplitParts
from statekeep._admin.redaction.values import Redactor
from statekeep._codec.nodes import Node, parse, with_content
from statekeep._messages.log import MessageLog
from statekeep._runtime.ids import expand_id
from statekeep._states.index import ATTACH, Step
from statekeep._states.log import StateLog
from statekeep._storage.compression import compress, decompress
from statekeep._storage.journal import Body

#: By the hash of a message's content, that of what it becomes.
Hashes = dict[bytes, bytes]


def messages(log: MessageLog, redactor: Redactor, hashes: Hashes) -> list[Body]:
    """It takes every record alike, so also those of messages that no reader shows any more."""
    log.check(decode=False)  # refuses what a newer release wrote
    records = [body for _, body in log.journal.forward(0, log.journal.length)]
    headers = [node for body in records if (node := parse(body.header))]
    for header in headers:
        for field in header.items:
            if stored_id := _as_id(field):
                redactor.spare(stored_id, "a message's id")
    bodies = []
    for header, (_, payload) in zip(headers, records, strict=True):
        old = decompress(payload)
        if (new := redactor.value(old)) != old:
            hashes[xxh3_128_digest(old)] = xxh3_128_digest(new)
        fields = (_with_metadata(field, redactor) for field in header.items)
        bodies.append(
            Body(header.head + b"".join(fields), payload if new == old else compress(new))
        )
    return bodies


def _as_id(field: Node) -> str:
    is_uuid = field.type == "bin" and len(field.content) == 16
    return expand_id(field.content) if is_uuid else field.text


def _with_metadata(field: Node, redactor: Redactor) -> bytes:
    inner = parse(field.content) if field.type == "bin" else None
    if inner and inner.type in ("map", "ext") and (new := redactor.value(inner.data)) != inner.data:
        return with_content(field, new)
    return field.data


class States(StateLog):
    def redacted(self, redactor: Redactor) -> list[Body]:
        """Every delta is made anew, since it copies from its base by position."""
        steps = self.index.everything()
        for step in steps:
            for name in (step.track, step.id, step.parent_id or "", *step.keys):
                redactor.spare(name, "the id or track of a checkpoint, or an attachment's key")
        before, saves = redactor.count, [step for step in steps if step.kind != ATTACH]
        split = SplitParts(redactor.texts, map(self.state, saves))
        if not split.count and all(redactor.value(value) == value for value in self.values()):
            return self.bodies()
        redactor.count, draft = before + split.count, States.draft()
        items = {s.position: [*self._items(s).values()] for s in steps if s.kind == ATTACH}
        attached = iter(split.attachments([each for own in items.values() for each in own]))
        for step in steps:
            if step.kind == ATTACH:
                content = packb([redactor.value(next(attached)) for _ in items[step.position]])
            else:
                content = redactor.value(split.state(self.state(step)))
            draft._put(step._replace(metadata=redactor.value(step.metadata)), content)
        return draft.bodies()

    def _put(self, step: Step, content: bytes) -> None:
        """Append a record as it is, and as a delta where a save or an attachment would be one."""
        is_leaf, base = step.kind == ATTACH, None
        if not is_leaf or step.delta_ref.base:
            ids: Sequence[str | None] = () if is_leaf else (step.id, step.parent_id)
            related = (self.index.find(step.track, each) for each in ids if each)
            base = next(filter(None, related), None) or self.index.newest()
        position = base.position if base else None
        prepared = self._chains.prepare(content, step.position, position, is_leaf=is_leaf)
        records = [(step._replace(delta_ref=prepared.ref), prepared.content)]
        bodies, series = self._pack(records)
        self.append(bodies)
        self._appended(records, series, [])
        if not is_leaf:
            self._chains.remember(step.position, prepared.built)
