"""Write docs/api.md from the docstrings: `nox -s reference`."""

import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

import griffe

import public_api

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "api.md"

_INTRODUCTION = """\
# API reference

`nox -s reference` writes this page from the docstrings, so edit those. The [guide](guide.md) has
examples.

Any call that touches storage can raise `BackendError`, and any read can raise `CorruptDataError` or
`NewerDataError`. A wrong argument raises `ConfigError`. An async twin takes the same arguments as
its method and raises the same errors. An adapter's method that has no description here does what
its framework's interface says."""
_KINDS = griffe.ParameterKind


def render(tree: Path = ROOT) -> str:
    packages = public_api.load(tree)
    # The engine first, and the adapters last. The core's names appear as `statekeep.backend`.
    listed = packages.keys() - {"statekeep_core"}
    order = sorted(listed, key=lambda name: (name == "statekeep_adapters", name))
    modules = [module for name in order for module in public_api.public_modules(packages[name])]
    contents = "\n".join(f"- {_link(module.path)}" for module in modules)
    blocks = [_INTRODUCTION, contents]
    described: dict[str, str] = {}
    for module in modules:
        blocks += [f"## `{module.path}`", *_prose(module)]
        for name in sorted(map(str, module.exports or ()), key=str.lower):
            path, target = f"{module.path}.{name}", _target(module[name])
            if (first := described.setdefault(target.path, path)) == path:
                blocks += _entry(path, target, "###")
            else:
                blocks += [f"### `{path}`", f"The same as {_link(first)}."]
    return "\n\n".join(blocks) + "\n"


def _link(path: str) -> str:
    return f"[`{path}`](#{path.replace('.', '').lower()})"


def _target(member: griffe.Object | griffe.Alias) -> griffe.Object:
    return member.final_target if isinstance(member, griffe.Alias) else member


def _entry(path: str, item: griffe.Object, level: str) -> Iterator[str]:
    yield f"{level} `{path}`"
    if isinstance(item, griffe.Class):
        yield from _class(item)
    else:
        yield f"```python\n{_declaration(item)}\n```"
        yield from _prose(item)


def _class(cls: griffe.Class) -> Iterator[str]:
    members = {
        name: _target(member)
        for owner in [*reversed(cls.mro()), cls]
        for name, member in owner.members.items()
    }
    public = {n: m for n, m in members.items() if not re.match("_|test_|model_config$", n)}
    fields = [m for m in public.values() if m.is_attribute and "property" not in m.labels]
    bases = list(_bases(cls))
    lines = [f"class {cls.name}({', '.join(bases)}):" if bases else f"class {cls.name}:"]
    constructor = members.get("__init__")
    if constructor and constructor.lineno and cls.name not in public_api.NOT_CONSTRUCTED:
        lines += _declaration(constructor).splitlines()
    for field in fields:
        lines += [*(f"# {line}" for line in _comment(field)), _declaration(field)]
    yield "```python\n" + "\n    ".join(lines).removesuffix(":") + "\n```"
    yield from _prose(cls)
    if constructor and constructor.lineno:
        yield from _prose(constructor)
    twins = {m.extra["statekeep"]["twin of"]: m for m in public.values() if "twin" in m.labels}
    for name, member in public.items():
        if member not in fields and "twin" not in member.labels:
            yield from _entry(f"{cls.name}.{name}", member, "####")
            if twin := twins.get(name):
                how = ", for `async for` or `await`" if "stream" in twin.labels else ""
                yield f"Async twin: `{twin.name}`{how}."


def _bases(cls: griffe.Class) -> Iterator[str]:
    """A private base class is replaced with its own bases."""
    ours = {base.name: base for base in map(_target, cls.resolved_bases)}
    for name in map(str, cls.bases):
        base = ours.get(name.partition("[")[0])
        if isinstance(base, griffe.Class) and not base.aliases.keys() & _exported(base.package):
            yield from _bases(base)
        else:
            yield name


def _exported(package: griffe.Module) -> set[str]:
    modules = public_api.public_modules(package)
    return {f"{module.path}.{name}" for module in modules for name in module.exports or ()}


def _declaration(item: griffe.Object) -> str:
    if isinstance(item, griffe.Function):
        return _signature(item)
    assert isinstance(item, griffe.Attribute), item
    # After `self.store = Store(...)`, the type is plain without an annotation.
    made_by = str(item.value.function) if isinstance(item.value, griffe.ExprCall) else ""
    kind = item.annotation or (made_by if made_by[:1].isupper() else "")
    annotation = f": {kind}" if kind else ""
    # What `__init__` assigns is not a default.
    is_default = item.value and item.labels & {"class-attribute", "module-attribute"}
    return f"{item.name}{annotation}{f' = {item.value}' if is_default else ''}"


def _signature(function: griffe.Function) -> str:
    parts: list[str] = []
    for parameter in function.parameters:
        if parameter.kind is _KINDS.keyword_only and not any(p[0] == "*" for p in parts):
            parts.append("*")
        stars = {_KINDS.var_positional: "*", _KINDS.var_keyword: "**", None: ""}.get(parameter.kind)
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f" = {parameter.default}" if parameter.default and not stars else ""
        parts.append(f"{stars or ''}{parameter.name}{annotation}{default}")
    if positional := sum(p.kind is _KINDS.positional_only for p in function.parameters):
        parts.insert(positional, "/")
    marks = sorted(function.labels & {"abstractmethod", "classmethod", "staticmethod"})
    start = f"{'async ' * ('async' in function.labels)}def {function.name}("
    end = f") -> {function.returns}" if function.returns else ")"
    line = start + ", ".join(parts) + end
    if len(line) > 96:
        line = start + "".join(f"\n    {part}," for part in parts) + f"\n{end}"
    return "".join(f"@{mark}\n" for mark in marks) + line


def _comment(item: griffe.Object) -> list[str]:
    """The `#:` lines above an attribute, or else its docstring."""
    above = reversed(item.module.lines[: (item.lineno or 1) - 1])
    lines = list(takewhile(lambda line: line.startswith("#:"), map(str.strip, above)))
    if not lines and item.docstring:
        return item.docstring.value.splitlines()
    return [line[2:].strip() for line in reversed(lines)]


def _prose(item: griffe.Object) -> Iterator[str]:
    if item.docstring is None:
        if item.is_attribute and (lines := _comment(item)):
            yield "\n".join(lines)
        return
    for section in item.docstring.parse("google", warnings=False):
        if isinstance(section, griffe.DocstringSectionText):
            yield section.value
        elif isinstance(section, griffe.DocstringSectionAdmonition):
            yield f"{section.title}:\n\n{section.value.description}"
        elif isinstance(section, griffe.DocstringSectionExamples):
            yield from (text for _, text in section.value)
        else:
            yield f"{section.kind.value.capitalize()}:"
            yield "\n".join(map(_item, section.value))


def _item(item: griffe.DocstringElement) -> str:
    name = getattr(item, "name", "") or item.annotation
    return f"- `{name}`: {' '.join(item.description.split())}"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
