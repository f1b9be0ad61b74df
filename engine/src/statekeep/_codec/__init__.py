"""Values to bytes and back, exactly: MessagePack, with an extension for each other type.

The words used in this folder:

- To *flatten* a value is to turn it into simpler values, its *parts*. To *build* is the reverse.
- A *form* is an extension code, with the function that flattens a type for it.
- A *shape* flattens and builds one of the program's own classes, such as a model or an enum.
- A *kind* is a type that is stored by name under one shared code. Plugins can add kinds.
- *Native* packing is one call of ormsgpack. The *fallback* packs in Python what that cannot.
- A model's *given* fields are its `model_fields_set`.

Modules that most values never need are imported on first use.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from statekeep._codec.classes import Classes
from statekeep._codec.decoder import UnreadableError, decode, decode_each
from statekeep._codec.lenient import Lenient
from statekeep._codec.model_lists import ModelListPacker
from statekeep._codec.packing import Packer, pack_natively
from statekeep._codec.registry import Registry
from statekeep._codec.rules import Rules
from statekeep._codec.sizes import SAFE_ESTIMATE, estimate, too_large
from statekeep._codec.standard import UnstorableError
from statekeep._errors import ConfigError
from statekeep._limits import MAX_VALUE_BYTES, check_mapping

__all__ = ["PLAIN", "Codec", "UnreadableError"]

_STRICT = Lenient(None)


class Codec:
    """An encoder and a decoder that share one set of known classes."""

    def __init__(self, classes: Classes | None = None) -> None:
        self.classes = classes or Classes(Registry(), Rules())
        self._variants: dict[Rules, Codec] = {}

    def following(self, rules: Rules) -> "Codec":
        """Return a codec with the same registered classes and other rules."""
        if rules == self.classes.rules:
            return self
        if rules not in self._variants:
            self._variants[rules] = Codec(Classes(self.classes.registry, rules))
        return self._variants[rules]

    def encode(self, value: Any, what: str = "value", *, is_state: bool = False) -> bytes:
        """Errors call the value `what`. With `is_state`, long lists in it are packed faster."""
        packer: Packer | None = None
        lenient, data = _STRICT, None
        if type(value) is Lenient:
            lenient, value = value, value.value
        try:
            if is_state:
                packer = ModelListPacker(self.classes, value, what, lenient.convert)
                data = packer.pack_whole(value)
            else:
                size, is_plain = estimate([value])
                if is_plain and size <= SAFE_ESTIMATE:
                    return pack_natively(value)
                packer = Packer(self.classes, value, what, lenient.convert)
                data = packer.pack_estimated(value, packer.add_estimate(size, is_plain))
        except (UnstorableError, RecursionError):
            pass
        if data is None:
            from statekeep._codec.fallback import Fallback  # noqa: PLC0415

            packer = packer or Packer(self.classes, value, what, lenient.convert)
            data = Fallback(packer, lenient).encode(value)
        if len(data) > MAX_VALUE_BYTES:
            raise too_large(what)
        return data

    def decode(self, data: bytes, as_type: Any = None, raw: bool = False) -> Any:
        if as_type is None:
            return decode(data, None if raw else self.classes)
        if raw:
            raise ConfigError("Give as_type or raw=True, not both.")
        return _coercion()(data, as_type, self.classes)

    def decode_each(self, items: Iterable[bytes], as_type: Any, raw: bool) -> list[Any]:
        if as_type is not None:
            return [self.decode(data, as_type, raw) for data in items]
        return decode_each(items, None if raw else self.classes)

    def encode_metadata(self, metadata: Mapping[str, Any] | Lenient | None) -> bytes:
        if isinstance(metadata, Lenient):
            fields = dict(check_mapping(metadata.value, "metadata"))
            return self.encode(
                Lenient(fields, metadata.convert, name=metadata.name, within=metadata.within),
                "metadata",
            )
        if metadata is None or not check_mapping(metadata, "metadata"):
            return b""
        return self.encode(dict(metadata), "metadata")

    def decode_metadata(self, data: bytes, raw: bool) -> dict[str, Any]:
        metadata = self.decode(data, None, raw) if data else {}
        if type(metadata) is not dict:
            raise UnreadableError("its metadata has a form that this release does not know")
        return metadata


@cache
def _coercion() -> Callable[[bytes, Any, Classes], Any]:
    """Import `decode_as` once, since an import statement would slow each read."""
    from statekeep._codec.coercion import decode_as  # noqa: PLC0415

    return decode_as


# For the format's own structures, which hold no classes.
PLAIN = Codec()
