"""How the framework's classes are stored.

Its own checkpoints pickle them, and its `to_dict` drops whatever is not JSON. Here they keep
the attributes that pickle would, which are all but the provider's `raw_representation`, less
those that a program's own subclass excludes.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from functools import partial
from inspect import Parameter, signature
from typing import Annotated, Any, NamedTuple
from weakref import WeakKeyDictionary

from agent_framework import AgentSession, Content, Message, WorkflowEvent
from pydantic import BaseModel, Field

import statekeep
from statekeep_adapters._builtins import as_builtin
from statekeep_adapters._setup import optional
from statekeep_adapters.agent_framework._annotations import describe, imported, resolve

# The attributes whose value may be a class.
_ANNOTATIONS = ("_request_type", "_response_type", "_response_format")
# A Content has some forty attributes, and uses a few.
_BLANK_CONTENT = dict.fromkeys(vars(Content("text")))
_A_CLASS = "builtins:type"
_PACKAGE = "agent_framework"
_RAW = "raw_representation"
# The base of messages, replies and most other classes. Its own name is private.
_SERIALIZABLE = next(cls for cls in Message.__mro__[::-1] if hasattr(cls, "to_dict"))
# What the program gave to register_state_type and to register_checkpoint_type.
_STATE_TYPES: dict[str, Any] = optional("agent_framework._sessions:_STATE_TYPE_REGISTRY", {})
_CHECKPOINT_TYPES: set[str] = optional(
    "agent_framework._workflows._checkpoint_encoding:_REGISTERED_CHECKPOINT_TYPE_KEYS", set()
)

_registered: WeakKeyDictionary[statekeep.Keep, set[type]] = WeakKeyDictionary()


def register_classes(keep: statekeep.Keep) -> None:
    """Call this before each use, since the framework imports its modules as it needs them."""
    if not (done := _registered.setdefault(keep, set())):
        keep.register(Listed, decode=_from_listed)
    for cls in _family(_SERIALIZABLE, Content, AgentSession, WorkflowEvent):
        if cls not in done:
            keep.register(cls, encode=_attributes, decode=partial(_rebuild, cls))
            done.add(cls)
    for type_id, entry in list(_STATE_TYPES.items()):
        # Old releases list the class itself, and later ones its functions.
        cls = getattr(entry, "cls", entry)
        encode = getattr(entry, "encoder", None) or getattr(cls, "to_dict", None)
        decode = getattr(entry, "decoder", None) or getattr(cls, "from_dict", None)
        if cls not in done and encode and decode and not _is_exact(cls):
            keep.register(cls, encode=encode, decode=partial(_decode, decode, type_id))
            done.add(cls)


class Listed(NamedTuple):
    """Stored for a class, or an instance of one that was given to `register_checkpoint_type`.

    Registering that class itself would replace what the program has registered for it.
    """

    name: str
    attributes: dict[str, Any]


@dataclass
class Excluded:
    """Stored for an attribute in `DEFAULT_EXCLUDE` or `INJECTABLE`, so `store_excluded` decides."""

    attribute: Annotated[Any, Field(exclude=True)] = None


def as_listed(value: Any) -> Any:
    """For `statekeep.Lenient`."""
    if isinstance(value, type):
        with suppress(TypeError):
            return Listed(_A_CLASS, {"class": describe(value)})
    cls: Any = type(value)
    name = f"{cls.__module__}:{cls.__qualname__}"
    if name in _CHECKPOINT_TYPES and cls.__new__ is object.__new__ and not _is_exact(cls):
        attributes = value.__getstate__() or {}
        if isinstance(attributes, dict) and cls.__reduce__ is object.__reduce__:
            return Listed(name, attributes)
    return as_builtin(value)


def _from_listed(fields: dict[str, Any]) -> Any:
    if fields["name"] == _A_CLASS:
        return resolve(fields["attributes"]["class"])
    if fields["name"] not in _CHECKPOINT_TYPES or not (cls := imported(fields["name"])):
        raise LookupError(f"give the class {fields['name']} to register_checkpoint_type")
    return _restore(cls, fields["attributes"])


def _is_exact(cls: type) -> bool:
    return is_dataclass(cls) or issubclass(cls, BaseModel)


def _family(*classes: type) -> Iterator[type]:
    for cls in classes:
        yield cls
        yield from _family(*cls.__subclasses__())


def _attributes(value: Any) -> dict[str, Any]:
    attributes = dict(value.__getstate__() or {})
    attributes.pop("__orig_class__", None)
    if _RAW in attributes:  # old releases pickle it
        attributes[_RAW] = None
    for name in _ANNOTATIONS:
        if not isinstance(attributes.get(name), dict | None):
            attributes[name] = describe(attributes[name])
    for name in _own_exclusions(type(value)):
        if attributes.get(name) is not None:
            attributes[name] = Excluded(attributes[name])
    if isinstance(value, Content):
        return {k: v for k, v in attributes.items() if v is not None or k not in _BLANK_CONTENT}
    return attributes


def _own_exclusions(cls: type) -> set[str]:
    """What a program's subclass keeps out of `to_dict`, beyond what the framework's class does."""
    if cls.__module__.startswith(_PACKAGE):
        return set()
    base = next(base for base in cls.__mro__ if base.__module__.startswith(_PACKAGE))
    own, inherited = (
        {*getattr(each, "DEFAULT_EXCLUDE", ()), *getattr(each, "INJECTABLE", ())}
        for each in (cls, base)
    )
    return own - inherited


def _default(cls: type, name: str) -> Any:
    parameter = signature(cls).parameters.get(name)
    return None if parameter is None or parameter.default is Parameter.empty else parameter.default


def _rebuild(cls: Any, attributes: dict[str, Any]) -> Any:
    if not cls.__module__.startswith(_PACKAGE):
        for name, item in attributes.items():
            if type(item) is Excluded:
                attributes[name] = _default(cls, name) if item.attribute is None else item.attribute
    for name in _ANNOTATIONS:
        if isinstance(attributes.get(name), list):
            attributes[name] = resolve(attributes[name])
    if issubclass(cls, _SERIALIZABLE) and not hasattr(cls, "__setstate__"):
        attributes.setdefault(_RAW, None)
    return _restore(cls, _BLANK_CONTENT | attributes if issubclass(cls, Content) else attributes)


def _restore(cls: type, attributes: dict[str, Any]) -> Any:
    value: Any = object.__new__(cls)
    (getattr(value, "__setstate__", None) or vars(value).update)(attributes)
    return value


def _decode(decode: Callable[[Any], Any], type_id: str, payload: dict[str, Any]) -> Any:
    return decode({**payload, "type": type_id})
