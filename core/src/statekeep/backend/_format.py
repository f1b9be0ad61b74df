"""The marker that says, in the clear, a store's format version and its layers."""

import json
from contextlib import suppress

from xxhash import xxh32_hexdigest

from statekeep._errors import (
    ConfigError,
    ConflictError,
    CorruptDataError,
    NewerDataError,
    NotFoundError,
)
from statekeep.backend._contracts import StoreBackend

FORMAT = 1
_KEY = "meta/format"


def _marker(version: object, layers: object) -> bytes:
    # The check tells a changed digit from a later format.
    check = xxh32_hexdigest(json.dumps([version, layers]).encode())
    return json.dumps({"format": version, "layers": layers, "check": check}).encode()


def check_format(store: StoreBackend, layers: list[str], create: bool, where: str) -> None:
    """Refuse a store that this release or these layers cannot read, and mark a new one."""
    item = store.get(_KEY)
    if item is None and create:
        with suppress(ConflictError):
            store.put(_KEY, _marker(FORMAT, layers), None)
            return
        item = store.get(_KEY)
    if item is None:
        raise NotFoundError(f"There is no statekeep store at {where}.")
    try:
        marker = json.loads(item.data)
        version, stored = marker["format"], marker["layers"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise CorruptDataError(f"The format marker of {where} is damaged.") from None
    if marker.get("check") != json.loads(_marker(version, stored))["check"]:
        raise CorruptDataError(
            f"The format marker of {where} is damaged or was edited: it says format {version!r} "
            f"with layers {stored!r}, and fails its check. This release reads format {FORMAT}."
        )
    if version != FORMAT:
        raise NewerDataError(
            f"The store at {where} has format {version}, and this release reads format {FORMAT}. "
            "Upgrade statekeep."
        )
    if stored != layers:
        need = f"with {'+'.join(stored)}+ before its scheme" if stored else "without any layer"
        raise ConfigError(
            f"The store at {where} was written {need} and only opens that way. "
            "To change its layers, copy it to a new store."
        )
