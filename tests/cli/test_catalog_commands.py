"""upgrade, erase --idle, and the listings that use the thread catalog."""

import io
import re
import time
from contextlib import redirect_stdout
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest

import statekeep
from statekeep_cli import main
from statekeep_cli._inspector.app import create_app
from statekeep_memory._backend import MemoryLogs
from support.command import on_a_terminal, run, run_json
from support.format_archives import restore
from support.stores import contents

AGES = {"b": 1, "d": 20, "a": 40, "c": 60}


def add_chats(keep, ages=AGES):
    for name, days in ages.items():
        with patch("time.time", return_value=time.time() - days * 86_400):
            keep.conversation(name).add_messages([{"role": "user", "content": f"{days} days"}])


def found(*options):
    return "".join(row["thread_id"] for row in run_json("threads", "--no-recursive", *options))


@pytest.fixture
def chats(keep):
    add_chats(keep)
    add_chats(keep.namespace("acme"))
    for name, owner in zip("abcd", ["u1", "u1", "u10", "u1"], strict=True):
        keep.checkpointer.update_thread(name, name=f"Chat {name}", owner=owner)
    return keep


@pytest.fixture
def old(request, monkeypatch):
    uri, _ = restore("format-1.tar.xz", "sqlite", request)
    monkeypatch.setenv("STATEKEEP_URI", uri)


def test_threads_by_activity_and_by_owner(chats):
    assert found("--recent") == "bdac"
    assert found("--recent", "--limit", 2) == "bd"
    assert found("--recent", "--limit", 0) == found("--owner", "u") == ""
    assert found("--recent", "--prefix", "c", "--limit", 1) == found("--owner", "u10") == "c"
    assert found("--recent", "--after", "b") == "dc"
    assert found("--recent", "-s", "0 DAYS", "--limit", 2) == "da"
    assert found("--recent", "-s", "u10") == found("-s", "u10") == "c"
    assert found("--owner", "u1") == "abd"
    assert found("--owner", "u1", "--after", "a", "--limit", 1) == "b"
    assert found("--owner", "u1", "--recent") == "bda"


def test_names_and_owners_are_shown(chats):
    assert re.search(r"\n +c +Chat c +u10 +1 +(59|60) d ago", run("threads", "--recent").out)
    row = run_json("threads")[2]
    assert (row["name"], row["owner"]) == ("Chat c", "u10")
    assert "owner u10" in run("show", "c").out
    client = create_app(chats).test_client()
    assert all("owner u10" in client.get(page).text for page in ("/", "/chat?thread=c"))


def test_recent_reads_only_the_threads_that_it_shows(memory_uri):
    with statekeep.open(memory_uri) as keep:
        add_chats(keep, {f"t{days}": days for days in range(50)})
        with patch.object(MemoryLogs, "read", autospec=True, side_effect=MemoryLogs.read) as read:
            assert found("--recent", "--limit", 2, "-u", memory_uri) == "t0t1"
    names = {bytes.fromhex(call.args[1].rpartition("/")[2]) for call in read.call_args_list}
    assert names == {b"t0", b"t1"}


@pytest.mark.parametrize("options", [[], ["--recent"], ["--json"]])
def test_the_first_page_reads_no_more_threads_than_it_shows(memory_uri, options):
    class Screen(io.StringIO):
        def write(self, text):
            if not self.tell():
                self.read_first = {call.args[1].rpartition("/")[2] for call in read.call_args_list}
            return super().write(text)

    names = [f"t{number:03}" for number in range(210)]
    with statekeep.open(memory_uri) as keep:
        add_chats(keep, {name: days for days, name in enumerate(names)})
    with (
        patch.object(MemoryLogs, "read", autospec=True, side_effect=MemoryLogs.read) as read,
        redirect_stdout(Screen()) as screen,
        pytest.raises(SystemExit),
    ):
        main(["threads", "-u", memory_uri, *options])
    assert 0 < len(screen.read_first) <= 51 + 64  # a slow store is read in batches
    assert re.findall(r"t\d{3}", screen.getvalue()) == names


def test_a_terminal_gets_one_page_of_threads(keep):
    add_chats(keep, {f"t{days:03}": days for days in range(51)})
    screen = on_a_terminal("threads")
    assert len(re.findall(r"t\d{3}", screen)) == 50
    assert "the first 50 threads" in screen


def test_erase_idle_counts_and_asks_first(chats):
    before = contents(chats)
    assert run("erase", "--idle", "30d", "--dry-run", "-y").out.startswith("Would erase 4 threads")
    for answer in (b"n\n", b""):
        assert "Erase 4 threads idle" in run("erase", "--idle", "30d", stdin=answer, status=1).err
    assert run("erase", "--idle", "90d").out.startswith("Erased 0 threads")
    assert contents(chats) == before
    run("erase", "--idle", "30d", "-n", "acme", stdin=b"y\n")
    assert (found(), found("-n", "acme")) == ("abcd", "bd")
    day = (datetime.now(UTC) - timedelta(10)).date()
    assert run_json("erase", "--idle", day, "--yes")["threads"] == 4
    assert found() == found("-n", "acme") == "b"


def test_erase_idle_spares_what_the_filter_leaves_out(chats):
    chats.checkpointer.update_thread("a", metadata={"pinned": True})
    unpinned = '{"pinned": {"$ne": true}}'
    for wrong in ("", "null", "pinned"):
        assert "--where" in run("erase", "--idle", "30d", "--where", wrong, "-y", status=2).err
    assert "--idle" in run("erase", "a", "--where", unpinned, "-y", status=2).err
    asked = run("erase", "--idle", "30d", "--where", unpinned, stdin=b"y\n").err
    assert ("Erase 3 threads" in asked, unpinned in asked, found()) == (True, True, "abd")


@pytest.mark.parametrize(
    "wrong", ["30", "soon", "2999-01-01", "99999999w", "30d a", "30d --everything"]
)
def test_an_unclear_idle_erase_is_refused(chats, wrong):
    assert "--idle" in run("erase", "--yes", "--idle", *wrong.split(), status=2).err
    assert found() == "abcd"


def test_reading_an_old_store_leaves_the_upgrade_to_be_done(old):
    for command in ("threads", "show t", "history t", "keys", "get plain", "du", "verify"):
        run(*command.split())
    run("upgrade", "-n", "acme", status=2)
    assert run_json("upgrade", "--yes") == {"format": 2, "upgraded": True, "threads": 3}
    assert run_json("upgrade") == {"format": 2, "upgraded": False, "threads": 0}


@pytest.mark.parametrize("command", ["threads --recent", "threads --owner a", "erase --idle 9999d"])
def test_what_needs_the_catalog_builds_it(old, command):
    run(*command.split())
    assert run("upgrade").out == "The store is up to date.\n"
    assert len(run_json("threads", "--recent")) == 3


def test_on_a_terminal_an_upgrade_shows_progress(old):
    assert re.search("Upgrading.*3/3", on_a_terminal("upgrade"))
