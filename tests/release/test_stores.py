"""A deploy can roll forward and back over a store that the release made."""

import json
import os

import pytest

import statekeep
from release import rolling
from support.backends import BACKENDS
from support.format_contents import open_keep, page, state
from support.programs import ROOT
from support.released import run_script

WRITE = "from support.format_contents import write; write(uri)"


@pytest.fixture
def release(released_python, released_tree):
    """Has the release run a statement on a store, and returns the contents that it then reads."""
    # Its own `support` comes first.
    path = os.pathsep.join(str(tree / "tests") for tree in (released_tree, ROOT))

    def run(statement, uri):
        script = (
            "import json, sys; from release.rolling import *; uri = sys.argv[1]\n"
            f"{statement}\nprint(json.dumps(contents(uri)))"
        )
        return json.loads(run_script(released_python, script, uri, env={"PYTHONPATH": path}))

    return run


# No other process can reach a store in memory.
@pytest.mark.parametrize("backend", [name for name in BACKENDS if name != "memory"])
def test_each_side_reads_all_that_the_other_wrote(request, release, backend):
    uri = request.getfixturevalue(f"{backend}_uri")
    written = release(WRITE, uri)
    assert len(written) == 15  # 6 keys, 3 threads' info and messages, and 3 tracks
    assert rolling.contents(uri) == written

    rolling.change(uri)
    with open_keep(uri) as keep:
        assert keep.checkpointer.load_state("t") == state(199)
        assert keep.conversation("long").list_messages() == [page(n) for n in range(800) if n != 7]
    changed = rolling.contents(uri)
    assert release("tidy(uri)", uri) == changed
    assert rolling.contents(uri) == changed


def test_a_misread_value_and_an_unreadable_write_are_found(release, sqlite_uri, monkeypatch):
    written = release(WRITE, sqlite_uri)
    with monkeypatch.context() as patch:
        history = statekeep.Checkpointer.history
        patch.setattr(statekeep.Checkpointer, "history", lambda *a, **k: history(*a, **k)[:139])
        assert rolling.contents(sqlite_uri) != written

    connection = statekeep.backend.connect(sqlite_uri)
    connection.store.put(f"threads/{b't'.hex()}", b"a row of a new kind", statekeep.ANY)
    connection.close()
    with pytest.raises(AssertionError, match=r"keep.verify\(repair=True\) == \[\]"):
        release("tidy(uri)", sqlite_uri)
