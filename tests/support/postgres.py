"""A Postgres server of the tests' own, on loopback, from the installed programs."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest


def programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    found = debian[-1] if debian else shutil.which("initdb")
    return Path(found).resolve().parent if found else None


def unavailable(reason):
    """Skips, except under CI, where everything must be there."""
    (pytest.fail if os.environ.get("REQUIRE_SERVICES") else pytest.skip)(reason)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def pgbouncer(server, url):
    """Gives `url` as it is reached through a PgBouncer in transaction mode, with two server connections."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or unavailable(
        "there is no PgBouncer here: install the package pgbouncer"
    )
    port = free_port()
    settings = server.folder / f"pgbouncer-{port}.ini"
    settings.write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port} user=hexgate\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
    )
    settings.chmod(0o644)
    with subprocess.Popen([program, "-q", settings], user=server.user) as process:
        try:
            while not _listens(port):
                assert process.poll() is None
                time.sleep(0.02)
            yield url.replace(f":{server.port}/", f":{port}/")
        finally:
            process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Postgres:
    def __init__(self):
        self.bin = programs() or unavailable(
            "there is no Postgres server here: install the package postgresql"
        )
        # Postgres refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        self.folder = Path(tempfile.mkdtemp(prefix="hexgate-pg-"))
        if self.user:
            shutil.chown(self.folder, self.user)
        self.port = free_port()
        self._numbers = itertools.count()
        self._run(
            "initdb", "--no-sync", "--auth=trust", "--username=hexgate", "--encoding=UTF8", "--locale=C"
        )
        self.start()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "--log", str(self.folder / "log"), "--options", options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "--wait", "--mode", mode)

    def new_database(self, encoding="UTF8"):
        import psycopg

        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
        return self._url(name)

    def close(self):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def _url(self, database):
        return f"postgresql://hexgate@127.0.0.1:{self.port}/{database}"

    def _run(self, program, *arguments):
        command = [self.bin / program, "--pgdata", self.folder / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)
