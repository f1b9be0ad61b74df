"""Values to bytes.

Nearly every value takes one native call. Whatever that call cannot do exactly goes to a
walk in Python, which gives the same bytes and knows where in the value it is.
"""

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
    def __init__(self, classes: Classes) -> None:
        self._classes = classes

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
        packing = Packing(self._classes, value, what, lenient.convert)
        native = RunWriter(packing).pack if runs else packing.pack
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
