"""Encrypted data leaves as plain text only if the caller says so."""

from statekeep._admin.ciphers import encrypting_layer
from statekeep._errors import ConfigError
from statekeep._storage.namespace import Namespace


def layer_of(namespace: Namespace) -> str | None:
    """Return the scheme of the layer that encrypts the store, or None if it is plain."""
    return encrypting_layer(namespace.engine.connection)


def check_destination(what: str, layer: str | None, target: Namespace, decrypt: bool) -> None:
    """Refuse to put `what`, which `layer` encrypts, in a plain store."""
    if layer and not decrypt and not layer_of(target):
        raise refusal(
            f"{what} is encrypted, and the destination is not. "
            f"Use a new store whose URI starts with {layer}+."
        )


def refusal(problem: str) -> ConfigError:
    return ConfigError(f"{problem} To write plain text, pass decrypt=True or --decrypt.")
