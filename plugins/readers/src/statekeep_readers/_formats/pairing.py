"""Which call a tool's result answers."""

from collections import defaultdict
from typing import Generic, TypeVar

T = TypeVar("T")


class Pairing(Generic[T]):
    """Give it calls and results in order. A call that has no id goes by its tool's name."""

    def __init__(self) -> None:
        #: By id, by name and under "": each message's calls. The latest message is last.
        self._calls: defaultdict[str, list[tuple[int, list[int]]]] = defaultdict(list)
        self._tokens: list[T] = []
        self._answered: set[int] = set()

    def call(self, message: int, call_id: str, name: str, token: T) -> None:
        for key in {call_id, name, ""}:
            known = self._calls[key]
            if not known or known[-1][0] != message:
                known.append((message, []))
            known[-1][1].append(len(self._tokens))
        self._tokens.append(token)

    def find(self, call_id: str) -> T | None:
        """The latest call with this id, answered or not."""
        known = self._calls.get(call_id)
        return self._tokens[known[-1][1][-1]] if known else None

    def answer(self, call_id: str) -> T | None:
        """The call that this result is the first to answer. Models reuse ids, so the latest."""
        for _, calls in reversed(self._calls.get(call_id, [])[-64:]):
            for number in calls:
                if number not in self._answered:
                    self._answered.add(number)
                    return self._tokens[number]
        return None

    def unanswered(self) -> list[T]:
        return [token for number, token in enumerate(self._tokens) if number not in self._answered]
