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
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from weakref import WeakSet

from hexgate.runtime.home import make_home
from hexgate.store.contract import Store
from hexgate.store.file_locks import FileLocks, drop_foreign_log
from hexgate.store.schema import migrate
from hexgate.store.transaction import WAIT_SECONDS, T, Work

logger = logging.getLogger("hexgate")

CHECKPOINT_EVERY = 1000
# A commit is in the operating system's hands when it returns: it outlives the process, not the power.
_USUAL_SYNC = "PRAGMA synchronous = NORMAL"
_SETTINGS = (
    "PRAGMA journal_mode = WAL",
    _USUAL_SYNC,
    # On macOS a plain flush stops at the drive's cache.
    "PRAGMA fullfsync = ON",
    # For when very large writes fill the log before `CHECKPOINT_EVERY` commits.
    "PRAGMA wal_autocheckpoint = 20000",
    "PRAGMA journal_size_limit = 33554432",
)
_FOREIGN_LOG_SECONDS = 3.0
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


class _Busy(Exception):
    """Another process is writing, and no work was done."""


class _NotDurable(BaseException):
    """SQLite must know before a transaction begins that it is to be flushed, so this one starts again."""


class _Connection(sqlite3.Connection):
    dialect = "sqlite"
    lane = 0
    commit_epoch: object
    durable = False
    changes: list[Callable[[], object]]
    locks: FileLocks

    def lock(self, name: str) -> None:
        """A write transaction already excludes every other."""

    def make_durable(self) -> None:
        if not self.durable:
            raise _NotDurable

    def after_commit(self, change: Callable[[], object]) -> None:
        self.changes.append(change)


class SqliteStore(Store):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path), workers=1)
        self._path = os.fspath(path)
        self._lock = threading.Lock()
        self._connection: _Connection | None = None
        self._inode = self._log_inode = 0
        self._log = ""
        self._since_checkpoint = 0
        _stores.add(self)

    def start(self, work: Work[T], *, write: bool = True) -> Future[T]:
        # A commit that need not wait is quicker than a hop to another thread.
        # A checkpoint waits for the disk, and so does the commit after it.
        if not (write and self._since_checkpoint >= CHECKPOINT_EVERY) and self._lock.acquire(blocking=False):
            done: Future[T] = Future()
            try:
                attempt = partial(self._attempt, write=write)
                done.set_result(self.deferred.carry(attempt, work) if write else attempt(work))
                return done
            except (_Busy, _NotDurable):
                pass
            except Exception as error:
                done.set_exception(error)
                return done
            finally:
                self._lock.release()
        return super().start(work, write=write)

    def _close(self) -> None:
        with self._lock:
            self._disconnect()

    def __del__(self) -> None:
        self._disconnect()

    def _run(self, work: Work[T], write: bool, deadline: float, *, patient: bool) -> T:
        pause, durable = 0.0002, False
        while self._lock.acquire(timeout=max(0, deadline - time.monotonic())):
            try:
                return self._attempt(work, write, durable=durable)
            except _NotDurable:
                durable = True
                continue
            except _Busy:
                if time.monotonic() >= deadline:
                    break
            finally:
                self._lock.release()
            time.sleep(random.uniform(0, pause))
            pause = min(pause * 2, 0.005)
        raise self._failure(f"another writer has kept it locked for {WAIT_SECONDS:g} s")

    def _attempt(self, work: Work[T], write: bool, *, durable: bool = False) -> T:
        try:
            connection = self._begin(write, durable)
            connection.changes = []
            changes = connection.changes
            try:
                result = work(connection)
                connection.commit()
            except BaseException:
                connection.commit_epoch = object()
                connection.rollback()
                raise
            finally:
                connection.changes = []
                connection.locks.end(write=write)
        except (sqlite3.Error, OSError) as error:
            # A new connection is what notices that the disk is writable again.
            self._disconnect()
            if not write and self._is_frozen():
                return self._read_frozen(work)
            raise self._failure(_disk_fault(self._path) or error) from error
        for change in changes:
            change()
        return result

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
                connection.changes = []
                return work(connection)
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def _begin(self, write: bool, durable: bool) -> _Connection:
        # Writes to a file that was moved or deleted would be lost unseen, and a new ban would be missed.
        if (self._inode and _inode(self._path) != self._inode) or (
            self._connection and _inode(self._log) != self._log_inode
        ):
            self._abandon()
        try:
            connection = self._connection or self._connect()
            if connection.durable != durable:
                connection.execute("PRAGMA synchronous = FULL" if durable else _USUAL_SYNC)
                connection.durable = durable
            if write:
                connection.locks.begin_write()
                if self._since_checkpoint >= CHECKPOINT_EVERY:
                    connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                connection.execute("BEGIN IMMEDIATE")
                self._since_checkpoint = self._since_checkpoint % CHECKPOINT_EVERY + 1
            else:
                connection.execute("BEGIN")
                connection.execute("PRAGMA schema_version")
                connection.locks.hold_snapshot()
        except (sqlite3.OperationalError, BlockingIOError) as error:
            if isinstance(error, sqlite3.Error) and getattr(error, "sqlite_errorcode", 0) & 0xFF not in _BUSY:
                raise
            if self._connection:
                self._connection.rollback()
                self._connection.locks.end(write=write)
            raise _Busy from None
        return connection

    def _abandon(self) -> None:
        logger.error("The store %s was deleted or replaced, so runs that are under way stop.", self.name)
        if self._connection and not os.path.exists(self._path):
            # A file that was moved away gets its latest commits, which it cannot find in the log any more.
            with contextlib.suppress(sqlite3.Error):
                self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        # Another process may be examining the old log. It knows it for foreign only while this one holds it.
        deadline = time.monotonic() + _FOREIGN_LOG_SECONDS
        while True:
            drop_foreign_log(os.path.realpath(self._path))
            is_beside_new_file = (
                _inode(self._path) not in (0, self._inode) and _inode(self._log) == self._log_inode
            )
            if not (self._connection and is_beside_new_file) or time.monotonic() > deadline:
                break
            time.sleep(0.02)
        self._disconnect()
        self._inode, self.generation = 0, self.generation + 1

    def _connect(self) -> _Connection:
        folder = Path(self._path).parent
        if self.generation and not folder.exists():
            # The signing key may be put back here, so git must ignore the folder as before.
            make_home(folder)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            Path(self._path).touch(mode=0o600, exist_ok=False)
        # SQLite keeps its other files beside the file that a link leads to.
        real = os.path.realpath(self._path)
        drop_foreign_log(real)
        connection = sqlite3.connect(
            self._path, timeout=0, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        connection.commit_epoch = object()
        try:
            for setting in _SETTINGS:
                connection.execute(setting)
            migrate(connection, self.name)
            connection.locks = FileLocks(real)
        except BaseException:
            connection.close()
            raise
        self._connection, self._inode = connection, _inode(self._path)
        self._log = f"{real}-wal"
        self._log_inode = _inode(self._log)
        return connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.locks.close()
            self._connection.close()
            self._connection = None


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


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
