"""Taking fields out of plain data, so that whatever is left over is known."""

import json
import re
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal, NamedTuple

# What providers and frameworks keep for their own use. Only the stored message shows these.
_BOOKKEEPING = frozenset(
    """type kind part_kind id lc index status state outcome delta partial example detail caller
    timestamp request_timestamp duration usage usages usage_metadata response_metadata metadata
    additional_properties raw_representation raw finish_reason logprobs avg_logprobs cache_control
    model_name model_version provider_name provider_url provider_details provider_data extras
    signature thought_signature thoughtSignature encrypted_content protected_data fingerprint
    informational_only hosted execution async node_info long_running_tool_ids turn_complete
    tool_call_chunks chunk_position format __bytes_encoded__ _identifier
    pricing_provider canonical_system history_digest tool_kind""".split()  # noqa: SIM905
)
_CONTROL_CODES = re.compile("[\0-\x08\x0e-\x1a\x1c-\x1f]")
_DEEPEST_JSON = 100


class ToolLink(NamedTuple):
    """A tool's call or result. Providers refuse a result whose call is missing, and the reverse."""

    #: A "hosted" call is answered by the provider. A message that "needs" a call is not its result.
    kind: Literal["call", "hosted", "result", "needs"]
    id: str
    name: str = ""
    #: A call's type, or the field that holds it, and the stored dict that it was read from.
    style: str = ""
    source: Any = None


class Fields:
    def __init__(self, data: dict[Any, Any]) -> None:
        self.data = data
        self._left = dict(data)

    def take(self, *keys: str) -> Any:
        """The first of these fields that is set."""
        return next((self._left.pop(key) for key in keys if self._left.get(key) is not None), None)

    def text(self, *keys: str) -> str:
        return next((self._left.pop(key) for key in keys if type(self._left.get(key)) is str), "")

    def open(self, *keys: str) -> None:
        """Treat the fields of these dicts as this one's own, unless that would hide one."""
        for key in keys:
            if type(inner := self._left.get(key)) is dict:
                hidden = {k: v for k, v in inner.items() if self._left.get(k) is not None}
                self._left[key] = {k: v for k, v in hidden.items() if k not in _BOOKKEEPING}
                self._left |= {k: v for k, v in inner.items() if k not in hidden}

    def left(self) -> dict[str, Any]:
        kept = ((str(key), _without_blanks(value)) for key, value in self._left.items())
        return {
            key: value
            for key, value in kept
            if value is not None and key not in _BOOKKEEPING and not key.endswith("_id")
        }

    def rest(self) -> dict[str, Any]:
        """Take all that is left, other than a few fields that every item has."""
        left, self._left = self._left, {}
        common = "type", "id", "status", "call_id", "caller"
        return {
            key: value for key, value in left.items() if value is not None and key not in common
        }


def _without_blanks(value: Any) -> Any:
    """SDKs' classes store each optional field, set or not."""
    if type(value) is dict:
        kept = ((key, _without_blanks(item)) for key, item in value.items())
        return {key: item for key, item in kept if item is not None} or None
    return None if isinstance(value, str | list | tuple | set) and not value else value


def as_text(data: bytes | bytearray) -> str | None:
    """These bytes as text, or None if they are not text."""
    with suppress(UnicodeDecodeError):
        return None if _CONTROL_CODES.search(text := data.decode()) else text
    return None


def from_json(value: Any) -> Any:
    """Arguments and results are often JSON in a string. It is parsed if that changes nothing."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError, ArithmeticError):
            level = [parsed := _DECODER.decode(value)]
            # Very deep JSON can be parsed and yet be too deep to print.
            for _ in range(_DEEPEST_JSON):
                nested = (v for v in level if isinstance(v, dict | list))
                level = [c for v in nested for c in (v.values() if isinstance(v, dict) else v)]
                if not level:
                    return parsed
    return value


def _number(text: str) -> float | Decimal:
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else Decimal(text)


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice.")
    return value


_DECODER = json.JSONDecoder(parse_float=_number, object_pairs_hook=unique_keys)
