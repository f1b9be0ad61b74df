"""Writes that change nothing if their request reaches the store late.

A request that names a version is harmless once its key has changed, since versions never recur.
So a write with `ANY` is sent with the version that it replaces. A create has none to name, and
could bring back a key that has been deleted since. So after a create that got no answer, its key
is guarded for an hour: where it would be absent, it holds a blank, which refuses the create.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from statekeep_core._contracts import ANY, Anything, Expected, Item, check_version
from statekeep_core._errors import BackendError, ConflictError, CorruptDataError, before_sending
from statekeep_core._layers import StoreLayer
from statekeep_core._plain.blanks import BLANK, NOTES, Notes, is_guarded
from statekeep_core._plain.idempotent import IdempotentStore, UndecidedError
from statekeep_core._retry import Retry

T = TypeVar("T")

# A sweep leaves a guard's note for this much longer, since a delete may be acting on it.
_MARGIN_SECONDS = 300
_LONGEST_PAUSE = 0.05


class GuardingStore(StoreLayer):
    def __init__(self, inner: IdempotentStore) -> None:
        super().__init__(inner)
        # Unlike this layer, it shows blanks and notes.
        self._raw = inner
        self._notes = Notes(inner)

    def get(self, key: str) -> Item | None:
        return _unless_blank(self._raw.get(key))

    def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        return list(map(_unless_blank, self._raw.get_many(keys)))

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        keys: list[str] = []
        while wanted := limit - len(keys):
            found = self._raw.scan(prefix, after, wanted)
            page = [key for key in found if not key.startswith(NOTES)]
            gone = set(filter(self._is_absent, self._notes.of(page)))
            keys += (key for key in page if key not in gone)
            if len(found) < wanted:
                break
            after = found[-1]
        return keys

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        return self.write(key, if_version, partial(self._raw.put, key, data))

    def create_many(self, items: Mapping[str, bytes]) -> None:
        try:
            with self._guarding(items):
                self._raw.put_many(items, None)
        except ConflictError:
            found = dict(zip(items, self._raw.get_many(list(items)), strict=True))
            if not any(item and item.data == BLANK for item in found.values()):
                raise
            for key, item in found.items():
                if not item or item.data != items[key]:
                    self.put(key, items[key], None)

    def delete(self, key: str, if_version: Expected) -> bool:
        if if_version is None:
            check_version((item := _unless_blank(self._raw.get_start(key))) and item.version, None)
            return False
        if if_version is not ANY:
            with self._guarding([key]):
                return self._remove(key, if_version)
        existed = False

        def send(old: Item | Anything | None) -> None:
            nonlocal existed
            is_live = old is ANY or bool(_unless_blank(old))
            try:
                if old is not None:
                    existed |= self._remove(key, _condition(old)) and is_live
            except UndecidedError:
                existed |= is_live
                raise

        self._overwrite(key, send, guesses=0)
        return existed

    def discard(self, keys: Sequence[str]) -> None:
        with self._guarding(keys):
            noted = self._notes.of(keys)
            self._raw.discard([key for key in keys if key not in noted])
        for key in noted:
            self.delete(key, ANY)

    def sweep(self, places: Sequence[str] | None = None) -> Iterable[str] | None:
        # Notes are rare, so one scan usually shows that no place has any.
        if places is None or self._raw.scan(NOTES, "", 1):
            for place in [""] if places is None else places:
                self._sweep(place)
        return self._raw.sweep(places)

    def write(self, key: str, if_version: Expected, send: Callable[[Expected], T]) -> T:
        """Call `send` with `if_version`, turned into a condition on the stored value or blank."""
        if if_version is ANY:
            # The second guess is from the read that follows a conflict.
            return self._overwrite(key, lambda old: send(_condition(old)), guesses=2)
        retry = Retry(longest_pause=_LONGEST_PAUSE)
        version = if_version
        while True:
            try:
                with self._guarding([key]):
                    return send(version)
            except ConflictError:
                if if_version is not None or _unless_blank(item := self._raw.get_start(key)):
                    raise
                if version is not None or item is None:
                    retry.after_conflict()
                version = item.version if item else None

    @contextmanager
    def reserved(self, key: str, if_version: Expected) -> Iterator[tuple[str, bool]]:
        """Check `if_version`. Yield the key's version, and whether it is that of a new blank."""
        notes, retry = [], Retry()
        while True:
            try:
                item = self._raw.get_start(key)
            except CorruptDataError:
                if if_version is not ANY:
                    raise
                self.delete(key, ANY)
                continue
            check_version(item.version if item and item.data != BLANK else None, if_version)
            if item:
                version = item.version
                break
            with before_sending():
                notes.append(self._notes.add(key, guards=False))
                with suppress(ConflictError, UndecidedError), self._guarding([key]):
                    version = self._raw.put(key, BLANK, None)
                    break
            retry.after_conflict()
        yield version, item is None
        with suppress(BackendError):
            self._raw.discard(notes)

    def _overwrite(
        self, key: str, send: Callable[[Item | Anything | None], T], *, guesses: int
    ) -> T:
        """Call `send` with what the key holds, until no other writer changes it first.

        The first `guesses` tries use the version that was last seen, which saves a read.
        """
        retry, is_unclear = Retry(longest_pause=_LONGEST_PAUSE), False
        try:
            while True:
                try:
                    with self._guarding([key]):
                        try:
                            seen = self._raw.last_seen(key) if guesses > 0 else None
                            return send(seen or self._raw.get_start(key))
                        except CorruptDataError:
                            return send(ANY)  # damage has no version
                except (ConflictError, UndecidedError) as error:
                    is_unclear |= isinstance(error, UndecidedError)
                guesses -= 1
                retry.after_conflict()
        except BackendError as error:
            error.outcome_unknown |= is_unclear
            raise

    def _remove(self, key: str, version: Expected) -> bool:
        notes = self._notes.of([key]).get(key, [])
        if is_guarded(notes):
            self._raw.put(key, BLANK, version)
            return True
        existed = self._raw.delete(key, version)
        with suppress(BackendError):
            self._raw.discard(notes)
        return existed

    def _is_absent(self, key: str) -> bool:
        with suppress(CorruptDataError):
            return not _unless_blank(self._raw.get_start(key))
        return False

    @contextmanager
    def _guarding(self, keys: Iterable[str]) -> Iterator[None]:
        """Around a write to `keys`, guard the keys whose create got no answer.

        While the store is down they are remembered, for the next write that gets through.
        """
        if self._raw.unanswered:
            with before_sending():
                self._guard(self._raw.unanswered.intersection(keys))
        try:
            yield
        except (ConflictError, UndecidedError):
            with suppress(BackendError):
                self._guard(self._raw.unanswered.copy())
            raise
        with suppress(BackendError):
            self._guard(self._raw.unanswered.copy())

    def _guard(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._notes.add(key, guards=True)
            # Change the version, which fails any delete that looked before the note was stored.
            with suppress(CorruptDataError):
                for _ in Retry(self._raw.limits.patience):
                    with suppress(ConflictError, UndecidedError):
                        data, version = self._raw.get(key) or (BLANK, None)
                        self._raw.put(key, data, version)
                        break
            self._raw.unanswered.discard(key)

    def _sweep(self, place: str) -> None:
        for key, notes in self._notes.within(place).items():
            # After a conflict, the next sweep looks again.
            with suppress(ConflictError, CorruptDataError):
                if not is_guarded(notes, _MARGIN_SECONDS):
                    if (item := self._raw.get_start(key)) and item.data == BLANK:
                        self._remove(key, item.version)
                    self._raw.discard(notes)


def _condition(old: Item | Anything | None) -> Expected:
    return old.version if isinstance(old, Item) else old


def _unless_blank(item: Item | None) -> Item | None:
    return item if item and item.data != BLANK else None
