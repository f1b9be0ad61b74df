"""Noticing that another saver could not rebuild an object.

LangGraph's serializer gives an object's plain data, or None, when it cannot import or call the
class. It does not raise, so a copy would store that data in the object's place for good.
"""

import copy
import json
from collections.abc import Callable
from typing import Any, TypeVar

import ormsgpack

from statekeep import EncodingError

T = TypeVar("T")

# These MessagePack extensions hold `[module, class, data, ...]`.
_OBJECT_CODES = range(6)
_ARRAY_CODE = 6


def strict(holder: T) -> T:
    """A shallow copy of a saver, whose reads raise `EncodingError` for such an object."""
    clone: Any = copy.copy(holder)
    if hasattr(clone, "serde"):
        # An `EncryptedSerializer` holds another serializer, as a saver does.
        clone.serde = strict(clone.serde)
    else:
        clone.loads_typed = _CheckedLoads(clone.loads_typed)
    result: T = clone
    return result


class _CheckedLoads:
    def __init__(self, loads: Callable[[tuple[str, bytes]], Any]) -> None:
        self._loads = loads
        # Each checkpoint repeats most objects of the one before.
        self._passed: set[int] = set()
        self._failed: list[str] = []

    def __call__(self, typed: tuple[str, bytes]) -> Any:
        value = self._loads(typed)
        kind, data = typed
        if kind == "msgpack":
            self._unpack(data)
        elif kind == "json":
            json.loads(data, object_hook=self._check_json)
        if self._failed:
            raise EncodingError(
                f"The source holds a {self._failed[0]} that it cannot rebuild in this program, "
                "so a copy would lose the class. Run the copy where that class can be imported "
                "and the source's serializer allows it. If your program gets such values as "
                "plain data from the source too, pass allow_plain=True."
            )
        return value

    def _unpack(self, data: bytes) -> Any:
        return ormsgpack.unpackb(
            data, ext_hook=self._check_extension, option=ormsgpack.OPT_NON_STR_KEYS
        )

    def _check_extension(self, code: int, data: bytes) -> Any:
        # A tuple, since extensions may be the keys of a map.
        placeholder = code, hash(data)
        if hash(placeholder) in self._passed:
            return placeholder
        parts = self._unpack(data)
        value = self._loads(("msgpack", ormsgpack.packb(ormsgpack.Ext(code, data))))
        if code == _ARRAY_CODE and value is None:
            self._failed.append("numpy.ndarray")
        elif code in _OBJECT_CODES and not self._is_rebuilt(value, data):
            self._failed.append(f"{parts[0]}.{parts[1]}")
        self._passed.add(hash(placeholder))
        return placeholder

    def _is_rebuilt(self, value: Any, data: bytes) -> bool:
        return value is not None and type(value) is not type(self._loads(("msgpack", data))[2])

    def _check_json(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Early releases of LangGraph wrote JSON, and some other savers still do."""
        if "lc" in fields and fields.get("type") == "constructor":
            value = self._loads(("json", json.dumps(fields).encode()))
            if value is None or type(value) is dict:
                self._failed.append(".".join(fields.get("id", ())))
        return fields
