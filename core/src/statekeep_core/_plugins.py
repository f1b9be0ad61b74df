"""Finding plugins through entry points, and importing only the one that is asked for."""

import inspect
from contextlib import suppress
from typing import Any

import importlib_metadata
import pluggy

from statekeep_core._contracts import CheckpointerBackend, StoreBackend
from statekeep_core._errors import PluginError, UnknownSchemeError
from statekeep_core._hooks import Hooks
from statekeep_core._options import Options

# Client libraries import this, and Python refuses to once the main thread has returned. A program
# may open its first store that late.
with suppress(RuntimeError):
    import concurrent.futures.thread  # noqa: F401

# Each entry point in this group is a mapping, from schemes to sentences on how to install them.
_HINTS_GROUP = "statekeep.install_hints"


class Plugin:
    """One imported plugin, whose hooks were checked against the specs."""

    def __init__(self, entry: importlib_metadata.EntryPoint) -> None:
        self.scheme: str = entry.name.lower()
        self._entry = entry
        # A manager of its own, so that a broken plugin cannot affect the others.
        self._manager = pluggy.PluginManager("statekeep")
        self._manager.add_hookspecs(Hooks)
        try:
            self._manager.register(entry.load(), entry.value)
            self._manager.check_pending()
            self.options: type[Options] = self.call("statekeep_options") or Options
        except Exception as error:
            raise self.broken(f"{type(error).__name__}: {error}") from error
        if not (isinstance(self.options, type) and issubclass(self.options, Options)):
            raise self.broken("statekeep_options must return a subclass of Options")
        self.is_layer = self._implements("statekeep_wrap_store")
        needed = "statekeep_wrap_checkpointer" if self.is_layer else "statekeep_open_store"
        if not self._implements(needed):
            raise self.broken(f"it does not implement {needed}")

    def call(self, hook: str, **arguments: Any) -> Any:
        return getattr(self._manager.hook, hook)(**arguments)

    def open(self, hook: str, **arguments: Any) -> Any:
        """Call a hook that returns a store or logs, and check what it returns."""
        kind = StoreBackend if hook.endswith("store") else CheckpointerBackend
        if (opened := self.call(hook, **arguments)) is None and hook.endswith("open_checkpointer"):
            return None
        if not isinstance(opened, kind):
            raise self.broken(f"{hook} returned {type(opened).__name__}, not a {kind.__name__}")
        if not inspect.signature(opened.sweep).parameters:
            raise self.broken("sweep() must take an argument. Make it sweep(self, places=None).")
        return opened

    def broken(self, cause: str) -> PluginError:
        where = f"The scheme {self.scheme!r}, from the package {package_of(self._entry)}"
        return PluginError(f"{where}, is broken: {cause}")

    def _implements(self, hook: str) -> bool:
        return bool(getattr(self._manager.hook, hook).get_hookimpls())


def installed() -> dict[str, list[importlib_metadata.EntryPoint]]:
    claims: dict[str, list[importlib_metadata.EntryPoint]] = {}
    for entry in importlib_metadata.entry_points(group="statekeep.backends"):
        claims.setdefault(entry.name.lower(), []).append(entry)
    return claims


def package_of(entry: importlib_metadata.EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.value


def load(scheme: str, claims: dict[str, list[importlib_metadata.EntryPoint]]) -> Plugin:
    entries = claims.get(scheme)
    if not entries:
        raise UnknownSchemeError(_not_installed(scheme, sorted(claims)))
    if len(entries) > 1:
        packages = " and ".join(sorted(map(package_of, entries)))
        raise PluginError(f"The scheme {scheme!r} is claimed by {packages}. Uninstall all but one.")
    return Plugin(entries[0])


def nearest(word: str, choices: list[str]) -> str | None:
    import difflib  # noqa: PLC0415 (only errors need it)

    return next(iter(difflib.get_close_matches(word, choices, n=1, cutoff=0.5)), None)


def _not_installed(scheme: str, schemes: list[str]) -> str:
    message = f"No backend is installed for the scheme {scheme!r}."
    sources = importlib_metadata.entry_points(group=_HINTS_GROUP)
    hints = {name: hint for source in sources for name, hint in source.load().items()}
    meant = nearest(scheme, [*schemes, *hints])
    if meant and meant != scheme:
        message += f" Did you mean {meant!r}?"
    if meant in hints and meant not in schemes:
        message += f" {hints[meant]}"
    return f"{message} Installed: {', '.join(schemes) or 'none'}."
