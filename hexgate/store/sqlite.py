"""The store in one SQLite file."""

from __future__ import annotations

import contextlib
import logging
import os
import random
import shutil
import sqlite3
import threading
import time
from collections import deque
from contextvars import Context
from pathlib import Path
from typing import Any
from weakref import WeakSet

from hexgate.store.contract import WAIT_SECONDS, Store, StoreError, T, Transaction, Work
from hexgate.store.schema import migrate

logger = logging.getLogger("hexgate")

SOON_SECONDS = 0.02
CHECKPOINT_EVERY = 1000
_BLOCKED = object()
_SETTINGS = (
    "PRAGMA journal_mode = WAL",
    # A commit is in the operating system's hands when it returns: it outlives the process, not the power.
    "PRAGMA synchronous = NORMAL",
    # For when very large writes fill the log before `CHECKPOINT_EVERY` commits.
    "PRAGMA wal_autocheckpoint = 20000",
    "PRAGMA journal_size_limit = 33554432",
)
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


class _Busy(Exception):
    """Another process is writing, and no work was done."""


class _Connection(sqlite3.Connection):
    dialect = "sqlite"
    lane = 0
    streak: object

    def lock(self, name: str) -> None:
        """A write transaction already excludes every other."""


class SqliteStore(Store):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path), workers=1)
        self._path = os.fspath(path)
        self._lock = threading.Lock()
        self._connection: _Connection | None = None
        self._inode = 0
        self._waiting: deque[Work[object]] = deque()
        self._due = 0.0
        self._commits = 0
        _stores.add(self)

    async def submit(self, work: Work[T], *, write: bool = True) -> T:
        # A commit that need not wait is quicker than a hop to another thread.
        result: T = self._at_once(work, write)
        return await super().submit(work, write=write) if result is _BLOCKED else result

    async def submit_soon(self, work: Work[object]) -> None:
        import asyncio

        # A commit costs more than the record in it, and the next call or the run's end is seldom far off.
        self._waiting.append(work)
        if (now := time.monotonic()) >= self._due:
            self._due = now + SOON_SECONDS
            # In the caller's own context, the timer would keep its run alive.
            asyncio.get_running_loop().call_later(SOON_SECONDS, self._commit_waiting, context=Context())

    def _commit_waiting(self, wait: bool = False) -> None:
        self._due = 0.0
        if not self._waiting:
            return
        try:
            if wait:
                self.write(_nothing)
            elif self._at_once(_nothing, True) is _BLOCKED:
                self._on_worker(self._commit_waiting, True)
        except StoreError as error:
            logger.error("A write is put off until the store can take it: %s", error)

    def _at_once(self, work: Work[Any], write: bool) -> Any:
        # A checkpoint waits for the disk, and so does the commit after it.
        if not (write and self._commits >= CHECKPOINT_EVERY) and self._lock.acquire(False):
            try:
                return self._attempt(work, write)
            except _Busy:
                pass
            finally:
                self._lock.release()
        return _BLOCKED

    def close(self) -> None:
        self._commit_waiting(wait=True)
        with self._lock:
            self._disconnect()

    def __del__(self) -> None:
        self._disconnect()

    def _run(self, work: Work[T], write: bool, deadline: float) -> T:
        pause = 0.0002
        while self._lock.acquire(timeout=max(0, deadline - time.monotonic())):
            try:
                return self._attempt(work, write)
            except _Busy:
                if time.monotonic() >= deadline:
                    break
            finally:
                self._lock.release()
            time.sleep(random.uniform(0, pause))
            pause = min(pause * 2, 0.005)
        raise self._failure(f"another writer has kept it locked for {WAIT_SECONDS:g} s")

    def _attempt(self, work: Work[T], write: bool) -> T:
        try:
            connection = self._begin(write)
            try:
                carried = self._carry(connection) if write and self._waiting else 0
                result = work(connection)
                connection.commit()
            except BaseException:
                connection.streak = object()
                connection.rollback()
                raise
        except (sqlite3.Error, OSError) as error:
            # A new connection is what notices that the disk is writable again.
            self._disconnect()
            if not write and self._is_frozen():
                return self._read_frozen(work)
            raise self._failure(_disk_fault(self._path) or error) from error
        for _ in range(carried):
            self._waiting.popleft()
        return result

    def _carry(self, connection: _Connection) -> int:
        waiting = self._waiting.copy()
        for work in waiting:
            try:
                work(connection)
            except sqlite3.Error:
                raise
            except Exception as error:
                logger.error("A write was dropped: %s", error)
        return len(waiting)

    def _is_frozen(self) -> bool:
        """Whether this is a whole store that cannot be written, such as a copy that is kept as evidence."""
        path = Path(self._path)
        return path.is_file() and not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()

    def _read_frozen(self, work: Work[T]) -> T:
        # SQLite otherwise needs to create two files beside a store, even to read it.
        uri = f"{Path(self._path).as_uri()}?immutable=1"
        try:
            with contextlib.closing(sqlite3.connect(uri, uri=True, factory=_Connection)) as connection:
                migrate(connection, self.name)
                return work(connection)
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def _begin(self, write: bool) -> _Connection:
        try:
            # Every run starts with a read. Writes to a file that was moved or deleted would be lost unseen.
            if not write and self._connection and _inode(self._path) != self._inode:
                self._disconnect()
            connection = self._connection or self._connect()
            if write:
                if self._commits >= CHECKPOINT_EVERY:
                    connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                connection.execute("BEGIN IMMEDIATE")
                self._commits = self._commits % CHECKPOINT_EVERY + 1
            else:
                connection.execute("BEGIN")
                connection.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF in _BUSY:
                if self._connection:
                    self._connection.rollback()
                raise _Busy from None
            raise
        return connection

    def _connect(self) -> _Connection:
        Path(self._path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            Path(self._path).touch(mode=0o600, exist_ok=False)
        connection = sqlite3.connect(
            self._path, timeout=0, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        connection.streak = object()
        try:
            for setting in _SETTINGS:
                connection.execute(setting)
            migrate(connection, self.name)
        except BaseException:
            connection.close()
            raise
        self._connection, self._inode = connection, _inode(self._path)
        return connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def _nothing(tx: Transaction) -> None:
    pass


def _disk_fault(path: str) -> str | None:
    """SQLite says only that it cannot open a file, or that there was an I/O error."""
    folder = os.path.dirname(path)
    with contextlib.suppress(OSError):
        free = shutil.disk_usage(folder).free
        if not os.access(folder, os.W_OK):
            return "its folder is read-only"
        if free == 0:
            return "its disk is full"
    return None


def _inode(path: str) -> int:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return 0


# A child that inherits an open connection believes that it holds locks which only its parent has.
_stores: WeakSet[SqliteStore] = WeakSet()
_paused: list[SqliteStore] = []
_forking = threading.Lock()


def _before_fork() -> None:
    _forking.acquire()
    for store in list(_stores):
        store._lock.acquire()
        _paused.append(store)
        store._disconnect()


def _after_fork() -> None:
    while _paused:
        _paused.pop()._lock.release()
    _forking.release()


def _in_child() -> None:
    for store in _paused:
        store._waiting.clear()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
