"""Faults in the network, made by hooking Python's own sockets.

They hit the calls that are made inside the `with` block, also on the core's other OS threads.
They cannot reach TLS, or a client library that opens its sockets in C.
"""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import pytest

_Hook = Callable[[socket.socket, Callable[..., Any], tuple[Any, ...]], Any]
_is_hit = ContextVar("is_hit", default=False)


@contextmanager
def _hooked(on_send: _Hook, on_receive: _Hook) -> Iterator[None]:
    """Each hook gets the socket, the method that it stands in for, and the arguments."""

    def hooked(plain: Callable[..., Any], hook: _Hook) -> Callable[..., Any]:
        def call(self: socket.socket, *arguments: Any) -> Any:
            return hook(self, plain, arguments) if _is_hit.get() else plain(self, *arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("send", "sendall", "recv", "recv_into"):
            hook = on_send if name.startswith("send") else on_receive
            patch.setattr(socket.socket, name, hooked(getattr(socket.socket, name), hook))
        token = _is_hit.set(True)
        try:
            yield
        finally:
            _is_hit.reset(token)


@contextmanager
def losing_reply(number: int) -> Iterator[list[bool]]:
    """Break the connection on which the nth reply comes. The list says if it came to that."""
    awaited, replies = set[socket.socket](), list[bool]()

    def send(client: socket.socket, plain: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        awaited.add(client)
        return plain(client, *arguments)

    def receive(
        client: socket.socket, plain: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> Any:
        result = plain(client, *arguments)
        if client in awaited:
            awaited.remove(client)
            replies.append(is_lost := len(replies) == number)
            if is_lost:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)
                raise ConnectionResetError(104, "The conformance kit dropped this reply")
        return result

    with _hooked(send, receive):
        yield replies


class HeldRequest:
    """A request that was kept from the server, and the open connection that it was meant for."""

    def __init__(self, client: socket.socket) -> None:
        """Take over the connection of `client`, which finds that the server has hung up."""
        self.client, self.data = client, bytearray()
        timeout, family = client.gettimeout(), client.family
        self._connection = socket.socket(fileno=client.detach())
        dead, peer = socket.socketpair()
        peer.close()
        # Not `socket.__init__`, which would forget the files that are open on the socket.
        socket.SocketType.__init__(client, family, socket.SOCK_STREAM, 0, dead.detach())
        client.settimeout(timeout)

    def deliver(self) -> None:
        """Send it after all, and wait for the server to answer or hang up."""
        with self._connection as connection, suppress(OSError):
            connection.settimeout(10)
            connection.sendall(self.data)
            connection.recv(1)


@contextmanager
def holding_request(number: int) -> Iterator[list[HeldRequest]]:
    """Keep the nth request from the server. The list has it, if it came to that."""
    awaited, held, lock, sent = set[socket.socket](), list[HeldRequest](), threading.Lock(), 0

    def send(client: socket.socket, plain: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        nonlocal sent
        with lock:
            if client not in awaited:
                awaited.add(client)
                if sent == number:
                    held.append(HeldRequest(client))
                sent += 1
        if held and held[0].client is client:
            held[0].data += arguments[0]
            return memoryview(arguments[0]).nbytes
        return plain(client, *arguments)

    def receive(
        client: socket.socket, plain: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> Any:
        awaited.discard(client)
        return plain(client, *arguments)

    with _hooked(send, receive):
        yield held
