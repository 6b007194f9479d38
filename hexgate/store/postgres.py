"""The store in a Postgres database."""

from __future__ import annotations

import hashlib
import itertools
import os
import threading
import time
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from hexgate.runtime import UsageError
from hexgate.store.contract import WAIT_SECONDS, Store, T, Work
from hexgate.store.schema import migrate

CONNECTIONS = 4
_LANE_LOCKS = 0x48584754
_DEFAULTS = {
    "application_name": "hexgate",
    "connect_timeout": int(WAIT_SECONDS),
    "tcp_user_timeout": int(WAIT_SECONDS * 2000),
    "keepalives_idle": int(WAIT_SECONDS),
    "keepalives_interval": 2,
}
_SETTINGS = (
    f"SET lock_timeout = {WAIT_SECONDS * 1000:.0f}; SET statement_timeout = '60s'; "
    "SET idle_in_transaction_session_timeout = '60s'"
)
# Each statement must see what the last holder of a lock committed, whatever the server's default.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"


class _Connection:
    dialect = "postgres"

    def __init__(self, options: dict[str, Any], name: str) -> None:
        self.raw = psycopg.connect(autocommit=True, **options)
        self.lane = 0
        self.streak = object()
        try:
            self.raw.execute(_SETTINGS)
            migrate(self, name)
            take = "SELECT pg_try_advisory_lock(?, ?)"
            self.lane = next(
                n for n in itertools.count(1) if self.execute(take, (_LANE_LOCKS, n)).fetchone()[0]
            )
        except BaseException:
            self.raw.close()
            raise

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        return self.raw.execute(sql.replace("?", "%s"), parameters or None)

    def lock(self, name: str) -> None:
        number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
        self.execute("SELECT pg_advisory_xact_lock(?)", (number,))


class PostgresStore(Store):
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            raise UsageError("the store's URL is not a valid postgresql:// URL") from None
        # A bare @ or / in a password spills into these parts, which error messages repeat.
        if any("@" in str(given.get(part, ""))[1:] for part in ("host", "port", "dbname")):
            raise UsageError("the store's URL has a stray @; percent-encode the user name and password")
        super().__init__(f"postgresql://{given.get('host', '')}/{given.get('dbname', '')}", CONNECTIONS)
        self._options = _DEFAULTS | given
        self._start()

    def _start(self) -> None:
        self._process = os.getpid()
        self._idle: list[_Connection] = []
        self._turns = threading.Semaphore(CONNECTIONS)

    def close(self) -> None:
        while self._process == os.getpid() and self._idle:
            self._idle.pop().raw.close()

    def __del__(self) -> None:
        if hasattr(self, "_idle"):
            self.close()

    def _run(self, work: Work[T], write: bool, deadline: float) -> T:
        if self._process != os.getpid():
            # The parent's connections are dropped unclosed, as closing them would end the parent's sessions.
            self._start()
        wait = deadline - time.monotonic()
        if wait <= 0 or not self._turns.acquire(timeout=wait):
            raise self._failure(f"no connection was free for {WAIT_SECONDS:g} s")
        try:
            return self._attempt(self._begin(), work)
        except psycopg.Error as error:
            told = (
                f"Postgres reports {type(error).__name__}"
                if error.sqlstate
                else "the connection to Postgres failed"
            )
            raise self._failure(str(error).partition("\nDETAIL")[0], told) from error
        finally:
            self._turns.release()

    def _begin(self) -> _Connection:
        while True:
            try:
                connection, fresh = self._idle.pop(), False
            except IndexError:
                connection, fresh = _Connection(self._options, self.name), True
            try:
                connection.execute(_BEGIN)
            except psycopg.Error:
                # An idle connection dies unnoticed when the server restarts.
                connection.raw.close()
                if fresh:
                    raise
            else:
                return connection

    def _attempt(self, connection: _Connection, work: Work[T]) -> T:
        try:
            result = work(connection)
            connection.raw.commit()
        except BaseException:
            connection.raw.close()
            raise
        self._idle.append(connection)
        return result
