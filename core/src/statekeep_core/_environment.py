"""The store that the environment names, for a program that gives no URI."""

import os

from statekeep_core._errors import ConfigError


def default_uri() -> str:
    if uri := os.environ.get("STATEKEEP_URI", "./.statekeep").strip():
        return uri
    # Most likely a secret or a template's variable was missing when it was set.
    raise ConfigError(
        "STATEKEEP_URI is set but empty. Set it to the store's URI, or unset it to use the folder "
        "./.statekeep."
    )


def has_unused_keys(layers: list[str]) -> bool:
    """Whether the environment has encryption keys, which a store with these layers would ignore."""
    return bool(os.environ.get("STATEKEEP_KEYS", "").strip()) and "encrypted" not in layers


def plain_store_refused(address: str) -> ConfigError:
    return ConfigError(
        f"STATEKEEP_KEYS is set, but a new store at {address} would not be encrypted. Put "
        "encrypted+ before the scheme in STATEKEEP_URI, as in encrypted+file://./.statekeep. "
        "For a plain store, unset STATEKEEP_KEYS or give the URI as an argument."
    )
