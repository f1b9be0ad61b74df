"""Storing a value that the codec alone would refuse."""

from collections.abc import Callable
from typing import Any

Converter = Callable[[Any], Any]


class Lenient:
    """Pass this in place of a whole value, state, message or metadata dict, to store it with
    `convert(part)` standing in for each part that cannot be stored exactly.

    If `convert` returns `NotImplemented`, it is offered whatever holds that part, and so on
    outwards, short of plain lists and dicts. If it takes none of them, the save is refused.
    """

    __slots__ = ("convert", "value")

    def __init__(self, value: Any, convert: Converter) -> None:
        self.value = value
        self.convert = convert
