"""The marker that says, in the clear, a store's format version and its layers."""

import json
import os
from contextlib import suppress
from typing import Any

from xxhash import xxh32_hexdigest

from statekeep_core._contracts import CheckpointerBackend, StoreBackend
from statekeep_core._errors import (
    ConfigError,
    ConflictError,
    CorruptDataError,
    NewerDataError,
    NotFoundError,
    before_sending,
)
from statekeep_core._retry import Retry

FORMAT = 2
#: The detail that a store has from its first write in format 2 until its upgrade is complete.
UPGRADING = "upgrading"
_KEY = "meta/format"


class Marker:
    """A store's marker as it was last read. Making one refuses a store that cannot be opened."""

    def __init__(
        self,
        store: StoreBackend,
        logs: CheckpointerBackend | None,
        layers: list[str],
        create: bool,
        where: str,
    ) -> None:
        self.layers = layers
        self.where = where
        self.format = 1
        #: What format 2 adds. A release keeps the entries that it does not know.
        self.details: dict[str, Any] = {}
        self._store, self._logs = store, logs
        self._has_upgraded_backends = False
        try:
            self.refresh()
        except NotFoundError:
            if not create:
                raise
            try:
                self._put({"id": os.urandom(8).hex()}, None)
            except ConflictError:
                self.refresh()

    @property
    def is_upgrading(self) -> bool:
        """Whether the store has format 1 or an unfinished upgrade. This makes no request."""
        return self.format < FORMAT or UPGRADING in self.details

    @property
    def id(self) -> str:
        """The same for every Keep on a format-2 store, however its URI is spelled."""
        return str(self.details.get("id", self.where))

    def pin(self) -> dict[str, Any]:
        """Return the arguments of `statekeep_pin_store`. A format-1 store has no id yet."""
        return {"key": _KEY, "content": json.dumps(self.details.get("id", "format")).encode()}

    def refresh(self) -> tuple[dict[str, Any], str]:
        """Read the marker again. Return its details, which format 1 lacks, and its version."""
        if (item := self._store.get(_KEY)) is None:
            raise NotFoundError(f"There is no statekeep store at {self.where}.")
        number, layers, details = _decode(item.data, self.where)
        if layers != self.layers:
            need = f"with {'+'.join(layers)}+ before its scheme" if layers else "without any layer"
            raise ConfigError(
                f"The store at {self.where} was written {need} and only opens that way. "
                "To change its layers, copy it to a new store."
            )
        # Another thread may have upgraded the store since this read began.
        if number >= self.format:
            # In this order, so that no thread sees format 2 without its details.
            self.details, self.format = details, number
        return details, item.version

    def upgrade(self) -> None:
        """Make the store ready for writes in format 2. The detail `UPGRADING` stays set.

        Any number of processes may call this at once, and may be killed in it. The marker changes
        first, so that the first release cannot open a store that is being rearranged.
        """
        if self.is_upgrading and not self._has_upgraded_backends:
            with before_sending():
                self._merge({})
                # Whoever changed the marker may have died before it got this far.
                for backend in filter(None, [self._store, self._logs] if self.is_upgrading else []):
                    backend.upgrade()
            self._has_upgraded_backends = True

    def update(self, **details: Any) -> None:
        """Store these details, after `upgrade`. One that is None is removed."""
        self.upgrade()
        self._merge(details)

    def _merge(self, details: dict[str, Any]) -> None:
        for _ in Retry():
            stored, version = self.refresh()
            wanted = (stored or {"id": os.urandom(8).hex(), UPGRADING: True}) | details
            merged = {name: value for name, value in wanted.items() if value is not None}
            with suppress(ConflictError):
                if merged != stored:
                    self._put(merged, version)
                return

    def _put(self, details: dict[str, Any], if_version: str | None) -> None:
        # The check tells a changed digit from a later format. The first release has it too.
        marker = {"format": FORMAT, "layers": self.layers, "check": _check(FORMAT, self.layers)}
        marker |= {"details": details, "details_check": _check(details)}
        self._store.put(_KEY, json.dumps(marker).encode(), if_version)
        self.details, self.format = details, FORMAT


def _check(*fields: object) -> str:
    return xxh32_hexdigest(json.dumps(fields).encode())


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
    has_details = "details" in marker and marker.get("details_check") == _check(details)
    if number == FORMAT and not has_details:
        raise damaged
    return number, layers, details
