"""`TranscriptChannel`, by the rules on LangGraph's `_TranscriptWrite`.

A checkpoint holds its transcripts whole: the messages as the channel's value, their ids beside
them, and a pointer in the metadata. Deltas store each message once all the same, and so a put
is one write, and pruning frees what it should without knowing what a transcript is.
"""

from collections.abc import Collection, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from statekeep import ANY, Checkpoint, Checkpointer, ConflictError, SavedState
from statekeep.adapter import Retry
from statekeep_adapters._runs import losing_a_race
from statekeep_adapters.langgraph._beta import (
    HAS_TRANSCRIPTS,
    Transcript,
    TranscriptConflictError,
    TranscriptEntry,
    TranscriptRef,
    TranscriptWrite,
)
from statekeep_adapters.langgraph._layout import Draft, Place

# The key of the pointers in a checkpoint's metadata, and of the message ids in its state.
KEY = "__transcripts__"


class Pointer(NamedTuple):
    transcript_id: str
    head: int
    # The transcript's highest seq when this was saved, on any branch.
    last: int
    # The transcript that it forked from, and where.
    fork: tuple[str, int] | None = None


Held = tuple[Pointer, list[TranscriptEntry]]


def hold(draft: Draft, transcripts: Mapping[str, Held]) -> Draft:
    """`draft`, with these transcripts in their channels."""
    if not transcripts:
        return draft
    values, ids, pointers = dict(draft.checkpoint["channel_values"]), {}, {}
    for channel, (pointer, entries) in transcripts.items():
        values[channel] = [entry.value for entry in entries]
        ids[channel] = [entry.message_id for entry in entries]
        pointers[channel] = list(pointer)
    state = {**draft.checkpoint, "channel_values": values, KEY: ids}
    return draft._replace(checkpoint=state, metadata={**draft.metadata, KEY: pointers})


def release(saved: SavedState) -> SavedState:
    """Undo `hold`, in place, leaving LangGraph's pointers in the channels."""
    if HAS_TRANSCRIPTS:
        for channel, pointer in _pointers(saved.checkpoint).items():
            saved.state["channel_values"][channel] = TranscriptRef(*pointer[:2])
    return as_lists(saved)


def as_lists(saved: SavedState) -> SavedState:
    """Undo `hold`, in place, leaving lists of messages, which any channel and saver can take."""
    saved.state.pop(KEY, None)
    saved.checkpoint.metadata.pop(KEY, None)
    return saved


def writes_in(values: Mapping[str, Any]) -> dict[str, TranscriptWrite]:
    return {
        channel: value
        if isinstance(value, TranscriptWrite)
        else TranscriptWrite(value.transcript_id, value.head, value.head)
        for channel, value in values.items()
        if isinstance(value, TranscriptWrite | TranscriptRef)
    }


def put(
    checkpointer: Checkpointer,
    draft: Draft,
    writes: Mapping[str, TranscriptWrite],
    changed: Collection[str],
) -> None:
    """Check `writes` against the track, and save `draft` only if the track has not moved."""
    for _ in Retry():
        track = Track(checkpointer, draft.parent)
        if draft.if_latest not in (ANY, track.latest):
            raise ConflictError("The track has moved.")
        held = track.apply(draft, writes, changed)
        with losing_a_race():
            hold(draft, held).save(checkpointer, if_latest=track.latest)
            return


def as_newest(checkpointer: Checkpointer, draft: Draft) -> Draft:
    """For a copy of an older checkpoint, whose pointers do not know of later entries."""
    if KEY not in draft.metadata:
        return draft
    track, pointers = Track(checkpointer, draft.parent), {}
    for channel, parts in draft.metadata[KEY].items():
        own = Pointer(*parts)
        pointers[channel] = list(own._replace(last=(track.newest(own.transcript_id) or own).last))
    return draft._replace(metadata={**draft.metadata, KEY: pointers})


