"""Write one of this folder's archives, with the code of the release that it stands for.

    PYTHONPATH=tests python tests/format/write_archive.py format-2

A released format's archive is never written again. `format-1.tar.xz` was written by this file as
the first release has it.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
from base64 import b64encode
from pathlib import Path
from unittest.mock import patch

from support import clouds
from support.checkouts import check_out, install
from support.format_archives import ARCHIVES, SHORT, pages_in
from support.format_contents import KEY
from support.offline import stay_offline
from support.postgres import _programs, postgres_server
from support.redis import redis_server
from support.s3 import moto_server

# The writers import late, since each needs its own release or packages.
# ruff: noqa: PLC0415

RELEASE, SECOND_RELEASE = "f77ad9f", "e2368c2"


def backup_of_format_1(folder):
    from support.format_contents import open_keep, write

    write("memory://archived")
    open_keep("memory://archived").export_file(folder / "backup")


def classes_of_format_1(folder):
    import statekeep
    from support.format_classes import instances

    with statekeep.open(folder) as keep:
        keep.store["all"] = instances()


def adapters_of_format_1(folder):
    import asyncio

    from langgraph.checkpoint.base import empty_checkpoint
    from langgraph.types import Send

    from statekeep_adapters.langgraph import StatekeepSaver
    from support.graphs import write_threads
    from support.owned_threads import OWNERS, Conversations, GraphThreads

    with StatekeepSaver(str(folder / "threads")) as saver:
        write_threads(saver)
    with StatekeepSaver(str(folder / "send")) as saver:
        checkpoint = empty_checkpoint() | {"channel_values": {"tasks": [Send("node", 1)]}}
        saver.put({"configurable": {"thread_id": "t", "checkpoint_ns": ""}}, checkpoint, {}, {})
    for kind in (Conversations, GraphThreads):
        threads = kind(str(folder / kind.__name__))
        for name, owner in OWNERS.items():
            asyncio.run(threads.add(name, owner))


def postgres_of_format_1(folder):
    """Three small threads, before and after a copy that was made with the sequence back at 1."""
    import statekeep

    with postgres_server() as server:
        uri = f"{server.uri}?schema=archived"
        dump = [_programs() / "pg_dump", "--schema=archived", "--inserts", "--no-owner", server.uri]
        with statekeep.open(uri) as keep:
            for name in "abc":
                keep.conversation(name).add_messages([name])
                keep.checkpointer.save_state(name, {"of": name})
            (folder / "threads.sql").write_bytes(subprocess.check_output(dump))
            server.sql("ALTER TABLE statekeep_logs ALTER id RESTART", uri=uri)
            keep.checkpointer.copy_state("c", "copy")
            (folder / "shared-id.sql").write_bytes(subprocess.check_output(dump))


def stores_of_format_2(folder):
    from support.format_2_contents import open_keep, write

    with moto_server() as server:
        for prefix, layer, options in (("", "", {}), ("encrypted-", "encrypted+", {"keys": KEY})):
            write(layer + (folder / f"{prefix}file").as_uri(), SHORT, **options)
            write(f"{layer}sqlite:///{folder}/{prefix}sqlite.db", SHORT, **options)
            write(layer + (uri := server.new_uri()), pages_in("s3"), **options)
            for key in server.objects(uri):
                (file := folder / f"{prefix}s3" / key).parent.mkdir(parents=True, exist_ok=True)
                server.client.download_file(uri.split("/")[2], key, file)
    with open_keep(folder / "file") as keep:
        keep.export_file(folder / "backup")
        keep.namespace("users").export_file(folder / "backup-of-users")
    with open_keep(f"encrypted+{(folder / 'encrypted-file').as_uri()}", keys=KEY) as keep:
        keep.export_file(folder / "backup-of-encrypted")
    with postgres_server() as server:
        write(f"{server.uri}?schema=archived2", SHORT)
        options = ["--schema=archived2", "--inserts", "--no-owner", f"--file={folder}/postgres.sql"]
        subprocess.run([_programs() / "pg_dump", *options, server.uri], check=True)
    with (
        tempfile.TemporaryDirectory() as data,
        redis_server("valkey-server", Path(data)) as server,
    ):
        write(uri := f"{server.uri}?prefix=archived2", SHORT)
        dumps = {key.decode(): server.client.dump(key).hex() for key in server.keys(uri)}
        (folder / "valkey.json").write_text(json.dumps(dumps))
    _table_of_format_2(folder, write)


def _table_of_format_2(folder, write):
    import boto3

    from statekeep.backend._splitting import SplittingStore  # as that release has it

    # A low limit, so that a small store has split values.
    splitting = "statekeep.backend._connection.SplittingStore"
    with clouds.dynalite() as url, patch(splitting, lambda store, _: SplittingStore(store, 4000)):
        write(f"dynamodb://archived?endpoint_url={url}", SHORT)
        client = boto3.client("dynamodb", endpoint_url=url)
        table = client.describe_table(TableName="archived")["Table"]
        pages = client.get_paginator("scan").paginate(TableName="archived")
        archived = {
            "schema": {name: table[name] for name in ("KeySchema", "AttributeDefinitions")},
            "items": [item for page in pages for item in page["Items"]],
        }
    text = json.dumps(archived, default=lambda data: b64encode(data).decode())
    (folder / "dynamodb.json").write_text(text)


def langgraph_of_format_2(folder):
    from support.format_2_langgraph import write

    write(folder / "plain")
    write(f"encrypted+{(folder / 'encrypted').as_uri()}", keys=KEY)


WRITERS = {
    "format-1-backup": (RELEASE, backup_of_format_1),
    "format-1-classes": (RELEASE, classes_of_format_1),
    "format-1-adapters": (RELEASE, adapters_of_format_1),
    "format-1-postgres": (RELEASE, postgres_of_format_1),
    "format-2": (SECOND_RELEASE, stores_of_format_2),
    "format-2-langgraph": (SECOND_RELEASE, langgraph_of_format_2),
}


def anonymous(member):
    member.mtime, member.uid, member.gid, member.uname, member.gname = 0, 0, 0, "", ""
    return None if ".locks" in member.name else member


def main(name, folder=None):
    commit, write = WRITERS[name]
    if folder:
        write(Path(folder))
        return
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as folder:
        python = install(check_out(Path(work, "tree"), commit), Path(work, "env"))
        subprocess.run([python, __file__, name, folder], check=True)
        with tarfile.open(ARCHIVES / f"{name}.tar.xz", "x:xz") as archive:
            archive.add(folder, ".", filter=anonymous)


if __name__ == "__main__":
    stay_offline()
    main(*sys.argv[1:])
