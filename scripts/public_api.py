"""The public API of a checkout, read from its sources by griffe. Nothing is imported."""

import copy
from collections.abc import Iterator
from pathlib import Path

import griffe

# Programs get these from statekeep, so their constructors are private.
NOT_CONSTRUCTED = frozenset(
    {"Keep", "Store", "Checkpointer", "Conversation", "Connection", "FileReader"}
)


def load(tree: Path) -> dict[str, griffe.Module]:
    """Every package of the checkout, by name."""
    folders = sorted([*tree.glob("*/src"), *tree.glob("plugins/*/src")])
    loader = griffe.GriffeLoader(search_paths=folders, allow_inspection=False)
    for folder in folders:
        for marker in folder.glob("*/__init__.py"):
            loader.load(marker.parent.name, try_relative_path=False)
    loader.resolve_aliases(external=False)
    packages: dict[str, griffe.Module] = loader.modules_collection.members
    if core := packages.get("statekeep_core"):
        # Neither module spells out an `__all__`: both export whatever the core imports.
        names = [name for name in core.members if not name.startswith("_")]
        core.exports = packages["statekeep"]["backend"].exports = list(names)
        for name in names:
            packages["statekeep"]["backend"].set_member(
                name, griffe.Alias(name, core[name].final_target)
            )
    for package in packages.values():
        for cls in _classes(package):
            _expand_twins(cls)
    return packages


def public_modules(module: griffe.Module) -> Iterator[griffe.Module]:
    """The module and all below it that export something."""
    if module.exports:
        yield module
    for name, child in sorted(module.members.items()):
        if isinstance(child, griffe.Module) and not name.startswith("_"):
            yield from public_modules(child)


def _classes(parent: griffe.Object) -> Iterator[griffe.Class]:
    for member in parent.members.values():
        if isinstance(member, griffe.Module):
            yield from _classes(member)
        elif isinstance(member, griffe.Class):
            yield member


def _expand_twins(cls: griffe.Class) -> None:
    """Replace each `aget = twin(get)` with the async method that it makes."""
    for name, member in list(cls.members.items()):
        call = member.value if isinstance(member, griffe.Attribute) else None
        if not (isinstance(call, griffe.ExprCall) and str(call.function).endswith("twin")):
            continue
        method = cls.all_members.get(str(call.arguments[0]).rpartition(".")[2])
        method = method.final_target if isinstance(method, griffe.Alias) else method
        if isinstance(method, griffe.Function):
            twin = copy.copy(method)
            twin.name = name
            twin.labels = {"twin", "stream" if "stream" in str(call.function) else "async"}
            twin.extra = {"statekeep": {"twin of": method.name}}
            cls.set_member(name, twin)
