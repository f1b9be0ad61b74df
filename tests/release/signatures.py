"""The public names of a checkout, and whether calls written for one signature suit another."""

import ast
from contextlib import suppress

import griffe

import public_api

_NOT_CONSTRUCTED = public_api.NOT_CONSTRUCTED | {"Memories", "ThreadView"}
_STARS = {"variadic positional": "*", "variadic keyword": "**"}


def signatures(tree):
    """By name: a function's parameters, a constant's value, or the kind of anything else."""
    found = {}
    for package in public_api.load(tree).values():
        for module in public_api.public_modules(package):
            for name in map(str, module.exports):
                found |= _described(f"{module.path}.{name}", module.members.get(name))
    return dict(sorted(found.items()))


def _described(path, member):
    try:
        if member and member.is_alias:
            member = member.final_target
    except griffe.AliasResolutionError:
        member = None
    if member is None:
        return {path: "name"}
    if member.is_function:
        start = "async def" if "async" in member.labels else "def"
        return {path: f"{start}({', '.join(map(_parameter, member.parameters))})"}
    if not member.is_class:
        is_fixed = _is_literal(getattr(member, "value", 0))
        is_promised = is_fixed and member.parent.name not in _NOT_CONSTRUCTED
        return {path: f"= {member.value}" if is_promised else "name"}
    found = {path: "class"}
    for name, inner in member.all_members.items():
        is_constructor = name == "__init__" and member.name not in _NOT_CONSTRUCTED
        # pytest calls the conformance kit's rules, and pluggy a plugin's hooks. Programs do not.
        if is_constructor or not name.startswith(("_", "test_", "statekeep_", "model_config")):
            found |= _described(f"{path}.{name}", inner)
    return found


def _is_literal(value):
    with suppress(ValueError, SyntaxError):
        return isinstance(value, str) and ast.literal_eval(value) is not ...
    return False


def _parameter(parameter):
    """A keyword-only one starts with a dot, and a default that is not a literal is a `?`."""
    kind, default = parameter.kind.value, parameter.default
    if kind in _STARS:
        return _STARS[kind]
    name = {"keyword-only": f".{parameter.name}", "positional-only": "_"}.get(kind, parameter.name)
    return name if default is None else f"{name}={default if _is_literal(default) else '?'}"


def still_suits(old, new):
    if new is None or "def(" not in old or "def(" not in new:
        return new is not None and old in ("name", new)
    (start, before), (new_start, after) = (text[:-1].split("(", 1) for text in (old, new))
    before, after = (
        [part.partition("=")[::2] for part in text.split(", ") if part] for text in (before, after)
    )
    for at, (name, default) in enumerate(before):
        if name.startswith((".", "*")):
            same = [pair for pair in after if pair[0].lstrip(".") == name.lstrip(".")]
        else:
            same = [pair for pair in after[at : at + 1] if name in (pair[0], "_")]
        if not same or (default and same[0][1] != default and not (same[0][1] and default == "?")):
            return False
        after[after.index(same[0])] = ("", "matched")
    return start == new_start and all(default or "*" in name for name, default in after)
