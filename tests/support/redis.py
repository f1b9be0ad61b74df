"""Redis and Valkey on loopback."""

import uuid
from contextlib import ExitStack, contextmanager
from itertools import combinations

from support.programs import find_program, free_port, running, wait_until

PASSWORD = "dummy-redis-password"
_REPLICATION = ["--masterauth", PASSWORD, "--repl-diskless-sync-delay", "0"]


class Redis:
    def __init__(self, program, folder, settings, config=None):
        import redis  # noqa: PLC0415 (not every environment has it)

        self.port = free_port()
        self.uri = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.client = redis.Redis("127.0.0.1", self.port, password=PASSWORD, retry=None, protocol=2)
        self._running = ExitStack()
        name = "redis-server" if program == "redis-6" else program
        self._command = [
            *(find_program(name, program), *([config] if config else [])),
            *("--bind", "127.0.0.1", "--port", str(self.port)),
            *("--dir", folder, "--save", "", "--requirepass", PASSWORD),
            # Syncing guards against a power cut, which no test can make.
            *("--appendonly", "yes", "--appendfsync", "no", *settings),
        ]

    def start(self):
        self._running.enter_context(running(self._command))
        wait_until(self.client.ping, self._command[0])

    def stop(self):
        """As a crash does."""
        self.client.close()
        self._running.close()

    def do(self, command):
        """The server's answer as it is, which redis-py would otherwise reshape."""
        self.client.response_callbacks.pop(command.split()[0], None)
        return self.client.execute_command(*command.split())

    def follow(self, primary):
        self.do(f"REPLICAOF 127.0.0.1 {primary.port}")
        until(lambda: self.client.info("replication")["master_link_status"] == "up")

    def new_uri(self):
        return f"{self.uri}?prefix=test-{uuid.uuid4().hex}"

    def keys(self, uri):
        """The keys of the store at `uri`, sorted."""
        prefix = uri.partition("prefix=")[2].partition("&")[0]
        return sorted(self.client.scan_iter(f"{prefix}:*", 1000))


@contextmanager
def redis_server(program, folder, *settings, config=None):
    """`program` is redis-server, redis-6 or valkey-server. `settings` are added to its command."""
    folder.mkdir(exist_ok=True)
    server = Redis(program, folder, settings, config)
    try:
        server.start()
        yield server
    finally:
        server.stop()


def until(condition):
    def check():
        assert condition()

    wait_until(check, "the change that the test waits for")


@contextmanager
def replicated(program, folder, *settings):
    """A primary and its replica."""
    with (
        redis_server(program, folder / "a", *_REPLICATION, *settings) as primary,
        redis_server(program, folder / "b", *_REPLICATION, *settings) as replica,
    ):
        replica.follow(primary)
        yield primary, replica


@contextmanager
def sentinel_of(primary, program, folder):
    """A Sentinel that calls `primary` "agents", and is ready to promote its replica."""
    config = folder / "sentinel.conf"
    config.write_text(
        f"sentinel monitor agents 127.0.0.1 {primary.port} 1\n"
        f"sentinel auth-pass agents {PASSWORD}\n"
        "sentinel down-after-milliseconds agents 1000\n"
        "sentinel failover-timeout agents 2000\n"
    )
    with redis_server(program, folder, "--sentinel", config=config) as sentinel:
        until(lambda: sentinel.client.sentinel_slaves("agents")[0]["master-link-status"] == "ok")
        yield sentinel


@contextmanager
def cluster(program, folder):
    """Three primaries, of which the first has all slots but two, and a replica of the first."""
    with ExitStack() as stack:
        nodes, buses = [], []
        for name in "abcd":
            buses.append(free_port())
            settings = (
                f"--cluster-enabled yes --cluster-port {buses[-1]} --cluster-node-timeout 1000"
            )
            server = redis_server(program, folder / name, *settings.split(), *_REPLICATION)
            nodes.append(stack.enter_context(server))
        for epoch, slots in enumerate(["2 16383", "0 0", "1 1"], 1):
            nodes[epoch - 1].do(f"CLUSTER SET-CONFIG-EPOCH {epoch}")
            nodes[epoch - 1].do(f"CLUSTER ADDSLOTSRANGE {slots}")
        for (node, _), (other, bus) in combinations(zip(nodes, buses, strict=True), 2):
            node.do(f"CLUSTER MEET 127.0.0.1 {other.port} {bus}")
        first, *_, replica = nodes
        until(lambda: replica.do(f"CLUSTER REPLICATE {first.do('CLUSTER MYID').decode()}"))
        until(lambda: replica.client.info("replication")["master_link_status"] == "up")
        until(lambda: all(b"slave" in node.do("CLUSTER NODES") for node in nodes))
        until(lambda: all(b"cluster_state:ok" in node.do("CLUSTER INFO") for node in nodes))
        yield nodes
