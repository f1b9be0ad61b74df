"""A memory goes with its message or its thread, and leaves nothing behind."""

import pytest

import statekeep
from statekeep.backend import scan_all
from statekeep.plugin import Host
from support.command import run
from support.embedders import Topics
from support.format_archives import ARCHIVES
from support.programs import unpack


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as keep:
        yield keep


def say(keep, thread_id="t", **texts):
    messages = [{"role": "user", "content": text} for text in texts.values()]
    keep.conversation(thread_id).add_messages(messages, ids=list(texts))


def found(keep, query):
    return [hit.text for hit in keep.memories().search(query)]


def is_stored(keep, text):
    """Whether any key or value has this text, plainly or as hex."""
    store = keep._engine.store
    stored = b"".join(key.encode() + store.get(key).data for key in scan_all(store))
    return text.encode() in stored or text.encode().hex().encode() in stored


EDITS = {
    "delete": lambda keep: keep.conversation("t").delete_message("b"),
    "pop": lambda keep: keep.conversation("t").pop(),
    "clear": lambda keep: keep.conversation("t").clear(),
    "replace": lambda keep: say(keep, b="zebra"),
}


@pytest.mark.parametrize("beside_state", [False, True])
@pytest.mark.parametrize("how", EDITS)
def test_it_goes_with_its_message(keep, how, beside_state):
    if beside_state:
        keep.checkpointer.save_state("t", {"messages": [{"role": "user", "content": "hi"}]})
    say(keep, a="hello", b="walrus")
    keep.memories().add_thread("t")
    assert "walrus" in found(keep, "walrus")
    EDITS[how](keep)
    assert "walrus" not in found(keep, "walrus")
    keep.sweep()
    assert not is_stored(keep, "walrus")
    say(keep, c="walrus")
    keep.memories().add_thread("t")
    assert found(keep, "walrus").count("walrus") == 1


@pytest.mark.parametrize("goes", ["thread", "message"])
def test_what_goes_while_it_is_embedded_is_not_stored(keep, goes):
    def embed(texts):
        if "walrus" in texts:
            keep.erase_thread("t") if goes == "thread" else keep.conversation("t").pop()
            say(keep, b="zebra")
        return Topics()(texts)

    say(keep, a="walrus")
    assert keep.memories(embed, model="topics").add_thread("t") == 1
    assert found(keep, "walrus zebra") == ["zebra"]
    keep.sweep()
    assert not is_stored(keep, "walrus")


@pytest.mark.parametrize("is_saved", [False, True])
def test_an_erased_thread_is_in_no_note_or_index_after_a_sweep(keep, is_saved):
    say(keep, "quagga", a="walrus")
    keep.memories().put("kept", "zebra")
    keep.memories().add_thread("quagga")
    if is_saved:
        assert found(keep, "walrus") == ["walrus"]
    keep.erase_thread("quagga")
    keep.sweep()
    for _ in range(2):
        assert not is_stored(keep, "quagga")
        assert found(keep, "walrus zebra") == ["zebra"]


def test_nor_is_the_old_value_of_one_that_expired_and_was_put_again(keep, monkeypatch):
    keep.memories().put("k", {"animal": "walrus"}, ttl=60)
    assert found(keep, "walrus") == ["walrus"]
    later = Host.now() + 61_000_000
    monkeypatch.setattr("statekeep._runtime.clock.now", lambda: later)
    keep.memories().put("k", {"animal": "zebra"})
    keep.sweep()
    assert keep.memories()._rows.index("default").parts() == []
    assert found(keep, "walrus zebra") == ["zebra"]


def test_puts_and_deletes_leave_no_rows(keep):
    for number in range(100):
        keep.memories().put(f"k{number}", "walrus", thread_id="t")
        keep.memories().delete(f"k{number}")
    assert list(scan_all(keep._engine.store, "memoryindex/d")) == []
    keep.sweep()
    assert len(list(scan_all(keep._engine.store, "memor"))) == 1  # the index's head


def test_usage_counts_them(keep):
    keep.namespace("ann").memories().put("k", "walrus")
    assert keep.usage().total_bytes == keep.usage().namespaces["ann"].plugins["memories"] > 0


def test_those_in_the_second_releases_backup_go_with_their_thread(keep, tmp_path):
    unpack(ARCHIVES / "format-2.tar.xz", tmp_path)
    users = keep.namespace("users")
    for _ in range(2):
        assert users.import_file(tmp_path / "backup-of-users", nest=True).is_complete
    assert len(users.memories().keys("thread/")) == 2
    users.memories().add_thread("ann's")  # which ties them to their messages
    users.conversation("ann's").pop()
    assert len(users.memories().keys("thread/")) == 1
    users.import_file(tmp_path / "backup-of-users", nest=True, overwrite=True)
    users.erase_thread("ann's")
    assert users.memories().keys() == ["drink", "expiring", "later"]


def test_so_do_du_and_a_dry_run_of_erase(keep, memory_uri):
    keep.namespace("ann").memories().put("k", "walrus")
    for command in (["du"], ["erase", "--dry-run"]):
        assert (
            f"{keep.usage().total_bytes} B" in run(*command, "-n", "ann", "--uri", memory_uri).out
        )
