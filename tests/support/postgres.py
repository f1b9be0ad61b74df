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
from support.programs import SERVERS, find_program, free_port, running, wait_until

USER, PASSWORD = "agent", "dummy-pg-password"
# Neither program runs as root.
_AS_USER = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}


class Postgres:
    """A new server, or a standby of `primary`."""

    def __init__(self, folder, primary=None, programs=None):
        self.port = free_port()
        self.uri = f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self._programs = programs or _programs()
        self._data = folder / "data"
        self._running = ExitStack()
        if primary:
            copy = ["-d", primary.uri, "-D", self._data, "-R", "-N", "-c", "fast"]
            self.run("pg_basebackup", *copy)
            return
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        settings = ["-U", USER, "-A", "scram-sha-256", f"--pwfile={folder / 'password'}"]
        self.run("initdb", "-N", "-E", "UTF8", "--no-locale", *settings, self._data)

    def run(self, program, *arguments):
        """Run one of PostgreSQL's programs, and return its output."""
        return subprocess.check_output(
            [self._programs / program, *arguments], text=True, **_AS_USER
        )

    def start(self):
        # fsync guards against a power cut, which no test can make. A killed server loses nothing.
        settings = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F", "-N", "200"]
        settings += ["-c", "wal_level=logical"]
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

    def new_database(self, settings=""):
        """The URI of a new database."""
        name = f"db_{uuid.uuid4().hex}"
        self.sql(f"CREATE DATABASE {name} TEMPLATE template0 {settings}")
        return self.uri.removesuffix("postgres") + name

    def new_worker(self, uri):
        """`uri`, for a new role with only the rights that the manual lists."""
        role, schema = f"role_{uuid.uuid4().hex}", uri.partition("schema=")[2]
        self.sql(
            f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}';"
            f"GRANT USAGE ON SCHEMA {schema} TO {role};"
            f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {role}",
            uri=uri,
        )
        return uri.replace(f"//{USER}:", f"//{role}:")

    def configure(self, name, value):
        """Change a setting for every session, and wait until it has effect."""
        self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")
        self.wait_for("SELECT current_setting(%s) = %s", [name, value])

    def wait_for(self, condition, parameters=None, *, uri=None):
        def check():
            assert self.sql(condition, parameters, uri=uri) == [(True,)]

        wait_until(check, condition)

    def sql(self, statement, parameters=None, *, uri=None):
        """Run a statement as the superuser, in the database and schema of `uri` if given."""
        import psycopg  # noqa: PLC0415 (not every environment has it)

        path = f"-c search_path={uri.partition('schema=')[2].partition('&')[0]}" if uri else ""
        database = (uri or self.uri).partition("?")[0].rpartition("/")[2]
        settings = {"autocommit": True, "options": path, "dbname": database}
        with psycopg.connect(self.uri, **settings) as connection:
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
def pgvector_server():
    """Debian 12 has no pgvector, so this is conda-forge's PostgreSQL."""
    environment = SERVERS / "pgvector"
    if not (environment / "bin/initdb").exists():
        missing("pgvector is missing: micromamba create -p .servers/pgvector postgresql pgvector")
    with postgres_server(programs=environment / "bin") as server:
        yield server


@contextmanager
def postgres_server(primary=None, programs=None):
    with _server_folder() as folder:
        server = Postgres(folder, primary, programs)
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
