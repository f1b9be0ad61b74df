"""Values to bytes.

Nearly every value takes one native call. Whatever that call cannot do exactly goes to a
walk in Python, which gives the same bytes and knows where in the value it is.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from statekeep._codec.classes import Classes
from statekeep._codec.lenient import Lenient
from statekeep._codec.packing import Packing, pack_natively
from statekeep._codec.runs import RunWriter
from statekeep._codec.sizes import SAFE_WEIGHT, too_large, weigh
from statekeep._codec.standard import UnstorableError
from statekeep._codec.walk import Walk
from statekeep._limits import MAX_VALUE_BYTES

_STRICT = Lenient(None)


class Encoder:
    def __init__(self, classes: Classes, is_format_2: Callable[[], bool]) -> None:
        self._classes = classes
        self._is_format_2 = is_format_2

    def encode(self, value: Any, what: str = "value", *, runs: bool = False) -> bytes:
        """`runs` is quicker for a large value, and slower for a small one."""
        lenient = _STRICT
        if type(value) is Lenient:
            lenient, value = value, value.value
        weighed = data = None
        try:
            if not runs:
                weight, is_plain = weighed = weigh([value])
                if is_plain and weight <= SAFE_WEIGHT:
                    return pack_natively(value)
        except UnstorableError:
            weighed = None
        packing = Packing(self._classes, self._is_format_2, value, what, lenient.convert)
        native = RunWriter(packing, self._has_quick_runs).pack if runs else packing.pack
        try:  # noqa: SIM105  (`suppress` would take as long as packing a small value)
            data = (
                packing.pack_weighed(value, packing.admit(*weighed)) if weighed else native(value)
            )
        except (UnstorableError, RecursionError):
            pass
        if data is None:
            data = Walk(packing, lenient, native).encode(value)
        if len(data) > MAX_VALUE_BYTES:
            raise too_large(what)
        return data

    def _has_quick_runs(self) -> bool:
        return self._began_in_format_2

    @cached_property
    def _began_in_format_2(self) -> bool:
        """Asked only once, since nothing but speed depends on it."""
        return self._is_format_2()
