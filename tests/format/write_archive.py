"""Write the archive of a new format: `PYTHONPATH=tests python tests/format/write_archive.py FILE`.

A released format's archive is never written again.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from support.format_contents import KEY, write
from support.offline import stay_offline
from support.postgres import _programs, postgres_server
from support.redis import redis_server
from support.s3 import moto_server


def write_stores(folder):
    write(folder / "file")
    write(f"sqlite:///{folder}/sqlite.db")
    write(f"encrypted+sqlite:///{folder}/encrypted.db", keys=KEY)
    with moto_server() as server:
        write(uri := server.new_uri())
        for key in server.objects(uri):
            (folder / "s3" / key).parent.mkdir(parents=True, exist_ok=True)
            server.client.download_file(uri.split("/")[2], key, folder / "s3" / key)
    with postgres_server() as server:
        write(f"{server.uri}?schema=archived")
        options = ["--schema=archived", "--inserts", "--no-owner", f"--file={folder}/postgres.sql"]
        subprocess.run([_programs() / "pg_dump", *options, server.uri], check=True)
    with tempfile.TemporaryDirectory() as data, redis_server("valkey-server", data) as server:
        write(uri := f"{server.uri}?prefix=archived")
        dumps = {key.decode(): server.client.dump(key).hex() for key in server.keys(uri)}
        (folder / "valkey.json").write_text(json.dumps(dumps))


def anonymous(member):
    member.mtime, member.uname, member.gname = 0, "", ""
    return None if ".locks" in member.name else member


if __name__ == "__main__":
    stay_offline()
    with tempfile.TemporaryDirectory() as folder, tarfile.open(sys.argv[1], "x:xz") as archive:
        write_stores(Path(folder))
        archive.add(folder, ".", filter=anonymous)