class Track:
    """The transcripts of one checkpoint namespace. It reads only as far back as it must."""

    _PAGE = 4

    def __init__(self, checkpointer: Checkpointer, place: Place) -> None:
        self._checkpointer = checkpointer
        self._place = place
        self._recent = checkpointer.history(place.thread_id, track=place.track, limit=self._PAGE)
        self._all = self._recent if len(self._recent) < self._PAGE else None
        self.latest = self._recent[0].id if self._recent else None

    def read(self, ref: TranscriptRef) -> Transcript:
        entries = self._entries(ref.transcript_id, ref.head)
        known = self.newest(ref.transcript_id)
        floor = known.fork[1] if known and known.fork else 0
        has_later = known is not None and known.last > max(ref.head, floor)
        return Transcript(ref.transcript_id, entries, has_later)

    def newest(self, transcript_id: str) -> Pointer | None:
        return next((pointer for _, _, pointer in self._mentions(transcript_id)), None)

    def apply(
        self, draft: Draft, writes: Mapping[str, TranscriptWrite], changed: Collection[str]
    ) -> dict[str, Held]:
        for write in writes.values():
            if not all(isinstance(e.message_id, str) and e.message_id for e in write.entries):
                raise _broken(write, "every entry needs a non-empty message_id")
        if stored := self._place.at(draft.checkpoint["id"]).load(self._checkpointer):
            return {channel: _replay(stored, channel, write) for channel, write in writes.items()}
        if len({write.transcript_id for write in writes.values()}) < len(writes):
            raise ValueError("A transcript is written twice in one put.")
        heads = {p.transcript_id: p.head for own in self._own() for p in _pointers(own).values()}
        return {
            channel: self._apply(write, heads, is_carried=channel not in changed)
            for channel, write in writes.items()
        }

    def _apply(self, write: TranscriptWrite, heads: dict[str, int], *, is_carried: bool) -> Held:
        name, base, head = write[:3]
        fork = _fork_of(write)
        known = self.newest(name)
        if known and fork and fork != known.fork:
            raise _broken(write, "its fork point differs from the stored one")
        if is_carried:
            if write.entries or base != head or not known:
                raise _broken(write, "a channel with no new version must point at stored entries")
        elif known:
            if heads.get(name) != base:
                raise _broken(write, f"the parent checkpoint does not point at it through {base}")
        elif base != (fork[1] if fork else 0):
            raise _broken(write, f"a new transcript starts at its fork_seq or 0, not at {base}")
        elif fork and heads.get(fork[0], -1) < base:
            raise _broken(write, f"the parent checkpoint does not hold {fork[0]} through {base}")
        if head < base or [e.seq for e in write.entries] != list(range(base + 1, head + 1)):
            raise _broken(write, f"its entries must have the seqs {base + 1} to {head}")
        if known and write.entries and known.last > base:
            raise TranscriptConflictError(f"Transcript {name} already has an entry {base + 1}.")
        shared = self._entries(fork[0] if fork and not known else name, base)
        pointer = Pointer(name, head, max(head, known.last), known.fork) if known else None
        return pointer or Pointer(name, head, head, fork), [*shared, *write.entries]

    def _history(self) -> Iterator[Checkpoint]:
        yield from self._recent
        if self._all is None:
            self._all = self._checkpointer.history(self._place.thread_id, track=self._place.track)
        recent = {checkpoint.id for checkpoint in self._recent}
        yield from (checkpoint for checkpoint in self._all if checkpoint.id not in recent)

    def _own(self) -> Iterator[Checkpoint]:
        """The checkpoint that is being read, or the parent of the one that is being saved."""
        if self._place.id:
            yield from islice((c for c in self._history() if c.id == self._place.id), 1)

    def _mentions(
        self, transcript_id: str, among: Iterator[Checkpoint] | None = None
    ) -> Iterator[tuple[str, str, Pointer]]:
        for checkpoint in among or self._history():
            for channel, pointer in _pointers(checkpoint).items():
                if pointer.transcript_id == transcript_id:
                    yield checkpoint.id, channel, pointer

    def _entries(self, transcript_id: str, head: int) -> list[TranscriptEntry]:
        if head == 0:
            return []
        # A late write is stored behind the latest checkpoint, which then does not know of its
        # entries and may reuse their seqs. So a checkpoint's own copy comes first.
        own = self._mentions(transcript_id, self._own())
        for checkpoint_id, channel, pointer in chain(own, self._mentions(transcript_id)):
            if 0 < head <= pointer.head and (
                saved := self._place.at(checkpoint_id).load(self._checkpointer)
            ):
                return _entries_of(saved, channel)[:head]
        raise ValueError(f"Transcript {transcript_id} has no entries through {head}.")


def _pointers(checkpoint: Checkpoint) -> dict[str, Pointer]:
    return {channel: Pointer(*parts) for channel, parts in checkpoint.metadata.get(KEY, {}).items()}


def _entries_of(saved: SavedState, channel: str) -> list[TranscriptEntry]:
    pairs = zip(saved.state[KEY][channel], saved.state["channel_values"][channel], strict=True)
    return [TranscriptEntry(seq, *pair) for seq, pair in enumerate(pairs, 1)]


def _fork_of(write: TranscriptWrite) -> tuple[str, int] | None:
    if write.parent_transcript_id is None and write.fork_seq is None:
        return None
    if write.parent_transcript_id is None or write.fork_seq is None:
        raise _broken(write, "parent_transcript_id and fork_seq go together")
    return write.parent_transcript_id, write.fork_seq


def _replay(stored: SavedState, channel: str, write: TranscriptWrite) -> Held:
    pointer = _pointers(stored.checkpoint).get(channel)
    if pointer is None or pointer[:2] != (write.transcript_id, write.head):
        raise _broken(write, f"a repeat of checkpoint {stored.checkpoint.id} changes its pointer")
    entries = _entries_of(stored, channel)
    if not {entry[:2] for entry in write.entries} <= {entry[:2] for entry in entries}:
        raise TranscriptConflictError(
            f"A repeat of checkpoint {stored.checkpoint.id} changes an entry of "
            f"transcript {write.transcript_id}."
        )
    return pointer, entries


def _broken(write: TranscriptWrite, rule: str) -> ValueError:
    return ValueError(f"Cannot store transcript {write.transcript_id}: {rule}.")
