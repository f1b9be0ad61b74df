"""The inspector: a read-only web page over one Keep."""

import logging
from collections.abc import Callable
from contextlib import closing

from waitress.server import create_server

from statekeep import ConfigError, Keep
from statekeep_cli._inspector.app import create_app


def serve(keep: Keep, port: int, ready: Callable[[str], None]) -> None:
    """Serve until interrupted. `ready` is given the address once it answers."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    try:
        server = create_server(create_app(keep), host="127.0.0.1", port=port, threads=6)
    except OSError as error:
        raise ConfigError(
            f"Port {port} cannot be used: {error.strerror}. Choose another with --port."
        ) from error
    with closing(server):
        ready(f"http://127.0.0.1:{server.effective_port}/")  # type: ignore[union-attr]
        server.run()
