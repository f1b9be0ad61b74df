"""How the framework's classes are stored.

Its own checkpoints pickle them, and its `to_dict` drops whatever is not JSON. Here they keep
the attributes that pickle would, which are all but the provider's `raw_representation`.
"""

from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from agent_framework import AgentSession, Content, WorkflowEvent
from agent_framework._serialization import SerializationMixin
from agent_framework._sessions import _STATE_CLASS_REGISTRY
from pydantic import BaseModel

import statekeep
from statekeep_adapters.agent_framework._annotations import describe, resolve

# The attributes whose value may be a class.
_ANNOTATIONS = ("_request_type", "_response_type", "_response_format")
# A Content has some forty attributes, and uses a few.
_BLANK_CONTENT = dict.fromkeys(vars(Content("text")))

_registered: WeakKeyDictionary[statekeep.Keep, set[type]] = WeakKeyDictionary()


def register_classes(keep: statekeep.Keep) -> None:
    """Call this before each use, since the framework imports its modules as it needs them."""
    done = _registered.setdefault(keep, set())
    for cls in _family(SerializationMixin, Content, AgentSession, WorkflowEvent):
        if cls not in done:
            keep.register(cls, encode=_attributes, decode=partial(_rebuild, cls))
            done.add(cls)
    # What the program gave to register_state_type, unless it is stored exactly as it is.
    for cls, codec in list(_STATE_CLASS_REGISTRY.items()):
        if cls not in done and not (is_dataclass(cls) or issubclass(cls, BaseModel)):
            keep.register(cls, encode=codec.encoder, decode=partial(_decode, codec))
            done.add(cls)


def _family(*classes: type) -> Iterator[type]:
    for cls in classes:
        yield cls
        yield from _family(*cls.__subclasses__())


def _attributes(value: Any) -> dict[str, Any]:
    attributes = dict(value.__getstate__() or {})
    attributes.pop("__orig_class__", None)
    for name in _ANNOTATIONS:
        if not isinstance(attributes.get(name), dict | None):
            attributes[name] = describe(attributes[name])
    if isinstance(value, Content):
        return {k: v for k, v in attributes.items() if v is not None or k not in _BLANK_CONTENT}
    return attributes


def _rebuild(cls: Any, attributes: dict[str, Any]) -> Any:
    for name in _ANNOTATIONS:
        if isinstance(attributes.get(name), list):
            attributes[name] = resolve(attributes[name])
    value = object.__new__(cls)
    restore = getattr(value, "__setstate__", None) or vars(value).update
    restore(_BLANK_CONTENT | attributes if issubclass(cls, Content) else attributes)
    return value


def _decode(codec: Any, payload: dict[str, Any]) -> Any:
    return codec.decoder({**payload, "type": codec.type_id})
