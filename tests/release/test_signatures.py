"""A program that called the release's public API can make the same calls today."""

import shutil

import griffe
import pytest

import public_api
from support.programs import ROOT
from support.released import sources


def is_promised(breakage):
    owner, name = breakage.obj.parent.name, breakage.obj.name
    if name == "__init__":
        return owner not in public_api.NOT_CONSTRUCTED
    # pytest calls the conformance kit's rules, and pluggy a plugin's hooks. Programs do not.
    return not (breakage.obj.is_function and name.startswith(("test_", "statekeep_")))


def other_changes(old, new):
    """What griffe does not compare: whether a function is async, and constants and defaults."""
    for name, before in old.all_members.items():
        if name.startswith("_") or not before.is_public or name not in new.all_members:
            continue
        after = new.all_members[name]
        if before.kind is not after.kind:
            continue
        if before.is_class or before.is_module:
            yield from other_changes(before, after)
        elif before.is_function and ("async" in before.labels) != ("async" in after.labels):
            yield f"{after.path}: changed between sync and async"
        # griffe keeps a constant as text, and any other expression as an object.
        elif before.is_attribute and isinstance(before.value, str) and before.value != after.value:
            yield f"{after.path}: was {before.value}"


def breaks(released, tree):
    current = public_api.load(tree)
    found = [f"{name}: package was removed" for name in released if name not in current]
    for name in released.keys() & current.keys():
        changes = griffe.find_breaking_changes(released[name], current[name])
        found += [f"{c.obj.path}: {c.kind.value}" for c in changes if is_promised(c)]
        found += other_changes(released[name], current[name])
    return found


@pytest.fixture(scope="module")
def released(released_tree):
    packages = public_api.load(released_tree)
    assert len(packages) == 10
    return packages


def test_no_signature_breaks(released):
    assert breaks(released, ROOT) == []


def test_each_kind_of_break_is_found(released, released_tree, tmp_path):
    for source in sources(released_tree):
        shutil.copytree(source, tmp_path / source.relative_to(released_tree))
    shutil.rmtree(tmp_path / "plugins" / "redis")
    for file, old, new in [
        ("statekeep/__init__.py", "jsonable", "_jsonable"),
        ("statekeep/_store.py", "ttl:", "lifetime:"),
        ("statekeep/_store.py", "aget = twin(get)", ""),
        ("statekeep/_store.py", "twin(has)", "twin(modify)"),
        ("statekeep/_records.py", 'track: str = ""', 'track: str = "main"'),
        ("statekeep/backend/_contracts.py", "def new_version()", "def new_version(size)"),
        ("statekeep_encryption/_rotation.py", "def rotate(", "async def rotate("),
        ("statekeep_adapters/openai_agents.py", "def pop_item(", "def pop("),
    ]:
        (path,) = tmp_path.glob(f"**/src/{file}")
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
    names = {line.partition(":")[0].rpartition(".")[2] for line in breaks(released, tmp_path)}
    assert names >= {"statekeep_redis", "jsonable", "set", "aset", "aget", "ahas", "track"}
    assert names >= {"new_version", "rotate", "pop_item"}
