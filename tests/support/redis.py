"""Redis and Valkey on loopback."""

import uuid
from contextlib import ExitStack, contextmanager

from support.programs import find_program, free_port, running, wait_until

PASSWORD = "dummy-redis-password"


class Redis:
    def __init__(self, program, folder, settings):
        import redis  # noqa: PLC0415 (not every environment has it)

        self.port = free_port()
        self.uri = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.client = redis.Redis("127.0.0.1", self.port, password=PASSWORD, retry=None)
        self._running = ExitStack()
        self._command = [
            *(find_program(program, program), "--bind", "127.0.0.1", "--port", str(self.port)),
            *("--dir", folder, "--save", "", "--requirepass", PASSWORD, *settings),
        ]

    def start(self):
        self._running.enter_context(running(self._command))
        wait_until(self.client.ping, self._command[0])

    def stop(self):
        """As a crash does."""
        self.client.close()
        self._running.close()

    def new_uri(self):
        return f"{self.uri}?prefix=test-{uuid.uuid4().hex}"

    def keys(self, uri):
        """The keys of the store at `uri`, sorted."""
        prefix = uri.partition("prefix=")[2].partition("&")[0]
        return sorted(self.client.scan_iter(f"{prefix}:*", 1000))


@contextmanager
def redis_server(program, folder, *settings):
    """`program` is redis-server or valkey-server, and `settings` are added to its command."""
    server = Redis(program, folder, settings)
    try:
        server.start()
        yield server
    finally:
        server.stop()
