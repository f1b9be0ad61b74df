"""Stores and backups that the first release wrote open, whole, and can be written to."""

import pytest

from support.format_archives import ARCHIVES, restore
from support.format_contents import check_keys, check_messages, check_states, open_keep, page, state
from support.programs import unpack


@pytest.mark.parametrize("name", ["file", "sqlite", "encrypted", "s3", "postgres", "valkey"])
def test_all_of_it_reads_back(name, request):
    uri, options = restore("format-1.tar.xz", name, request)
    with open_keep(uri, create=False, **options) as keep:
        assert keep.verify() == []
        check_keys(keep)
        check_states(keep.checkpointer)
        check_messages(keep)

        keep.checkpointer.save_state("t", state(140))
        keep.conversation("long").add_messages(["later"])
        assert keep.sweep() == 1
        assert keep.checkpointer.load_state("t") == state(140)
        assert keep.conversation("long").list_messages(last=2) == [page(399), "later"]


def test_a_backup_restores_all_of_it(tmp_path):
    unpack(ARCHIVES / "format-1-backup.tar.xz", tmp_path)
    with open_keep("memory://") as keep:
        assert keep.import_file(tmp_path / "backup").is_complete
        check_keys(keep)
        check_states(keep.checkpointer)
        check_messages(keep)
