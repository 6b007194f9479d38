"""The store in a Postgres database.

Nothing outlives a transaction on the server: no setting, lock or prepared statement. So a pooler may give
each transaction to another server connection, as PgBouncer does in transaction mode.
"""

from __future__ import annotations

import hashlib
import os
import threading
import time
from collections.abc import Callable, Collection, Generator, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from hexgate.runtime import UsageError
from hexgate.runtime.settings import setting
from hexgate.store import postgres_text
from hexgate.store.contract import Store
from hexgate.store.schema import migrate
from hexgate.store.transaction import WAIT_SECONDS, T, Work

CONNECTIONS = 4
SLOW_STATEMENT_SECONDS = 60
_LANE_LOCKS = 0x48584754
_MAX_LANES = 10_000
_DEFAULTS = {
    "application_name": "hexgate",
    "connect_timeout": int(WAIT_SECONDS),
    "tcp_user_timeout": int(WAIT_SECONDS * 2000),
    "keepalives_idle": int(WAIT_SECONDS),
    "keepalives_interval": 2,
}
_LIBPQ_SETTINGS = {"dbname": "PGDATABASE"} | {
    option: f"PG{option.upper()}"
    for option in (
        "host",
        "port",
        "user",
        "password",
        "passfile",
        "options",
        "sslmode",
        "sslcert",
        "sslkey",
        "sslrootcert",
    )
}
# Each statement must see what the last holder of a lock committed, whatever the server's default.
_BEGIN = (
    f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {WAIT_SECONDS * 1000:.0f}; "
    f"SET LOCAL statement_timeout = '{SLOW_STATEMENT_SECONDS}s'; "
    f"SET LOCAL idle_in_transaction_session_timeout = '{SLOW_STATEMENT_SECONDS}s'"
)
# A connection asks first for the lane that it had, as it knows where that lane's chain ends.
_TAKE_LANE = (
    f"; SELECT CASE WHEN pg_try_advisory_xact_lock({_LANE_LOCKS}, {{0}}) THEN {{0}} ELSE (SELECT n FROM"
    f" generate_series(1, {_MAX_LANES}) AS n WHERE pg_try_advisory_xact_lock({_LANE_LOCKS}, n) LIMIT 1) END"
)
# The server's own timeouts come first, as they name the cause.
_GRACE_SECONDS = 1.0


class _NoAnswer(psycopg.OperationalError):
    """The server, or a proxy before it, keeps the connection open and says nothing."""


class _Session(psycopg.Connection[Any]):
    """Gives up on each exchange after `patience` seconds. libpq has no such setting."""

    patience = WAIT_SECONDS + _GRACE_SECONDS

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        return super().wait(self._limited(gen), *args, **options)

    def _limited(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        # psycopg resumes this ten times a second while it waits.
        deadline = time.monotonic() + self.patience
        try:
            wanted = next(steps)
            while time.monotonic() < deadline:
                wanted = steps.send((yield wanted))
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        raise _NoAnswer(f"it gave no answer for {self.patience:g} s")


class _Connection:
    dialect = "postgres"

    def __init__(self, options: dict[str, Any], name: str) -> None:
        def connect(encoding: str) -> _Session:
            settings: dict[str, Any] = options | {"client_encoding": encoding}
            return _Session.connect(autocommit=True, prepare_threshold=None, **settings)

        self.raw, self._escaped = postgres_text.connected(connect)
        self.lane = 1
        self.commit_epoch = object()
        self.changes: list[Callable[[], object]] = []
        self._locked: set[str] = set()
        try:
            migrate(self, name)
        except BaseException:
            self.raw.close()
            raise

    def begin(self, write: bool, patient: bool) -> None:
        self._locked.clear()
        self.raw.patience = _Session.patience
        cursor = self.raw.execute(_BEGIN + _TAKE_LANE.format(self.lane) if write else _BEGIN)
        if write:
            while cursor.nextset():
                pass
            (self.lane,) = cursor.fetchall()[0]
        if patient:
            self.raw.patience = SLOW_STATEMENT_SECONDS + _GRACE_SECONDS

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        return self.raw.execute(sql.replace("?", "%s"), self._escaped(parameters) if parameters else None)

    def lock(self, name: str) -> None:
        if name not in self._locked:
            number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
            self.execute("SELECT pg_advisory_xact_lock(?)", (number,))
            self._locked.add(name)

    def make_durable(self) -> None:
        self.execute(
            "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
        )

    def after_commit(self, change: Callable[[], object]) -> None:
        self.changes.append(change)


def _from_env_file(given: Collection[str]) -> dict[str, str]:
    """The settings such as PGPASSWORD that libpq would miss, as it reads only the process's environment."""
    return {
        option: value
        for option, name in _LIBPQ_SETTINGS.items()
        if option not in given and (value := setting(name)) and value != os.environ.get(name)
    }


class PostgresStore(Store):
    is_shared = True

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            raise UsageError("the store's URL is not a valid postgresql:// URL") from None
        # A bare @ or / in a password spills into these parts, which error messages repeat.
        if any("@" in str(given.get(part, ""))[1:] for part in ("host", "port", "dbname")):
            raise UsageError("the store's URL has a stray @; percent-encode the user name and password")
        super().__init__(f"postgresql://{given.get('host', '')}/{given.get('dbname', '')}", CONNECTIONS)
        self._options = _DEFAULTS | _from_env_file(given) | given
        self._start()

    def _start(self) -> None:
        self._process = os.getpid()
        self._idle: list[_Connection] = []
        self._turns = threading.Semaphore(CONNECTIONS)

    def _close(self) -> None:
        while self._process == os.getpid() and self._idle:
            self._idle.pop().raw.close()

    def __del__(self) -> None:
        if hasattr(self, "_idle"):
            self._close()

    def _run(self, work: Work[T], write: bool, deadline: float, *, patient: bool) -> T:
        if self._process != os.getpid():
            # The parent's connections are dropped unclosed, as closing them would end the parent's sessions.
            self._start()
        wait = deadline - time.monotonic()
        if wait <= 0 or not self._turns.acquire(timeout=wait):
            raise self._failure(f"no connection was free for {WAIT_SECONDS:g} s")
        try:
            try:
                return self._attempt(self._begin(write, patient), work)
            except psycopg.errors.DeadlockDetected:
                # Two writers that each open a chain can cross. Postgres has let the other one go on.
                return self._attempt(self._begin(write, patient), work)
        except psycopg.Error as error:
            told = "the connection to Postgres failed"
            if isinstance(error, _NoAnswer):
                told = "Postgres does not answer"
            elif error.sqlstate:
                told = f"Postgres reports {type(error).__name__}"
            raise self._failure(str(error).partition("\nDETAIL")[0], told) from error
        finally:
            self._turns.release()

    def _begin(self, write: bool, patient: bool) -> _Connection:
        while True:
            try:
                connection, fresh = self._idle.pop(), False
            except IndexError:
                connection, fresh = _Connection(self._options, self.name), True
            try:
                connection.begin(write, patient)
            except psycopg.Error as error:
                # An idle connection dies unnoticed when the server restarts, so the next one is tried.
                connection.raw.close()
                if fresh or isinstance(error, _NoAnswer):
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
        changes, connection.changes = connection.changes, []
        for change in changes:
            change()
        self._idle.append(connection)
        return result
