"""The choices that a program or an adapter makes about its classes' fields."""

from typing import NamedTuple


class Rules(NamedTuple):
    # A stored field that today's class lacks is hidden and saved again, instead of refused.
    drop_unknown_fields: bool = False
    # Fields with `exclude=True` and private attributes are stored.
    store_excluded: bool = False
