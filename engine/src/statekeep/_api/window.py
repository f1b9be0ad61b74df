"""Reading just enough of a conversation for `Conversation.window`."""

from collections.abc import Sequence
from typing import Any, get_args

from statekeep._api.conversation import Conversation, Unanswered
from statekeep._errors import ConfigError
from statekeep._messages.log import StoredMessage
from statekeep._messages.readers import readers
from statekeep._storage.compression import decompress


class Window:
    def __init__(self, conversation: Conversation) -> None:
        self._select = conversation._select
        self._naming = conversation._naming
        self._codec = conversation._codec

    def read(
        self, last: int, keep_system: bool, unanswered: Unanswered, as_type: Any, raw: bool
    ) -> list[Any]:
        if unanswered not in get_args(Unanswered):
            raise ConfigError(f"unanswered must be 'keep', 'drop' or 'fail', not {unanswered!r}.")
        lines = self._newest(last)
        if keep_system:
            ids = {line.stored_id for line in lines}
            lines = [*(line for line in self._system() if line.stored_id not in ids), *lines]
        messages = self._messages(lines, as_type, raw)
        if unanswered == "keep":
            return messages
        return readers.mended(self._messages(lines), messages, unanswered == "fail", self._instance)

    def _instance(self, plain: Any, cls: type) -> Any:
        return self._codec.decode(self._codec.encode(plain, "answer"), cls, False)

    def _newest(self, last: int) -> Sequence[StoredMessage]:
        wanted = last
        while True:
            lines = self._select(wanted, None, 0, None)
            start = readers.window_start(self._messages(lines), last, 0 < wanted <= len(lines))
            if start is not None:
                return lines[start:]
            wanted += 4 + 4 * (wanted - last)

    def _system(self) -> list[StoredMessage]:
        count = 2
        while True:
            lines = self._select(None, None, 0, count)
            if (found := readers.count_system(self._messages(lines))) < count:
                return list(lines[:found])
            count *= 4

    def _messages(
        self, lines: Sequence[StoredMessage], cls: Any = None, raw: bool = True
    ) -> list[Any]:
        with self._naming:
            return self._codec.decode_each((decompress(line.payload) for line in lines), cls, raw)
