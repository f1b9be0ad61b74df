"""Plain data as JSON can hold it, for reading rather than for loading again."""

import base64
import json
import math
import re
from array import array
from collections import UserList, deque
from collections.abc import Mapping
from datetime import date, time, timedelta
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel


def jsonable(value: Any) -> Any:
    """What a `raw=True` read gave, or one of statekeep's records, in JSON's own types.

    Bytes become base64, times ISO 8601, durations seconds, and other collections lists.
    Anything else that JSON lacks becomes its text, and so do keys that are not strings.
    """
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        converted = {key: jsonable(item) for key, item in value.items() if isinstance(key, str)}
        return converted if len(converted) == len(value) else _with_text_keys(value, converted)
    if isinstance(value, list | tuple | deque | array | UserList):
        return [jsonable(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(jsonable, value), key=repr)
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, re.Pattern):
        return jsonable(value.pattern)
    return jsonable(vars(value)) if isinstance(value, BaseModel | SimpleNamespace) else str(value)


def _with_text_keys(value: Mapping[Any, Any], converted: dict[str, Any]) -> dict[str, Any]:
    result = {}
    for key, item in value.items():
        if isinstance(key, str):
            result[key] = converted[key]
            continue
        text = jsonable(key)
        text = text if isinstance(text, str) else json.dumps(text)
        # 1 and "1" are two keys, and both values have to be shown.
        while text in converted or text in result:
            text += "'"
        result[text] = jsonable(item)
    return result
