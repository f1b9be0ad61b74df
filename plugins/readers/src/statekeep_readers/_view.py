"""One thread, as whichever reader recognises it sees it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from typing import Any, Literal, TypeVar

from statekeep import (
    Checkpoint,
    CorruptDataError,
    Keep,
    NotFoundError,
    SavedState,
    TranscriptMessage,
)
from statekeep.adapter import (
    WrongTypeError,
    check_counts,
    get_status,
    remembered,
    stream_twin,
    twin,
)
from statekeep_readers._fork_source import no_message
from statekeep_readers._outline import Outline
from statekeep_readers._plugins import installed
from statekeep_readers._reader import Reader
from statekeep_readers._records import Match, Place, RunStatus, Stored, ToolUse, from_entries
from statekeep_readers._search import find, matcher, texts_in, texts_in_state, texts_of
from statekeep_readers._steps import Step, read_steps
from statekeep_readers._transcript import (
    LOOK_BACK,
    as_messages,
    instructions,
    numbered,
    paired,
    with_ids,
)

T = TypeVar("T")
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
        self._siblings: dict[str, list[str]] = {}
        # The messages that were read last, whose siblings are looked up together.
        self._page: list[Stored] = []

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
        stored, start = self.stored(offset, limit), max(0, offset - LOOK_BACK)
        self._page = stored
        may_repeat = offset and any(map(instructions, stored[:LOOK_BACK]))
        return numbered(stored, offset, self.stored(start, offset - start) if may_repeat else ())

    def abandoned(self) -> list[TranscriptMessage]:
        """Messages that are stored, though the thread has since gone another way."""
        return numbered(with_ids(self._reader.abandoned()))

    def with_removed(self) -> list[TranscriptMessage]:
        """`messages`, and in their places those that trimming or a summary took."""
        return numbered(with_ids(self._reader.with_removed(self.stored())))

    def siblings(self, message_id: str) -> list[str]:
        """The ids of the messages that have the same parent, oldest first, itself included.

        The view reads the thread's branches once, so ask the same view about a whole page.

        Raises:
            NotFoundError: No branch has such a message.
        """
        try:
            return list(at_message(self._siblings_of, message_id))
        except NotFoundError:
            # A step that has not ended has messages that are in no checkpoint yet.
            if any(message.id == message_id for message in self.messages()):
                return [message_id]
            raise

    def branch_end(self, message_id: str) -> Checkpoint:
        """The last checkpoint of the newest branch through one of the state's messages.

        Raises:
            NotFoundError: No checkpoint has such a message.
        """
        return at_message(self._reader.branch_end, message_id)

    def outline(self) -> Outline:
        """Every message that is still stored, with its parent. It reads the whole history."""
        live, reader = self.stored(), self._reader
        whole, abandoned = with_ids(reader.with_removed(live)), with_ids(reader.abandoned())
        return Outline(live, whole, abandoned, reader.parents() if abandoned else {})

    def showing(self, messages: Iterable[Stored]) -> "ThreadView":
        """A view that pages, pairs and searches these messages in place of the live ones."""
        view, listed = copy(self), with_ids(messages)
        vars(view).update(_listed=listed, _count=len(listed))
        return view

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

        With `everywhere`, also one in the thread's id and info and, if no message has any, one in
        its status or else its latest state. Older checkpoints and the content of files are never
        searched.
        """
        if not query.strip():
            return
        if everywhere:
            info = self._threads.get_thread(self._thread_id, raw=True)
            about = [self._thread_id, *([info.name, info.owner, info.metadata] if info else ())]
            yield from self._match("info", _texts_of_each(about), query)
        matches, has_match = matcher(query), False
        listed = self.stored()
        for position, stored in enumerate(listed):
            if not matches([stored.value, stored.name]):
                continue
            before = listed[max(0, position - LOOK_BACK) : position]
            for message in as_messages(stored, position + 1, before):
                about = [message.name, message.extra]
                each = [*map(texts_of, message.parts), _texts_of_each(about)]
                for at, texts in enumerate(each):
                    place = Place(message, at if at < len(message.parts) else -1)
                    if found := self._match("message", texts, query, place):
                        has_match = True
                        yield from found
                        break
        if has_match or not everywhere:
            return
        status = self._reader.status()
        said = [status.node, status.reason, status.detail] if status else []
        if found := self._match("status", _texts_of_each(said), query):
            yield from found
        elif saved := self.state():
            yield from self._match("state", texts_in_state(self._reader.values(saved)), query)

    def status(self) -> RunStatus | None:
        """How its last run stands, or None if nothing says.

        A run is known to be under way only if it holds the thread's lock.
        """
        stored, recorded = self._reader.status(), None
        with suppress(CorruptDataError):  # of the catalog, which is no fault of the thread
            recorded = get_status(self.keep, self._thread_id)
        # The state says more than the catalog, but does not show how a run ended between steps.
        if recorded is None or (stored and recorded in (stored.state, "finished")):
            return stored
        where = {"node": stored.node, "track": stored.track} if stored else {}
        return RunStatus.model_validate({"state": recorded, **where})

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
    awith_removed = twin(with_removed)
    asiblings = twin(siblings)
    abranch_end = twin(branch_end)
    aoutline = twin(outline)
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

    def _siblings_of(self, message_id: str) -> list[str]:
        if message_id not in self._siblings:
            ids, self._page = [message_id, *(each.id for each in self._page if each.id)], []
            self._siblings |= self._reader.siblings_of(ids)
        if message_id not in self._siblings:
            raise no_message(self._thread_id, message_id)
        return self._siblings[message_id]

    def _load(self, checkpoint_id: str | None) -> SavedState | None:
        where: dict[str, Any] = {"track": self._latest and self._latest.track, "raw": True}
        return self._threads.load_checkpoint(self._thread_id, checkpoint_id=checkpoint_id, **where)

    def _match(
        self,
        where: Literal["info", "message", "status", "state"],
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


def at_message(call: Callable[[str], T], message_id: str) -> T:
    """Call it with the id of a stored message, which a transcript may show as several."""
    if not isinstance(message_id, str):
        raise WrongTypeError(f"A message id must be a string, not {type(message_id).__name__}.")
    try:
        return call(message_id)
    except NotFoundError:
        whole, _, number = message_id.rpartition("/")
        if whole and number.isdigit():
            with suppress(NotFoundError):
                return call(whole)
        raise


def _texts_of_each(values: Iterable[Any]) -> Iterator[str]:
    return (text for value in values for text in texts_in(value, as_data=True))
