"""Protobuf messages as plain data, exactly.

Protobuf's own JSON would turn bytes into text, refuse NaN and drop fields that it does not know.
"""

from typing import Any

from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Struct, Value
from google.protobuf.unknown_fields import UnknownFieldSet

# Holds, still encoded, the fields of a later protocol. No field's name has a space.
_UNKNOWN = "unknown fields"
# Stands for a `Value` that is not even null.
_UNSET = b""


def to_plain(message: Any) -> Any:
    """Return the fields that are set, by name. A `Struct` or a `Value` gives what it holds."""
    if type(message) is Struct:
        # A map's order varies, and would show as a change from one save to the next.
        return {key: to_plain(message.fields[key]) for key in sorted(message.fields)}
    if type(message) is Value:
        return _held_by(message)
    plain = {}
    for field, value in message.ListFields():
        if field.message_type:
            value = to_plain(value) if isinstance(value, Message) else [*map(to_plain, value)]
        elif field.enum_type:
            known = field.enum_type.values_by_number.get(value)
            value = known.name if known else value
        elif not isinstance(value, str | bytes | int | float):
            value = list(value)
        plain[field.name] = value
    if len(UnknownFieldSet(message)):
        (rest := type(message)()).CopyFrom(message)
        for name in plain:
            rest.ClearField(name)
        plain[_UNKNOWN] = rest.SerializeToString()
    return plain


def fill(message: Any, plain: Any) -> Any:
    """Put what `to_plain` gave into an empty message, and return that message."""
    message.SetInParent()
    if type(message) is Struct:
        for key, value in plain.items():
            _hold(message.fields[key], value)
    elif type(message) is Value:
        _hold(message, plain)
    else:
        for name, value in plain.items():
            if name == _UNKNOWN:
                message.MergeFromString(value)
            elif isinstance(target := getattr(message, name), Message):
                fill(target, value)
            elif type(value) is not list:
                enum = type(target) is int and type(value) is str
                setattr(message, name, _number(message, name, value) if enum else value)
            elif type(value[0]) is dict:
                for each in value:
                    fill(target.add(), each)
            else:
                target.extend(value)
    return message


def _number(message: Any, field: str, name: str) -> Any:
    return message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_name[name].number


def _held_by(value: Any) -> Any:
    match kind := value.WhichOneof("kind"):
        case None:
            return _UNSET
        case "null_value":
            return None
        case "struct_value":
            return to_plain(value.struct_value)
        case "list_value":
            return [*map(_held_by, value.list_value.values)]
    return getattr(value, kind)


def _hold(value: Any, plain: Any) -> None:
    match plain:
        case str():
            value.string_value = plain
        case bool():
            value.bool_value = plain
        case float() | int():
            value.number_value = plain
        case None:
            value.null_value = 0
        case dict():
            fill(value.struct_value, plain)
        case list():
            value.list_value.SetInParent()
            for each in plain:
                _hold(value.list_value.values.add(), each)
