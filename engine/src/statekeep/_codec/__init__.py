"""Values to bytes and back, exactly: MessagePack, with an extension for each other type."""

from collections.abc import Iterable, Mapping
from typing import Any

from statekeep._codec.classes import Classes
from statekeep._codec.coercion import decode_as
from statekeep._codec.decoder import UnreadableError, decode, decode_each
from statekeep._codec.encoder import Encoder
from statekeep._codec.lenient import Lenient
from statekeep._codec.registry import Registry
from statekeep._codec.rules import Rules
from statekeep._errors import ConfigError
from statekeep._limits import check_mapping

__all__ = ["PLAIN", "Codec", "UnreadableError"]


class Codec:
    """An encoder and a decoder that share one set of known classes."""

    def __init__(self, classes: Classes | None = None) -> None:
        self.classes = classes or Classes(Registry(), Rules())
        self.encode = Encoder(self.classes).encode
        self._variants: dict[Rules, Codec] = {}

    def following(self, rules: Rules) -> "Codec":
        """A codec for the same store and the same registered classes, with other rules."""
        if rules == self.classes.rules:
            return self
        if rules not in self._variants:
            classes = Classes(self.classes.registry, rules)
            self._variants[rules] = Codec(classes)
        return self._variants[rules]

    def decode(self, data: bytes, as_type: Any = None, raw: bool = False) -> Any:
        if as_type is None:
            return decode(data, None if raw else self.classes)
        if raw:
            raise ConfigError("Give as_type or raw=True, not both.")
        return decode_as(data, as_type, self.classes)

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


# For the format's own structures, which hold no classes.
PLAIN = Codec()
