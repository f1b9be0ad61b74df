"""DynamoDB's and Azure's emulators, and MongoDB, on loopback."""

import os
import socket
import uuid
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest.mock import patch
from urllib.parse import quote

from support import missing
from support.programs import SERVERS, find_program, free_port, running, wait_until

AZURE_KEY = "ZHVtbXk="
_PRIMARY, _SECONDARY = 1, 2


@contextmanager
def _node_server(name, *arguments, **options):
    """The port is the last argument."""
    program, port = SERVERS / "node/node_modules/.bin" / name, free_port()
    if not program.exists():
        missing(f"{name} is missing: npm install --prefix .servers/node azurite@3.35.0 dynalite")
    with running([program, *arguments, str(port)], **options):
        wait_until(lambda: socket.create_connection(("127.0.0.1", port)).close(), name)
        yield port


@contextmanager
def dynalite():
    """Its URL."""
    # It would exit when a client is killed in the middle of a request.
    script = "process.on('uncaughtException', e => { if (e.code != 'ECONNRESET') throw e })"
    environment = os.environ | {"NODE_OPTIONS": f"--import=data:text/javascript,{quote(script)}"}
    flags = "--createTableMs=20", "--host=127.0.0.1", "--port"
    with _node_server("dynalite", *flags, env=environment) as port:
        yield f"http://127.0.0.1:{port}"


@contextmanager
def capacity_units():
    """What DynamoDB's replies say was consumed. A request that it refuses counts as one unit."""
    from botocore.client import BaseClient  # noqa: PLC0415 (slow to import)

    send, units = BaseClient._make_api_call, Counter()

    def counted(client, operation, request):
        used = {"CapacityUnits": 1}
        try:
            reply = send(client, operation, request | {"ReturnConsumedCapacity": "TOTAL"})
            used = reply["ConsumedCapacity"]
            return reply
        finally:
            kind = "write" if operation in ("PutItem", "DeleteItem") else "read"
            units[kind] += (used[0] if isinstance(used, list) else used)["CapacityUnits"]

    with patch.object(BaseClient, "_make_api_call", counted):
        yield units


@contextmanager
def azurite(folder):
    """Its connection string."""
    flags = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    flags += ["--blobHost", "127.0.0.1", "--blobPort"]
    environment = os.environ | {"AZURITE_ACCOUNTS": f"dummy:{AZURE_KEY}"}
    with _node_server("azurite-blob", *flags, env=environment, cwd=folder) as port:
        yield f"AccountName=dummy;AccountKey={AZURE_KEY};BlobEndpoint=http://127.0.0.1:{port}/dummy"


class Mongo:
    def __init__(self, processes, options):
        #: By port.
        self.processes = processes
        self.address = "mongodb://" + ",".join(f"127.0.0.1:{port}" for port in processes)
        self.options = options

    def new_uri(self):
        return f"{self.address}/db_{uuid.uuid4().hex}{self.options}"


@contextmanager
def mongodb(folder, members=0):
    """A single server, or a replica set of so many members."""
    import pymongo  # noqa: PLC0415 (slow to import)

    def ask(port, *command):
        with pymongo.MongoClient(
            "127.0.0.1", port, directConnection=True, timeoutMS=9000
        ) as client:
            return client.admin.command(*command)

    def have_joined():
        # A member whose source dies during its first sync waits a day for it to come back.
        for port in processes:
            assert ask(port, "replSetGetStatus")["myState"] in (_PRIMARY, _SECONDARY)

    with ExitStack() as stack:
        processes = {}
        for _ in range(members or 1):
            (data := folder / str(port := free_port())).mkdir()
            command = [find_program("mongod", "mongodb"), "--dbpath", data, "--port", str(port)]
            command += ["--bind_ip", "127.0.0.1", "--nounixsocket", "--wiredTigerCacheSizeGB=0.25"]
            command += ["--replSet", "rs0"] if members else []
            processes[port] = stack.enter_context(running(command))
            wait_until(
                lambda at=port: socket.create_connection(("127.0.0.1", at)).close(), "mongod"
            )
        if members:
            hosts = [{"_id": n, "host": f"127.0.0.1:{port}"} for n, port in enumerate(processes)]
            settings = {"electionTimeoutMillis": 1500, "heartbeatIntervalMillis": 300}
            ask(port, "replSetInitiate", {"_id": "rs0", "members": hosts, "settings": settings})
            wait_until(have_joined, "the replica set")
        yield Mongo(processes, "?replicaSet=rs0" if members else "")
