"""Stores and backups that the second release wrote open, whole, and can be written to."""

import pytest

from support.catalog import assert_index_is_true
from support.format_2_contents import SAID, check_data, check_store, open_keep
from support.format_archives import ARCHIVES, SHORT, pages_in, restore
from support.format_contents import KEY
from support.programs import unpack

LAYOUTS = ["file", "sqlite", "s3"]


@pytest.mark.parametrize(
    "name", [*LAYOUTS, *(f"encrypted-{name}" for name in LAYOUTS), "postgres", "valkey"]
)
def test_all_of_it_reads_back(name, request):
    uri, options = restore("format-2.tar.xz", name, request)
    with open_keep(uri, create=False, **options) as keep:
        check_store(keep, pages_in(name))


@pytest.mark.parametrize("name", ["file", "encrypted-sqlite"])
def test_its_threads_are_listed_across_namespaces_with_no_manual_step(name, request):
    uri, options = restore("format-2.tar.xz", name, request)
    with open_keep(uri, create=False, **options) as keep:
        threads = keep.checkpointer.recent_threads(recursive=True, raw=True).threads
        assert (("users",), "ann's", None) in [
            (t.namespace, t.thread_id, t.status) for t in threads
        ]
        assert_index_is_true(keep)
        assert keep.verify() == []


@pytest.mark.parametrize(
    ("backup", "uri", "options"),
    [
        ("backup", "memory://", {}),
        ("backup-of-encrypted", "encrypted+memory://", {"keys": KEY}),
    ],
)
def test_a_backup_restores_all_of_it(tmp_path, backup, uri, options):
    unpack(ARCHIVES / "format-2.tar.xz", tmp_path)
    with open_keep(uri, **options) as keep:
        assert keep.import_file(tmp_path / backup).is_complete
        check_data(keep, SHORT)


def test_a_backup_of_one_namespace_restores_it(tmp_path):
    unpack(ARCHIVES / "format-2.tar.xz", tmp_path)
    with open_keep("memory://") as keep:
        assert keep.namespace("users").import_file(tmp_path / "backup-of-users", nest=True).written
        assert keep.namespace("users").conversation("ann's").list_messages() == SAID
