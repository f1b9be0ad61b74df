"""A network that fails on cue, between a client and a server on loopback."""

import socket
import threading
from contextlib import contextmanager, suppress


class Proxy:
    """`faults` act on the coming requests that contain `marker`, one each.

    A fault is a function of the request and the two sockets. The connection ends after it.
    """

    def __init__(self, server_port, marker):
        self.faults = []
        self.requests = self.reply_bytes = 0
        self._server_port = server_port
        self.marker = marker
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        self._deaf = set()
        _in_background(self._accept)

    def reroute(self, uri):
        return uri.replace(f":{self._server_port}/", f":{self.port}/")

    def lose_request(self):
        self.faults.append(lambda request, client, server: None)

    def lose_reply(self, meanwhile=lambda: None):
        """Let the write happen, run `meanwhile`, and hang up."""

        def fault(request, client, server):
            self._exchange(request, server)
            meanwhile()

        self.faults.append(fault)

    def delay_request(self):
        """Hang up on the client, and return a function that delivers its request after all."""
        released, delivered = threading.Event(), threading.Event()

        def fault(request, client, server):
            _end(client)
            released.wait()
            self._exchange(request, server)
            delivered.set()

        self.faults.append(fault)
        return lambda: (released.set(), delivered.wait())

    def forget_connections(self):
        """As a NAT does: whatever the present connections send goes nowhere."""
        self._deaf.update(self._sockets)

    def switch_to(self, server_port):
        """As a load balancer does: end the present connections, and send new ones elsewhere."""
        self._server_port = server_port
        for each in list(self._sockets):
            _end(each)

    def close(self):
        for each in (self._listener, *self._sockets):
            _end(each)
            each.close()

    def _exchange(self, request, server):
        self._deaf.add(server)
        server.sendall(request)
        server.replied.wait()

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            server = _Socket()
            self._sockets += client, server
            server.connect(("127.0.0.1", self._server_port))
            _in_background(self._requests, client, server)
            _in_background(self._replies, client, server)

    def _requests(self, client, server):
        while request := client.recv(1 << 20):
            self.requests += 1
            if self.faults and self.marker in request:
                self.faults.pop(0)(request, client, server)
                break
            if client not in self._deaf:
                server.sendall(request)
        _end(server)

    def _replies(self, client, server):
        # A server that hangs up with a request unread sends a reset, which must end the client too.
        with suppress(ConnectionResetError):
            while reply := server.recv(1 << 20):
                if server in self._deaf:
                    server.replied.set()
                else:
                    self.reply_bytes += len(reply)
                    client.sendall(reply)
        _end(client)


class _Socket(socket.socket):
    def __init__(self):
        super().__init__()
        self.replied = threading.Event()


def _end(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _in_background(function, *arguments):
    def run():
        with suppress(OSError):
            function(*arguments)

    threading.Thread(target=run, daemon=True).start()


@contextmanager
def proxy_to(server_port, marker):
    proxy = Proxy(server_port, marker)
    try:
        yield proxy
    finally:
        proxy.close()
