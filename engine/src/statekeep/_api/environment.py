"""The rule that keys in the environment never lead to a new store without encryption."""

import os
from collections.abc import Mapping
from typing import Any

from statekeep_core import ConfigError, NotFoundError, connect
from statekeep_core._connection import Target


def refuse_new_plain_store(options: Mapping[str, Any]) -> None:
    """Check the default store, which a program that gives no URI is about to open."""
    options = dict(options)
    if not (options.pop("create", True) and os.environ.get("STATEKEEP_KEYS", "").strip()):
        return
    target = Target(None, options)
    # A store that is not portable is in this process's memory, where encryption adds nothing.
    if target.options[-1].portable and all(each.scheme != "encrypted" for each in target.layers):
        try:
            connect(create=False, **options).close()
        except NotFoundError:
            raise ConfigError(
                f"STATEKEEP_KEYS is set, but a new store at {target.address} would not be "
                "encrypted. Put encrypted+ before the scheme in STATEKEEP_URI, as in "
                "encrypted+file://./.statekeep. For a plain store, unset STATEKEEP_KEYS or give "
                "the URI as an argument."
            ) from None
