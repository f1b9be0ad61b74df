"""Storing a value that the codec alone would refuse."""

from collections.abc import Callable, Sequence
from typing import Any

Converter = Callable[[Any], Any]


class Lenient:
    """Pass this in place of a whole value, state, message or metadata dict, to store it with
    `convert(part)` standing in for each part that cannot be stored exactly.

    If `convert` returns `NotImplemented`, it is offered whatever holds that part, and so on
    outwards, short of plain lists and dicts. If it takes none of them, the save is refused.

    An error calls the value `name`. If the user's data lies deeper, `within` holds the keys that
    lead to it, and `name` stands for that part. With `name=""`, a path starts at the next key:
    `Lenient({"values": state}, name="", within=["values"])` gives `invoice['lines'][0]`.
    """

    __slots__ = ("convert", "name", "value", "within")

    def __init__(
        self,
        value: Any,
        convert: Converter | None = None,
        *,
        name: str | None = None,
        within: Sequence[Any] = (),
    ) -> None:
        self.value = value
        self.convert = convert
        self.name = name
        self.within = within
