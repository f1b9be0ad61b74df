"""Plain data as JSON can hold it, for reading rather than for loading again."""

import base64
import dataclasses
import json
import math
import re
from array import array
from collections import UserList, deque
from collections.abc import Mapping
from datetime import date, time, timedelta
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel

from statekeep._errors import LimitError
from statekeep._limits import MAX_DEPTH
from statekeep._runtime.exclusions import excludable_fields, is_excluded

_excludable = lru_cache(maxsize=256)(excludable_fields)


def jsonable(value: Any) -> Any:
    """What a `raw=True` read gave, or one of statekeep's records, in JSON's own types.

    Bytes become base64, times ISO 8601, durations seconds, and other collections lists.
    Anything else that JSON lacks becomes its text, and so do keys that are not strings.
    A model or a dataclass becomes a dict, without its excluded fields.

    Raises:
        LimitError: The value contains itself, or is nested too deep.
    """
    try:
        return _converted(value)
    except RecursionError:
        raise LimitError(
            f"The value contains itself, or is nested deeper than {MAX_DEPTH} levels."
        ) from None


def _converted(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        converted = {key: _converted(item) for key, item in value.items() if isinstance(key, str)}
        return converted if len(converted) == len(value) else _with_text_keys(value, converted)
    if isinstance(value, list | tuple | deque | array | UserList):
        return [_converted(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_converted, value), key=repr)
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, re.Pattern):
        return _converted(value.pattern)
    return _instance(value)


def _instance(value: Any) -> Any:
    cls: Any = type(value)
    infos = _excludable(cls)
    if isinstance(value, BaseModel | SimpleNamespace):
        fields = vars(value)
    elif dataclasses.is_dataclass(cls):
        # Its text would show excluded fields, its own or those of a model in it.
        names = (field.name for field in dataclasses.fields(cls) if field.repr)
        fields = {name: getattr(value, name) for name in names}
    elif hasattr(cls, "__exclude_fields__"):  # a pydantic 1 model
        fields = value.dict()
    else:
        return str(value)
    hidden = [name for name in infos.keys() & fields if is_excluded(infos[name], fields[name])]
    return _converted({name: item for name, item in fields.items() if name not in hidden})


def _with_text_keys(value: Mapping[Any, Any], converted: dict[str, Any]) -> dict[str, Any]:
    result = {}
    for key, item in value.items():
        if isinstance(key, str):
            result[key] = converted[key]
            continue
        text = _converted(key)
        text = text if isinstance(text, str) else json.dumps(text)
        # 1 and "1" are two keys, and both values have to be shown.
        while text in converted or text in result:
            text += "'"
        result[text] = _converted(item)
    return result
