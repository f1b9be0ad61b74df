"""Which classes a stored name may stand for. Only what the program allows is imported."""

import sys
import threading
from collections.abc import Callable, Iterable
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from statekeep._codec.rules import Rules
from statekeep._codec.shapes import class_name, readable
from statekeep._codec.standard import Form
from statekeep._errors import ConfigError, EncodingError
from statekeep._limits import check_many

# Earlier releases stored our own classes under these modules. Each is now exported by the second.
_MOVED = {"statekeep.backend._": "statekeep.backend", "statekeep._reading.": "statekeep.reading"}


class Registration(NamedTuple):
    encode: Callable[[Any], Any] | None
    decode: Callable[[Any], Any] | None
    # Whether its module held it then. If the module now holds another, the class was redefined.
    was_imported: bool


class Registry:
    """What the program has said about its classes. Every view of a Keep shares it."""

    def __init__(self, imports: Iterable[str] = ()) -> None:
        self._imports = check_many(imports, "imports")
        for name in self._imports:
            if not _is_module_name(name):
                raise ConfigError(
                    f"imports takes names of packages, such as 'myapp', not {name!r}."
                )
        self.registered: dict[type, Registration] = {}
        # Worked out from the registrations, and emptied by each new one.
        self.forms: dict[Rules, dict[type, Form]] = {}
        self._named: dict[str, tuple[type, ...]] = {}
        # Saved classes that no module has, by name and then by the signature of their fields.
        self._unlisted: dict[str, dict[str, type]] = {}
        self._lock = threading.Lock()

    def add(self, cls: type, aliases: list[str], encode: Any, decode: Any) -> None:
        entry = Registration(encode, decode, imported(class_name(cls)) is cls)
        names = [readable(name) for name in (class_name(cls), *aliases)]
        with self._lock:
            named = self._named | {
                name: tuple(dict.fromkeys([cls, *self._named.get(name, ())])) for name in names
            }
            # One statement with no call in it, which a signal cannot split.
            self.registered[cls], self._named, self.forms = entry, named, {}

    def remember(self, cls: type, signature: str) -> None:
        """Remember a saved class that no module holds, such as one defined in a function."""
        name = class_name(cls)
        if imported(name) is not cls:
            self._unlisted.setdefault(name, {})[signature] = cls

    def candidates(self, name: str) -> tuple[list[type], list[type]]:
        """Return two lists of the classes that a stored name may mean.

        The first has those that are registered or imported, best first. The second has those that
        were defined again since or are in no module, latest first.
        """
        known = self._named
        listed = known and (
            known.get(full := readable(name))
            or known.get(name.partition(":")[2])
            or known.get(_last(full))
        )
        if listed and (class_name(listed[0]) != name or self.registered[listed[0]].decode):
            return [listed[0]], []
        current = imported(name) or _moved(name)
        others = list(self._unlisted[name].values())[::-1] if name in self._unlisted else []
        if current is None and not listed and not others:
            self.module(name.partition(":")[0])
            current = imported(name)
        named = [current] if current else []
        if listed:
            stale = [cls for cls in listed if current and self.registered[cls].was_imported]
            named = [cls for cls in listed if cls not in stale] + named
            others += stale
        return named, others

    def module(self, name: str) -> ModuleType | None:
        """Return a module if it is imported already, or if `imports=` allows importing it."""
        is_allowed = any(f"{name}.".startswith(f"{package}.") for package in self._imports)
        # Importing a package's __main__ would start the program.
        if is_allowed and _is_module_name(name) and "__main__" not in name.split("."):
            try:
                return import_module(name)
            except Exception as error:
                missing = error.name if isinstance(error, ModuleNotFoundError) else None
                if not f"{name}.".startswith(f"{missing}."):
                    raise EncodingError(f"Importing {name} failed: {error!r}") from error
        return sys.modules.get(name)


def _moved(name: str) -> type | None:
    for old, new in _MOVED.items():
        if name.startswith(old):
            found = getattr(import_module(new), name.partition(":")[2], None)
            return found if isinstance(found, type) else None
    return None


def _is_module_name(name: object) -> bool:
    return isinstance(name, str) and all(part.isidentifier() for part in name.split("."))


def _last(name: str) -> str:
    return name if "[" in name else name.rpartition(".")[2]


def imported(name: str) -> type | None:
    """Return the class `module:name` if its module is imported already. Import nothing."""
    module, _, qualified = name.partition(":")
    path, generic, _ = qualified.partition("[")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        # Not getattr, which lets a lazy module import something.
        found = getattr(found, "__dict__", {}).get(part)
    if not isinstance(found, type):
        return None
    if generic:
        # pydantic makes a subclass for each Model[T] in use. Until then, Model stands in.
        made: list[type] = type.__subclasses__(found)
        return next((cls for cls in reversed(made) if class_name(cls) == name), found)
    return found
