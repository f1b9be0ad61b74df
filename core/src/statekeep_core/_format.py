"""The marker that says, in the clear, a store's format version and its layers."""

import json
import os
import time
from contextlib import suppress
from typing import Any

from xxhash import xxh32_hexdigest

from statekeep_core._contracts import StoreBackend
from statekeep_core._errors import (
    ConfigError,
    ConflictError,
    CorruptDataError,
    NewerDataError,
    NotFoundError,
)
from statekeep_core._retry import Retry

FORMAT = 2
_KEY = "meta/format"


class Marker:
    """A store's marker as it was last read. Making one refuses a store that cannot be opened."""

    def __init__(self, store: StoreBackend, layers: list[str], create: bool, where: str) -> None:
        self.layers = layers
        self.where = where
        self.format = FORMAT
        #: What format 2 adds. A release keeps the entries that it does not know.
        self.details: dict[str, Any] = {}
        #: When the last read of it began, by the monotonic clock.
        self.read_at = time.monotonic()
        self._store = store
        try:
            self.refresh()
        except NotFoundError:
            if not create:
                raise
            try:
                self.details = _new_details()
                store.put(_KEY, _encode(FORMAT, layers, self.details), None)
            except ConflictError:
                self.refresh()

    @property
    def id(self) -> str:
        """The same for every Keep on a format-2 store, however its URI is spelled."""
        return str(self.details.get("id", self.where))

    def pin(self) -> dict[str, Any]:
        """The arguments of `statekeep_pin_store`. A format-1 store has no id to tell it by."""
        return {"key": _KEY, "content": json.dumps(self.details.get("id", "format")).encode()}

    def is_format_2(self) -> bool:
        """While the answer is no, it asks the backend, since another process may upgrade."""
        if self.format < 2:
            self.refresh()
        return self.format >= 2

    def refresh(self) -> str:
        """Read the marker again, and return its version."""
        began = time.monotonic()
        if (item := self._store.get(_KEY)) is None:
            raise NotFoundError(f"There is no statekeep store at {self.where}.")
        number, layers, details = _decode(item.data, self.where)
        if layers != self.layers:
            need = f"with {'+'.join(layers)}+ before its scheme" if layers else "without any layer"
            raise ConfigError(
                f"The store at {self.where} was written {need} and only opens that way. "
                "To change its layers, copy it to a new store."
            )
        # In this order, so that no thread sees format 2 without its details.
        self.details = details
        self.format = number
        self.read_at = began
        return item.version

    def update(self, **details: Any) -> None:
        """Mark the store as format 2, with these details. One that is None is removed."""
        for _ in Retry():
            version = self.refresh()
            wanted = _new_details() | self.details | details
            merged = {name: value for name, value in wanted.items() if value is not None}
            with suppress(ConflictError):
                self._store.put(_KEY, _encode(FORMAT, self.layers, merged), version)
                self.details = merged
                self.format = FORMAT
                return


def _new_details() -> dict[str, Any]:
    return {"id": os.urandom(8).hex()}


def _check(*fields: object) -> str:
    return xxh32_hexdigest(json.dumps(fields).encode())


def _encode(number: int, layers: list[str], details: dict[str, Any]) -> bytes:
    # The check tells a changed digit from a later format. Format 1's release knows only this one.
    marker = {"format": number, "layers": layers, "check": _check(number, layers)}
    if number >= 2:
        marker |= {"details": details, "details_check": _check(details)}
    return json.dumps(marker).encode()


def _decode(data: bytes, where: str) -> tuple[int, list[str], dict[str, Any]]:
    damaged = CorruptDataError(f"The format marker of {where} is damaged.")
    try:
        marker = json.loads(data)
        number, layers, details = marker["format"], marker["layers"], marker.get("details", {})
    except (ValueError, TypeError, KeyError, RecursionError):
        raise damaged from None
    reads = f"This release reads formats 1 and {FORMAT}."
    if marker.get("check") != _check(number, layers):
        raise CorruptDataError(
            f"The format marker of {where} is damaged or was edited: it says format {number!r} "
            f"with layers {layers!r}, and fails its check. {reads}"
        )
    if number not in (1, FORMAT):
        raise NewerDataError(
            f"The store at {where} has format {number}. {reads} Upgrade statekeep."
        )
    if number == FORMAT and (
        "details" not in marker or marker.get("details_check") != _check(details)
    ):
        raise damaged
    return number, layers, details
