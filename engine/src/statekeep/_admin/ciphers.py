"""How a layer that encrypts a store also encrypts the files that are made from it."""

from typing import Any, Protocol, cast, runtime_checkable

from statekeep_core import _plugins
from statekeep_core._connection import Connection
from statekeep_core._errors import ConfigError
from statekeep_core._options import validate


class Cipher(Protocol):
    """Authenticated encryption with a layer's keys."""

    def encrypt(self, place: str, data: bytes) -> bytes:
        """Return bytes that decrypt only with the same `place`."""

    def decrypt(self, place: str, data: bytes) -> bytes:
        """Raise `ConfigError` if the key is not at hand, and `CorruptDataError` for a change."""


@runtime_checkable
class HasCipher(Protocol):
    """The options and the store of a layer that encrypts. Layers above it pass the call on."""

    def cipher(self) -> Cipher:
        """Return the cipher for the keys that were given."""


def encrypting_layer(connection: Connection) -> str | None:
    """Return the scheme of the outermost layer that encrypts, if there is one."""
    layers = connection._marker.layers
    claims = _plugins.installed() if layers else {}
    return next(
        (name for name in layers if issubclass(_plugins.load(name, claims).options, HasCipher)),
        None,
    )


def cipher_of(connection: Connection) -> Cipher:
    """Return the cipher of an encrypted store."""
    # Not isinstance, which does not see through a wrapper's __getattr__.
    if not hasattr(connection.store, "cipher"):
        raise ConfigError(
            f"The layer {connection._marker.layers[0]} has no cipher() that leads to the store's "
            "keys, so it cannot encrypt or decrypt a backup."
        )
    return cast(HasCipher, connection.store).cipher()


def cipher_for(layer: str, keys: Any) -> Cipher:
    """Return a layer's cipher with no store. Without `keys`, the layer finds them as for `open`."""
    model = _plugins.load(layer, _plugins.installed()).options
    if not issubclass(model, HasCipher):
        raise ConfigError(f"The backup names {layer!r} as its encryption, which does not encrypt.")
    options = validate(model, {} if keys is None else {"keys": keys}, layer)
    assert isinstance(options, HasCipher)
    return options.cipher()
