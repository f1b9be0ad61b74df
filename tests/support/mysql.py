"""MySQL and MariaDB on loopback, with certificates of their own."""

import getpass
import shutil
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support import missing
from support.programs import find_program, free_port, running, wait_until

USER, PASSWORD = "agent", "dummy-mysql-password"


class Mysql:
    """A new server. `scheme` says which of the two."""

    def __init__(self, scheme, folder):
        self.scheme, self.folder, self.port = scheme, folder, free_port()
        self.address = f"{scheme}://{USER}:{PASSWORD}@127.0.0.1:{self.port}"
        self.socket = str(folder / "socket")
        self._running = ExitStack()
        settings = ["--no-defaults", f"--datadir={folder / 'data'}", f"--user={getpass.getuser()}"]
        if scheme == "mysql":
            program = find_program("mysqld", "mysql-server")
            install, own = [program, *settings, "--initialize-insecure"], ["--mysqlx=OFF"]
        else:
            program = shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin")
            if not program:
                missing("mariadbd is missing: apt-get install mariadb-{server,client}-core")
            install = ["mariadb-install-db", *settings, "--auth-root-authentication-method=normal"]
            install, own = [*install, "--skip-test-db", "--force"], []
        subprocess.run(install, check=True, capture_output=True)
        make_certificate(folder, "ca")
        make_certificate(folder, "server", "ca")
        self._command = [program, *settings, *own, "--bind-address=127.0.0.1"]
        self._command += [f"--port={self.port}", f"--socket={self.socket}"]
        self._command += ["--performance-schema=OFF", "--innodb-file-per-table=OFF"]
        self._command += [f"--ssl-ca={folder}/ca.pem", f"--ssl-cert={folder}/server.pem"]
        self._command += [f"--ssl-key={folder}/server.key"]

    def start(self, *settings):
        """The settings also hold for later starts."""
        self._command += settings
        self._running.enter_context(running(self._command))
        wait_until(lambda: self.sql("SELECT 1"), self.scheme)

    def stop(self):
        """As a crash does."""
        self._running.close()

    def new_uri(self):
        return f"{self.address}/agents?prefix=test_{uuid.uuid4().hex}"

    def new_user(self, uri, rights, clause=""):
        """`uri`, for a new user with these rights on its database."""
        user = f"user_{uuid.uuid4().hex[:16]}"
        self.sql(f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}' {clause}")
        self.sql(f"GRANT {rights} ON agents.* TO {user}")
        return uri.replace(f"//{USER}:", f"//{user}:")

    def connect(self):
        import pymysql  # noqa: PLC0415 (not every environment has it)

        return pymysql.connect(
            unix_socket=self.socket, user="root", autocommit=True, ssl_disabled=True
        )

    def sql(self, statement):
        """Run a statement as root, and return its rows."""
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def wait_for(self, query):
        def check():
            assert self.sql(query) == [(1,)]

        wait_until(check, query)

    @contextmanager
    def setting(self, name, value):
        [(before,)] = self.sql(f"SELECT @@GLOBAL.{name}")
        self.sql(f"SET GLOBAL {name} = {value!r}")
        try:
            yield
        finally:
            self.sql(f"SET GLOBAL {name} = {before!r}")


def table(uri, name):
    return f"agents.{uri.partition('prefix=')[2].partition('&')[0]}_{name}"


def make_certificate(folder, name, authority=None, password=None):
    """Write NAME.pem and NAME.key: an authority's, or one that it signs for 127.0.0.1."""
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-days", "2"]
    command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
    command += ["-passout", f"pass:{password}"] if password else ["-nodes"]
    if authority:
        command += ["-CA", f"{authority}.pem", "-CAkey", f"{authority}.key"]
        command += [
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-addext",
            "basicConstraints=CA:FALSE",
        ]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.pem"


@contextmanager
def mysql_server(scheme):
    # Not under pytest's folder, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="statekeep-mysql-") as folder:
        server = Mysql(scheme, Path(folder))
        try:
            server.start()
            server.sql("CREATE DATABASE agents")
            server.sql(f"CREATE USER {USER} IDENTIFIED BY '{PASSWORD}'")
            server.sql(f"GRANT ALL ON *.* TO {USER}")
            yield server
        finally:
            server.stop()
