"""Recognising which product wrote a file, and wording what is wrong with it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from statekeep import ConfigError
from statekeep_readers._chat import Chat
from statekeep_readers._products import (
    ai_studio,
    chatgpt,
    claude_ai,
    claude_code,
    codex,
    gemini_cli,
    open_webui,
)
from statekeep_readers._products.tree import Record

# One JSON value holds a whole chat.
_DOCUMENTS = {
    "ChatGPT": chatgpt,
    "Claude.ai": claude_ai,
    "AI Studio": ai_studio,
    "Open WebUI": open_webui,
}
# A chat may take many values.
_LOGS = {"Claude Code": claude_code, "Codex CLI": codex, "Gemini CLI": gemini_cli}
NAMES = [*_DOCUMENTS, *_LOGS]


def product_of(value: Any) -> str | None:
    # Our own export has a thread id, beside whichever fields the chat was imported with.
    if not isinstance(value, dict) or "thread_id" in value:
        return None
    return next((name for name, it in (_DOCUMENTS | _LOGS).items() if it.recognizes(value)), None)


def is_log(product: str | None) -> bool:
    return product in _LOGS


def read_document(product: str, where: str, value: Record, file_name: str | None) -> Chat:
    with _blaming(product, [where]):
        found = _DOCUMENTS[product].read(value)
        if _DOCUMENTS[product] is ai_studio:
            found.title = file_name
        chat: Chat = found.as_chat(_prefix(product), where)
        return chat


def read_log(product: str, values: Iterable[tuple[str, Any]]) -> Iterator[Chat]:
    latest = [""]

    def records() -> Iterator[Record]:
        for latest[0], value in values:
            if not isinstance(value, dict):
                raise ValueError("it is not an object")
            yield value

    with _blaming(product, latest):
        for found in _LOGS[product].read(records()):
            yield found.as_chat(_prefix(product), f"The session {found.id!r}")


def _prefix(product: str) -> str:
    return product.lower().replace(" ", "-").replace(".", "-")


@contextmanager
def _blaming(product: str, where: list[str]) -> Iterator[None]:
    """Turn a reader's failure on data of the wrong shape into an error that says where it is."""
    try:
        yield
    except ConfigError:
        raise
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        cause = str(error)
        if isinstance(error, KeyError):
            cause = f"the field {error} is missing"
        elif not isinstance(error, ValueError):
            cause = f"a field has the wrong type ({error})"
        raise ConfigError(f"{where[0]} is not as {product} writes it: {cause}.") from None
