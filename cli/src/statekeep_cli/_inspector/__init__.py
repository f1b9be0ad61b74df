"""The inspector: a read-only web page over one Keep."""

import logging
from collections.abc import Callable
from contextlib import closing

from waitress.server import create_server

from statekeep import ConfigError, Keep
from statekeep_cli._inspector.access import TokenGate
from statekeep_cli._inspector.app import create_app


def serve(keep: Keep, port: int, ready: Callable[[str], None]) -> None:
    """Serve until interrupted. `ready` is given the link, with its token, once it answers."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    gate = TokenGate(create_app(keep))
    try:
        server = create_server(gate, host="127.0.0.1", port=port, threads=12)
    except OSError as error:
        raise ConfigError(
            f"Port {port} cannot be used: {error.strerror}. Choose another with --port."
        ) from error
    with closing(server):
        port = server.effective_port  # type: ignore[union-attr]
        ready(f"http://127.0.0.1:{port}/?token={gate.token}")
        server.run()
