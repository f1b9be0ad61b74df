"""One thread, as whichever reader recognises it sees it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from statekeep import Checkpoint, Keep, NotFoundError, SavedState, TranscriptMessage
from statekeep.adapter import check_counts, is_running, remembered, stream_twin, twin
from statekeep_readers._plugins import installed
from statekeep_readers._reader import Reader
from statekeep_readers._records import Match, Place, RunStatus, Stored, ToolUse, from_entries
from statekeep_readers._search import find, matcher, texts_in, texts_of
from statekeep_readers._steps import Step, read_steps
from statekeep_readers._transcript import as_messages, numbered, paired, with_ids

_CONTEXT = 60


class ThreadView:
    """Any framework's thread, read without its classes. Get one from `Keep.view`.

    It remembers the latest checkpoint that it first reads, so get a new one to see later writes.
    """

    def __init__(self, keep: Keep, thread_id: str, track: str | None) -> None:
        #: The namespace that the thread is in.
        self.keep = keep
        self._threads = keep.checkpointer
        self._conversation = keep.conversation(thread_id)
        self._thread_id = thread_id
        self._track = track

    def latest(self) -> Checkpoint | None:
        """The track's latest checkpoint. By default the track is the main one, or the last saved.

        Raises:
            NotFoundError: A track was named, and the thread has no such track.
        """
        return self._latest

    def reader(self) -> Reader:
        """The reader that knows this thread's layout."""
        return self._reader

    def count(self) -> int:
        """How many stored messages are live."""
        return self._count

    def is_from_state(self) -> bool:
        """Whether its messages are kept in its state, and not in its conversation."""
        return bool(self._listed) and (self._track is not None or not self._conversation.count())

    def stored(self, offset: int = 0, limit: int | None = None) -> list[Stored]:
        """The live messages as plain data, oldest first."""
        check_counts(offset=offset, limit=limit)
        if self._listed is not None:
            return self._listed[offset:][:limit]
        return from_entries(self._conversation.entries(offset=offset, limit=limit, raw=True))

    def messages(self, offset: int = 0, limit: int | None = None) -> list[TranscriptMessage]:
        """The same in one format. `offset` and `limit` count stored messages."""
        return numbered(self.stored(offset, limit), offset)

    def abandoned(self) -> list[TranscriptMessage]:
        """Messages that are stored, though the thread has since gone another way."""
        return numbered(with_ids(self._reader.abandoned()))

    def tool_uses(self, messages: Sequence[TranscriptMessage]) -> list[ToolUse]:
        """Each call and result in these messages, with its other half, however far off that is."""
        ids = {message.id for message in messages}
        numbers = [message.number for message in messages]
        start, stop = min(numbers, default=1) - 1, max(numbers, default=0)
        around = list(messages) if len(set(numbers)) == stop - start else None
        margin = 20
        while True:
            around = self.messages(start, stop - start) if around is None else around
            uses = [
                use
                for use in paired(around)
                if any(at and at.message.id in ids for at in (use.called_at, use.answered_at))
            ]
            lacks_call = start > 0 and any(use.call is None for use in uses)
            lacks_result = stop < self._count and any(use.result is None for use in uses)
            if not (lacks_call or lacks_result):
                return uses
            start, stop = max(0, start - margin * lacks_call), stop + margin * lacks_result
            around, margin = None, margin * 8

    def search(self, query: str, *, everywhere: bool = False) -> Iterator[Match]:
        """The first match in each message, ignoring case, in what a reader sees of it.

        With `everywhere`, also one in the thread's id and info, and one in its latest state if no
        message has any. Older checkpoints and the content of files are never searched.
        """
        if not query.strip():
            return
        if everywhere:
            info = self._threads.get_thread(self._thread_id, raw=True)
            about = [self._thread_id, *([info.name, info.owner, info.metadata] if info else ())]
            yield from self._match("info", texts_in(about), query)
        matches, has_match = matcher(query), False
        for number, stored in enumerate(self.stored(), 1):
            for message in (
                as_messages(stored, number) if matches([stored.value, stored.name]) else ()
            ):
                each = [*map(texts_of, message.parts), texts_in([message.name, message.extra])]
                for at, texts in enumerate(each):
                    place = Place(message, at if at < len(message.parts) else -1)
                    if found := self._match("message", texts, query, place):
                        has_match = True
                        yield from found
                        break
        if everywhere and not has_match and (saved := self.state()):
            yield from self._match("state", texts_in(self._reader.values(saved)), query)

    def status(self) -> RunStatus | None:
        """Whether its run is under way, waiting, failed or finished. None if nothing says.

        A run is known to be under way only if it holds the thread's lock.
        """
        stored = self._reader.status()
        if is_running(self.keep, self._thread_id):
            where = {"node": stored.node, "track": stored.track} if stored else {}
            return RunStatus(state="running", **where)
        return stored

    def state(self, checkpoint_id: str | None = None) -> SavedState | None:
        """A checkpoint of the track, or its latest, as plain data."""
        saved = self._reader.latest if checkpoint_id is None else None
        if self._latest and saved is None:
            saved = self._load(checkpoint_id)
        return saved and self._reader.restore(saved)

    def history(self) -> list[Checkpoint]:
        """The track's checkpoints, oldest first."""
        return list(self._history)

    def steps(self, start: int = 0, stop: int | None = None) -> Iterator[Step]:
        """`history()[start:stop]`, newest first, each with its nodes and changed fields."""
        yield from read_steps(
            self._reader, self._history, range(len(self._history))[start:stop][::-1]
        )

    alatest = twin(latest)
    areader = twin(reader)
    acount = twin(count)
    ais_from_state = twin(is_from_state)
    astored = twin(stored)
    amessages = twin(messages)
    aabandoned = twin(abandoned)
    atool_uses = twin(tool_uses)
    asearch = stream_twin(search)
    astatus = twin(status)
    astate = twin(state)
    ahistory = twin(history)
    asteps = stream_twin(steps)

    def __repr__(self) -> str:
        return f"ThreadView({self.keep!r}, thread_id={self._thread_id!r})"

    @remembered
    def _latest(self) -> Checkpoint | None:
        def tip(track: str) -> list[Checkpoint]:
            return self._threads.history(self._thread_id, track=track, limit=1, raw=True)

        if tips := tip(self._track or ""):
            return tips[0]
        tracks = self._threads.tracks(self._thread_id)
        if self._track is None:
            tips = [found for track in tracks for found in tip(track)]
            return max(tips, key=lambda found: found.created_at, default=None)
        if not (self._track or tracks):
            return None
        rest = f" Its tracks are: {', '.join(map(repr, tracks[:20]))}." if tracks else ""
        raise NotFoundError(
            f"The thread {self._thread_id!r} has no checkpoints on the track {self._track!r}.{rest}"
        )

    @remembered
    def _reader(self) -> Reader:
        saved = self._load(None) if self._latest else None
        known: list[type[Reader]] = installed("readers")
        cls = next((each for each in known if saved and each.recognizes(saved)), Reader)
        return cls(self._threads, self._conversation, saved)

    @remembered
    def _listed(self) -> list[Stored] | None:
        found = self._reader.messages(whole_thread=self._track is None)
        return None if found is None else with_ids(found)

    @remembered
    def _count(self) -> int:
        return self._conversation.count() if self._listed is None else len(self._listed)

    @remembered
    def _history(self) -> list[Checkpoint]:
        if self._latest is None:
            return []
        return self._threads.history(self._thread_id, track=self._latest.track, raw=True)[::-1]

    def _load(self, checkpoint_id: str | None) -> SavedState | None:
        where: dict[str, Any] = {"track": self._latest and self._latest.track, "raw": True}
        return self._threads.load_checkpoint(self._thread_id, checkpoint_id=checkpoint_id, **where)

    def _match(
        self,
        where: Literal["info", "message", "state"],
        texts: Iterable[str],
        query: str,
        place: Place | None = None,
    ) -> list[Match]:
        for text in texts:
            for start, stop in find(text, query):
                before = "…" * (start > _CONTEXT) + text[max(0, start - _CONTEXT) : start]
                after = text[stop : stop + _CONTEXT] + "…" * (stop + _CONTEXT < len(text))
                return [Match(self._thread_id, where, before, text[start:stop], after, place)]
        return []
