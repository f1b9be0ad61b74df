"""What a framework's own store keeps for a value that the codec refuses."""

from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import statekeep
from statekeep_adapters._builtins import as_builtin, warn_of_loss

M = TypeVar("M", bound=BaseModel)


class StandIns(NamedTuple):
    """One framework's rule, which wraps a value for saving.

    `convert` is given each of the program's values that holds something unstorable, whole, so no
    instance comes back with a field of the wrong type. The program's values are those inside
    lists, tuples, dicts and the classes of the framework's `packages`.
    """

    convert: Callable[[Any], Any]
    packages: tuple[str, ...] = ()

    def __call__(self, value: Any, name: str, within: tuple[str, ...] = ()) -> statekeep.Lenient:
        return statekeep.Lenient(value, _Converter(self, value), name=name, within=within)


class _Converter:
    def __init__(self, rule: StandIns, root: Any) -> None:
        self._rule, self._root = rule, root

    def __call__(self, value: Any) -> Any:
        if (builtin := as_builtin(value)) is not NotImplemented or id(value) not in self._values:
            return builtin
        try:
            stand_in = self._rule.convert(value)
        except Exception:
            # The stock store refuses it too, and the codec's error says where it is.
            return NotImplemented
        warn_of_loss(type(value))
        return stand_in

    @cached_property
    def _values(self) -> dict[int, Any]:
        found, seen, pending = {}, set(), [self._root]
        for item in pending:
            if id(item) in seen:
                continue
            seen.add(id(item))
            if isinstance(item, dict):
                pending += [*item, *item.values()]
            elif isinstance(item, list | tuple):
                pending += item
            elif any(
                base.__module__.startswith(self._rule.packages) for base in type(item).__mro__
            ):
                pending += getattr(item, "__dict__", {}).values()
                # One of the framework's own objects, such as a tool, may itself be unstorable.
                is_data = isinstance(item, BaseModel) or is_dataclass(item)
                if not is_data and item is not self._root:
                    found[id(item)] = item
            else:
                found[id(item)] = item
        return found


def as_json(value: Any, *, unknown_as_text: bool = False) -> Any:
    if isinstance(value, Iterator):
        # pydantic would use it up.
        raise TypeError
    try:
        return to_jsonable_python(value, serialize_unknown=unknown_as_text)
    except ValueError:
        return to_jsonable_python(value, serialize_unknown=unknown_as_text, bytes_mode="base64")


def as_json_or_text(value: Any) -> Any:
    return str(value) if isinstance(value, Iterator) else as_json(value, unknown_as_text=True)


def through_json(model: M) -> M:
    return type(model).model_validate(model.model_dump(mode="json"))
