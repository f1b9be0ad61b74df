import re
import subprocess
import sys

import pytest

import statekeep
from statekeep_core import _plugins
from support.packages import install_fake
from support.programs import ROOT

HOOK = "from statekeep.backend import hookimpl\n@hookimpl\ndef "


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(package, schemes, source):
        monkeypatch.syspath_prepend(install_fake(tmp_path / package, package, schemes, source))
        monkeypatch.delitem(sys.modules, package.replace("-", "_"), raising=False)

    return install


def test_an_unknown_scheme_suggests_the_nearest():
    with pytest.raises(statekeep.PluginError, match=r"Did you mean 'memory'.*Installed: .*file"):
        statekeep.open("memroy://")


def test_a_known_scheme_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(_plugins, "installed", dict)
    with pytest.raises(statekeep.PluginError, match=r'pip install "\.\[s3\]"'):
        statekeep.open("s3://bucket")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_driver", "no_such_driver"),
        ("", "does not implement statekeep_open_store"),
        (HOOK + "statekeep_open_stor(): ...", "statekeep_open_stor"),
        (HOOK + "statekeep_open_store(colour): ...", "colour"),
        (HOOK + "statekeep_open_store(): return {}", "dict, not a StoreBackend"),
    ],
)
def test_a_broken_plugin_fails_alone(install, source, cause):
    install("acme-backend", ["acme"], source)
    with pytest.raises(statekeep.PluginError, match=f"(?s)acme-backend.*{cause}"):
        statekeep.open("acme://")
    assert len(statekeep.open("memory://").store) == 0


def test_a_doubly_claimed_scheme_names_both_packages(install):
    install("first-claim", ["twice"], "")
    install("second-claim", ["twice"], "")
    with pytest.raises(statekeep.PluginError, match="first-claim and second-claim"):
        statekeep.open("twice://")
    assert len(statekeep.open("memory://").store) == 0


def test_two_schemes_share_a_module_with_the_store_contract_alone(install):
    source = "from statekeep_memory import statekeep_open_store, statekeep_options"
    install("store-only", ["one", "two"], source)
    statekeep.open("one://shared").conversation("t").add_messages(["hi"])
    assert statekeep.open("two://shared").conversation("t").list_messages() == ["hi"]


def test_the_backend_and_the_layer_of_the_cores_readme_work(install):
    readme = (ROOT / "core" / "README.md").read_text("utf-8")
    backend, layer = re.findall(r"(?s)```python\n(.*?)```", readme)
    install("statekeep-demo", ["demo"], backend)
    install("statekeep-zlib", ["zlib"], layer)
    with statekeep.open("zlib+demo://") as keep:
        keep.conversation("t").add_messages(["hi"])
        keep.store.set_many({"a": 1, "b": 2})
    with statekeep.open("zlib+demo://") as keep:
        assert keep.conversation("t").list_messages() == ["hi"]
        assert (dict(keep.store.items()), keep.verify()) == ({"a": 1, "b": 2}, [])


def test_only_what_is_asked_for_is_imported():
    program = "import statekeep, sys; statekeep.open('memory://'); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert {name for name in loaded if name.startswith("statekeep_") and "." not in name} == {
        "statekeep_core",
        "statekeep_memory",
    }
    assert not loaded & {"botocore", "pickle", "pytest", "statekeep.compat"}
