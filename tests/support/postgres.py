"""A Postgres server of the tests' own, on loopback, from the installed programs."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


def programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    found = debian[-1] if debian else shutil.which("initdb")
    return Path(found).resolve().parent if found else None


def unavailable(reason):
    """Skips, except under CI, where everything must be there."""
    (pytest.fail if os.environ.get("REQUIRE_SERVICES") else pytest.skip)(reason)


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
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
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

    def new_database(self):
        import psycopg

        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def close(self):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def _url(self, database):
        return f"postgresql://hexgate@127.0.0.1:{self.port}/{database}"

    def _run(self, program, *arguments):
        command = [self.bin / program, "--pgdata", self.folder / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)
