"""Ratings on the messages of a conversation."""

from typing import NamedTuple

from statekeep import Keep
from statekeep.plugin import Rows, twin


class Rating(NamedTuple):
    stars: int
    comment: str


class Ratings:
    """One rating for each message. It goes when its message or its thread does."""

    def __init__(self, keep: Keep) -> None:
        self.keep = keep

    def rate(self, thread_id: str, message_id: str, stars: int, comment: str = "") -> None:
        """Rate a message, or raise `NotFoundError` if there is none with this id."""
        if stars not in range(1, 6):
            raise ValueError(f"stars must be from 1 to 5, not {stars!r}.")
        self._rows(thread_id).put(message_id, [stars, comment], message_id=message_id)

    def of_thread(self, thread_id: str) -> dict[str, Rating]:
        """Return a thread's ratings, by message id."""
        rows = self._rows(thread_id)
        return {name: Rating(*row.value) for name, row in rows.get_many(rows.names()).items()}

    def withdraw(self, thread_id: str, message_id: str) -> bool:
        """Remove a rating, and say whether there was one."""
        return self._rows(thread_id).delete(message_id)

    def _rows(self, thread_id: str) -> Rows:
        return Rows(self.keep, "ratings", thread_id)

    arate = twin(rate)
    aof_thread = twin(of_thread)
    awithdraw = twin(withdraw)
