"""PostgreSQL, and PgBouncer in front of it, on loopback."""

import glob
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support import missing
from support.programs import find_program, free_port, running, wait_until

USER, PASSWORD = "agent", "dummy-pg-password"
# Neither program runs as root.
_AS_USER = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}


class Postgres:
    def __init__(self, folder):
        self.port = free_port()
        self.uri = f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self._programs = _programs()
        self._data = folder / "data"
        self._running = ExitStack()
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        settings = ["-U", USER, "-A", "scram-sha-256", f"--pwfile={folder / 'password'}"]
        command = [self._programs / "initdb", "-N", "-E", "UTF8", "--no-locale", *settings]
        subprocess.run([*command, self._data], check=True, stdout=subprocess.DEVNULL, **_AS_USER)

    def start(self):
        # fsync guards against a power cut, which no test can make. A killed server loses nothing.
        settings = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F", "-N", "200"]
        command = [self._programs / "postgres", "-D", self._data, *settings]
        self._process = self._running.enter_context(running(command, **_AS_USER))
        wait_until(lambda: self.sql("SELECT 1"), "PostgreSQL")

    def stop(self):
        """As a crash does: without a checkpoint, and with no word to clients."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        self._running.close()

    def new_uri(self):
        return f"{self.uri}?schema=test_{uuid.uuid4().hex}"

    def sql(self, statement, parameters=None, *, uri=None):
        """Run a statement as the superuser, in the schema of `uri` if that is given."""
        import psycopg  # noqa: PLC0415 (not every environment has it)

        path = f"-c search_path={uri.partition('schema=')[2].partition('&')[0]}" if uri else ""
        with psycopg.connect(self.uri, autocommit=True, options=path) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else cursor.rowcount


def _programs():
    debian = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))
    return Path(debian[-1] if debian else find_program("initdb", "postgresql")).resolve().parent


@contextmanager
def _server_folder():
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="statekeep-postgres-") as folder:
        if _AS_USER:
            shutil.chown(folder, _AS_USER["user"])
        yield Path(folder)


@contextmanager
def postgres_server():
    with _server_folder() as folder:
        server = Postgres(folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def pgbouncer(server):
    """The port of a transaction pooler, which takes the server's connections in turn."""
    import psycopg  # noqa: PLC0415

    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not program:
        missing("pgbouncer is missing: apt-get install pgbouncer")
    port = free_port()
    with _server_folder() as folder:
        (folder / "users").write_text(f'"{USER}" "{PASSWORD}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder / 'users'}\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
            "server_reset_query = DISCARD ALL\nserver_reset_query_always = 1\n"
        )
        with running([program, folder / "pgbouncer.ini"], **_AS_USER):
            wait_until(lambda: psycopg.connect(server.uri, port=port).close(), "PgBouncer")
            yield port
