"""Kinds of value that plugins add. A plugin is imported when one of its kinds is first met."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import importlib_metadata

from statekeep._codec.interrupts import raise_if_interrupt
from statekeep._codec.registry import imported
from statekeep._codec.standard import KIND, Form, UnstorableError
from statekeep._codec.standard_kinds import STANDARD_KINDS
from statekeep._errors import PluginError

_GROUP = "statekeep.values"


class Kind(NamedTuple):
    """How to store one class of a library.

    List a library's kinds in the entry point group `statekeep.values`, under the name of the
    library's top-level package. The module that lists them must not import the library.

    Attributes:
        name: The stored name, which starts with the package's: `"numpy.ndarray"`. Never change it.
        cls: The exact class, as `"module:name"`, or a function that tests a class.
        width: The most parts that `flatten` returns. A value with more is from a newer release.
        flatten: Returns a value's parts, as a list of anything that can be stored. It raises
            `UnstorableError` if they would not give the same value back.
        build: Takes the library's module and then the parts, and returns the value.
        plain: Takes the parts, and returns what `raw=True` gives. By default that is their list.
    """

    name: str
    cls: str | Callable[[type], bool]
    width: int
    flatten: Callable[[Any], list[Any]]
    build: Callable[..., Any]
    plain: Callable[..., Any] = lambda *parts: list(parts)


def kind_form(cls: type) -> Form | None:
    """Return the form that stores `cls` as a kind, if the standard library or a plugin has one."""
    found: list[Any] = [kind for kind in STANDARD_KINDS.values() if kind.cls is cls] or [
        kind
        for kind in plugin_kinds(cls.__module__.partition(".")[0]).values()
        if (imported(kind.cls) is cls if isinstance(kind.cls, str) else kind.cls(cls))
    ]
    return Form(KIND, partial(_flatten, found[0]), has_parts=True) if found else None


def _flatten(kind: Kind, value: Any) -> list[Any]:
    parts = kind.flatten(value)
    if type(parts) is not list or len(parts) > kind.width:
        raise UnstorableError(f"the plugin for {kind.name} must give a list of {kind.width} parts")
    return [kind.name, parts]


@cache
def plugin_kinds(library: str) -> dict[str, Kind]:
    """Return the kinds that installed plugins have for a top-level package, by name."""
    kinds: dict[str, Kind] = {}
    for entry in _entry_points().select(name=library):
        broken = f"The {_GROUP} plugin {entry.dist.name if entry.dist else entry.value} is broken"
        try:
            listed = list(entry.load())
        except Exception as error:
            raise_if_interrupt(error, lambda: list(entry.load()))  # noqa: B023
            raise PluginError(f"{broken}: {type(error).__name__}: {error}") from error
        for kind in listed:
            if not isinstance(kind, Kind) or not kind.name.startswith(f"{library}."):
                raise PluginError(f"{broken}: list only Kinds whose name starts with '{library}.'")
            if kind.name in STANDARD_KINDS or kind.name in kinds:
                raise PluginError(f"{broken}: {kind.name} is defined twice.")
            kinds[kind.name] = kind
    return kinds


@cache
def _entry_points() -> importlib_metadata.EntryPoints:
    return importlib_metadata.entry_points(group=_GROUP)
